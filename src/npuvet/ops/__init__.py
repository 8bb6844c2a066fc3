"""One file for each op family: attributes, exact value, allowance and the cases worth trying."""

from npuvet.ops.add import AddLayer
from npuvet.ops.convolution import Conv2DLayer, DepthwiseConv2DLayer
from npuvet.ops.fully_connected import FullyConnectedLayer
from npuvet.ops.layer import Layer

_ALL: tuple[type[Layer], ...] = (Conv2DLayer, DepthwiseConv2DLayer, FullyConnectedLayer, AddLayer)
LAYERS = {layer.name: layer for layer in _ALL}
