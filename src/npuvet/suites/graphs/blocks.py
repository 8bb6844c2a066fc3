"""The runs of ops that compilers look for, and each of them with one detail changed."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence

from npuvet.ops.fields import Role, named
from npuvet.suites import words
from npuvet.suites.draw import Draw
from npuvet.suites.graphs import attributes
from npuvet.suites.graphs.spec import CONSTANT, OPS, NodeSpec, is_number
from npuvet.tensor import Shape

# They read x, and y where they need a second tensor of its shape. C is the size of its last axis,
# and CHANNELS a shape with that size and all of its axes. HALVES are two parts of it, and ORDER
# swaps its last two axes.
_CONV = "conv2d:{}:kernel={}:padding=same:filters=C"
_ANY_RANK = [
    "a=div:x+1.4142135624/b=erf:a/c=add:b+1/d=mul:x+c/e=mul:d+0.5",
    "a=mul:x+0.5/b=div:x+1.4142135624/c=erf:b/d=add:c+1/e=mul:a+d",
    "k=constant:C/z=add:x+k/a=div:z+1.4142135624/b=erf:a/c=add:b+1/d=mul:z+c/e=mul:d+0.5",
    "a=pow:x+3:whole=yes/b=mul:a+0.044715/c=add:x+b/d=mul:c+0.7978845608/e=tanh:d/f=add:e+1"
    "/g=mul:x+0.5/h=mul:g+f",
    "k=constant:C/a=add:x+k/b=gelu:a",
    "a=logistic:x/b=mul:x+a",
    "a=mul:x+1.702/b=logistic:a/c=mul:x+b",
    "a=exp:x/b=add:a+1/c=log:b/d=tanh:c/e=mul:x+d",
    "a=softplus:x/b=tanh:a/c=mul:x+b",
    "a=neg:x/b=exp:a/c=add:b+1/d=div:x+c",
    "a=add:x+3/b=relu6:a/c=mul:x+b/d=div:c+6",
    "a=add:x+3/b=relu:a/c=minimum:b+6/d=mul:c+0.1666666667",
    "a=mul:x+0.25/b=maximum:x+a",
    "a=relu:x/b=neg:x/c=relu:b/d=mul:c+-0.25/e=add:a+d",
    "a=maximum:x+-1/b=minimum:a+2",
    "a=relu:x/b=clip:a",
    "a=clip:x/b=clip:a:min=-0.5:max=3.0",
    "a=exp:y/b=div:1+a/c=mul:b+x",
    "a=mul:x+1/b=add:a+0/c=sub:b+0/d=div:c+1",
    "k=constant:C/l=constant:CHANNELS/a=mul:x+k/b=add:a+l",
    "k=constant:C/l=constant:C/a=add:x+k/b=add:a+l",
    "k=constant:C/l=constant:C/a=add:x+k/b=mul:a+l",
    "a=add:x+y/b=relu:a",
    "a=mul:x+y/b=add:a+x",
    "a=sub:x+y/b=mul:a+a",
    "a=less:x+y/b=logical_not:a/c=where:b+x+y",
    "a=abs:x/b=sqrt:a/c=pow:b+2:whole=yes",
    "a=reduce_max:x:axes=-1:keep_dims=yes/b=sub:x+a/c=exp:b/d=sum:c:axes=-1:keep_dims=yes/e=div:c+d",
    "a=softmax:x/b=log:a",
    "a=pow:x+2:whole=yes/b=sum:a:axes=-1:keep_dims=yes/c=add:b+0.001/d=sqrt:c/e=div:x+d",
    "a=mean:x:axes=-1:keep_dims=yes/b=sub:x+a/c=pow:b+2:whole=yes/d=mean:c:axes=-1:keep_dims=yes"
    "/e=add:d+0.25/f=sqrt:e/g=div:b+f/k=constant:C/h=mul:g+k/l=constant:C/i=add:h+l",
    "a=pow:x+2:whole=yes/b=mean:a:axes=-1:keep_dims=yes/c=add:b+0.25/d=sqrt:c/e=div:x+d"
    "/k=constant:C/f=mul:e+k",
    "a=mul:x+x/b=mean:a:axes=-1:keep_dims=yes/c=add:b+0.25/d=rsqrt:c/e=mul:x+d",
    "a=add:x+y/b=layer_norm:a",
    "k=constant:C/a=add:x+k/b=add:a+y/c=layer_norm:b",
    "a=fully_connected:x:units=C:keep_dims=yes/b=relu:a",
    "a=fully_connected:x:units=C:keep_dims=yes/k=constant:C/b=mul:a+k",
    "a=fully_connected:x:units=C:keep_dims=yes:bias=no/b=add:a+y",
    "a=fully_connected:x:units=C:keep_dims=yes/b=fully_connected:x:units=C:keep_dims=yes/c=mul:a+b",
    "w=constant:CxC:power=0/a=batch_matmul:x+w/k=constant:C/b=add:a+k/c=relu:b",
    "w=constant:CxC:power=0/a=mul:x+0.5/b=batch_matmul:a+w/c=div:b+3",
    "w=constant:CxC:power=0/a=batch_matmul:x+w/k=constant:C/b=mul:a+k",
    "a=transpose:y:order=ORDER/b=batch_matmul:x+a/c=mul:b+0.125/d=softmax:c/e=batch_matmul:d+y",
    "a=transpose:x:order=ORDER/b=batch_matmul:a+y",
    "a=transpose:x:order=ORDER/b=relu:a/c=transpose:b:order=ORDER",
    "a=transpose:x:order=ORDER/b=transpose:y:order=ORDER/c=add:a+b/d=transpose:c:order=ORDER",
    "a=transpose:x:order=ORDER/b=sum:a:axes=-1",
    "a=transpose:x:order=ORDER/b=softmax:a/c=transpose:b:order=ORDER",
    "a=concatenation:x+y:axis=-1/b=split:a:axis=-1:parts=CxC/c=sub:b.1+b",
    "a=split:x:axis=-1:parts=HALVES/b=concatenation:a+a.1:axis=-1",
    "a=concatenation:x+y:axis=-1/b=concatenation:a+x:axis=-1",
    "a=tanh:x/b=tanh:x/c=add:a+b",
    "a=leaky_relu:x/b=leaky_relu:x:alpha=0.3/c=add:a+b",
    "a=cast:x:to=int32/b=cast:a:to=float32",
    "a=cast:x:to=float16/b=cast:a:to=float32",
    "a=quantize:x:type=int8/b=dequantize:a",
    "a=dequantize:x/b=relu:a/c=quantize:b:type=int8",
]
_IMAGES = [
    *(
        f"a={_CONV.format('x', kernel)}/{rest}"
        for kernel in ("1x1", "3x3")
        for rest in (
            "b=relu:a",
            "b=clip:a",
            "b=hard_swish:a",
            "b=batch_norm:a/c=relu6:b",
            "k=constant:CHANNELS/b=mul:a+k",
            "k=constant:CHANNELS/b=add:a+k",
            "b=add:a+y/c=relu:b",
            "b=relu:a/c=depthwise_conv2d:b:kernel=3x3:padding=same",
            "b=max_pool2d:a:kernel=2x2/c=relu:b",
        )
    ),
    f"k=constant:CHANNELS/a=mul:x+k/b={_CONV.format('a', '3x3')}",
    f"k=constant:CHANNELS/a=add:x+k/b={_CONV.format('a', '3x3')}",
    f"a={_CONV.format('x', '1x1')}/b={_CONV.format('y', '1x1')}:shares=a/c=add:a+b",
    "a=transposed_conv2d:x:kernel=2x2:filters=C:stride=2x2/k=constant:CHANNELS/b=mul:a+k",
    "a=pad:x:before=0x1x1x0:after=0x1x1x0/b=conv2d:a:kernel=3x3:filters=C",
    "a=pad:x:before=0x0x0x0:after=0x1x1x0/b=depthwise_conv2d:a:kernel=3x3:stride=2x2",
    "a=pad:x:before=0x1x1x0:after=0x1x1x0/b=max_pool2d:a:kernel=3x3",
    "a=pad:x:before=0x1x1x0:after=0x1x1x0/b=average_pool2d:a:kernel=3x3",
    "a=pad:x:before=0x1x0x0:after=0x0x1x0/b=pad:a:before=0x0x1x0:after=0x1x0x0",
    f"a=mean:x:axes=1x2:keep_dims=yes/b={_CONV.format('a', '1x1')}/c=logistic:b/d=mul:x+c",
    "a=space_to_batch:x:block=2x2:before=2x2:after=2x2/b=depthwise_conv2d:a:kernel=3x3"
    "/c=batch_to_space:b:block=2x2:before=0x0:after=0x0",
]
_AKIN = (
    ("add", "sub", "mul", "maximum", "minimum", "div"),
    ("relu", "relu6", "leaky_relu", "abs", "neg", "tanh", "logistic", "erf", "exp"),
    ("mean", "sum", "reduce_max"),
    ("max_pool2d", "average_pool2d"),
    ("softmax", "log_softmax"),
)
_NUMBERS = ("0", "1", "-1", "2", "0.5", "-0.5", "3", "1.5")
_PLAIN_SHARE = 0.2
_CANDIDATES = 4


class Blocks:
    """Prefers the blocks, and the changes to them, that it has drawn least."""

    def __init__(self, draw: Draw) -> None:
        self._draw, self._drawn = draw, Counter[object]()

    def drawn(self, shape: Shape, most_ops: int) -> list[NodeSpec]:
        """For a tensor of this shape. A long one has more details, and so comes more often."""
        draw = self._draw
        known = _IMAGES if len(shape) == 4 and draw.fraction() < 0.6 else _ANY_RANK
        texts = (draw.choice(known) for _ in range(_CANDIDATES))
        text = min(texts, key=lambda x: self._drawn[x] / (1 + x.count("/")))
        self._drawn[text] += 1
        nodes = list(_fitted(text, len(shape), shape[-1]))
        if sum(node.is_op for node in nodes) > most_ops:
            return []
        if draw.fraction() >= _PLAIN_SHARE:
            places = (draw.choice(range(len(nodes))) for _ in range(_CANDIDATES))
            changes = [(at, _changed(nodes[at], nodes[:at], shape, draw)) for at in places]
            keys = [(text, at, _difference(nodes[at], node)) for at, node in changes]
            best = min(range(len(keys)), key=lambda n: (not keys[n][-1], self._drawn[keys[n]]))
            self._drawn[keys[best]] += 1
            at, new = changes[best]
            # A word such as an axis may have to change in all that have it.
            old, is_shared = nodes[at], new.words != nodes[at].words and draw.fraction() < 0.7
            nodes = [
                dataclasses.replace(x, words=new.words)
                if is_shared and (x.op, x.words) == (old.op, old.words)
                else x
                for x in nodes
            ]
            nodes[at] = new
        return nodes


@functools.lru_cache(maxsize=4096)
def _fitted(text: str, rank: int, channels: int) -> tuple[NodeSpec, ...]:
    order = [*range(rank)]
    order[-2:] = order[:-3:-1]
    sizes = {
        "CHANNELS": (*[1] * (rank - 1), channels),
        "ORDER": tuple(order),
        "HALVES": (max(channels // 2, 1), channels - channels // 2),
        "C": (channels,),
    }
    for name, value in sizes.items():
        text = text.replace(name, words.spelled(value))
    return tuple(map(NodeSpec.parse, text.split("/")))


def twin(node: NodeSpec, draw: Draw) -> NodeSpec:
    """One that a compiler may take for the same, or may join to it."""
    chance = draw.fraction()
    if chance < 0.6 and len(set(node.operands)) > 1:
        return dataclasses.replace(node, operands=node.operands[::-1])
    return _redrawn(node, draw) if chance < 0.8 else node


def _difference(old: NodeSpec, new: NodeSpec) -> tuple[object, ...]:
    """What kind of change it is, whatever its numbers are. It is empty if there is none."""
    if new == old:
        return ()
    operands = tuple("" if is_number(x) else x for x in new.operands)
    keys = frozenset(key for key in new.words if new.words[key] != old.words.get(key))
    return new.op, operands, keys, tuple(size == 1 for size in new.shape)


def _redrawn(node: NodeSpec, draw: Draw) -> NodeSpec:
    """With one word drawn anew."""
    with contextlib.suppress(ValueError):
        kind = OPS[node.op]
        own = attributes.drawn(kind, None, draw, plain=False)
        fixed = (*named(kind, Role.OPERAND), "reach", "operands", "balance")
        usual = {key: node.words.get(key, getattr(kind, key, None)) for key in own}
        if keys := [key for key in own if key not in fixed and own[key] != usual[key]]:
            key = draw.choice(keys)
            return node.but(**{key: own[key]})
    return node


def _changed(node: NodeSpec, earlier: Sequence[NodeSpec], shape: Shape, draw: Draw) -> NodeSpec:
    if not node.is_op:
        axis = draw.choice(range(len(shape)))
        others = (shape, (), (1,), (shape[axis], *[1] * (len(shape) - axis - 1)), (1, *node.shape))
        options = [dataclasses.replace(node, shape=each) for each in others]
        return draw.choice([*options, dataclasses.replace(node, op="input")])
    if len(words.field_defaults(OPS[node.op])) > 2 and draw.fraction() < 0.35:
        return _redrawn(node, draw)
    options = []
    if len(node.operands) > 1:
        options.append(dataclasses.replace(node, operands=node.operands[::-1]))
    for kin in (kin for kin in _AKIN if node.op in kin):
        other = draw.choice([op for op in kin if op != node.op])
        options.append(dataclasses.replace(node, op=other))
    operand = draw.choice(node.operands)
    tensors = ["x", "y", *(x.label for x in earlier if x.op != CONSTANT)]
    near = f"{float(operand) * 0.9:.6g}" if is_number(operand) else operand
    operands = (*_NUMBERS, near, near, near, "y") if is_number(operand) else tensors
    options += [node.reading({operand: draw.choice(operands)})] * (1 + is_number(operand))
    return draw.choice(options)
