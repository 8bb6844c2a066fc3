"""Imports a step of a TFLite model."""

from npuvet.formats.importing import FileOp, ImportedStep, Values, as_step, require
from npuvet.formats.network import Network
from npuvet.formats.steps import Step
from npuvet.formats.tflite.ops import BY_NAME
from npuvet.formats.tflite.ops.row import FUSED

_ACTIVATIONS = {code: activation for activation, code in FUSED.items()}


def import_step(network: Network, step: Step, values: Values) -> ImportedStep:
    """Raises UnimportableError."""
    operation = step.operation
    require(operation.kind in BY_NAME and len(step.operations) == 1 and operation.outputs)
    row, options = BY_NAME[operation.kind], operation.native.builtinOptions
    call = row.imported(FileOp(operation.inputs, values, options, operation.outputs))
    if fused := getattr(options, "fusedActivationFunction", 0):
        require(fused in _ACTIVATIONS)
        call = call.fusing(_ACTIVATIONS[fused])
    return as_step(call, operation.outputs, requantizes=row.requantizes)
