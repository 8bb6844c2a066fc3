"""Imports a step of a TFLite model."""

from npuvet.formats.importing import FileOp, ImportedStep, Values, as_step, require
from npuvet.formats.steps import Step
from npuvet.formats.tflite.ops import BY_NAME
from npuvet.formats.tflite.ops.recurrent import SequenceRow
from npuvet.formats.tflite.ops.row import FUSED
from npuvet.formats.tflite.reader import TFLiteNetwork

_ACTIVATIONS = {code: activation for activation, code in FUSED.items()}


def import_step(network: TFLiteNetwork, step: Step, values: Values) -> ImportedStep:
    """Raises UnimportableError."""
    operation = step.operation
    require(operation.kind in BY_NAME and operation.outputs)
    outputs = operation.outputs
    if len(step.operations) > 1:  # only the ops that copy its state may follow a recurrent layer
        require(isinstance(BY_NAME[operation.kind], SequenceRow))
        outputs = step.outputs
    row, options = BY_NAME[operation.kind], operation.native.builtinOptions
    scales = {x: own for x in operation.inputs if x and (own := network.block_scales(x))}
    source = FileOp(operation.inputs, values, options, outputs, scales=scales)
    call = row.imported(source)
    fused = getattr(options, "fusedActivationFunction", 0)
    if fused and not row.has_own_activation:
        require(fused in _ACTIVATIONS and hasattr(call.op, "activation"))
        call = call.fusing(_ACTIVATIONS[fused])
    return as_step(call, source, requantizes=row.requantizes)
