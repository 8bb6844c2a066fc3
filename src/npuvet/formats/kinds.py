"""What an op's name tells of it in either format, whether or not npuvet can compute the op."""

from npuvet.formats.network import Operation


def _named(names: str) -> frozenset[str]:
    return frozenset(names.split())


def family(operation: Operation) -> str:
    """Its kind, spelled so that the formats' names for one op mostly agree."""
    return operation.kind.upper().replace("_", "")


READS_SHAPE = _named("SHAPE SIZE RANK")
# They make a tensor as large as a shape says, which is then no shape itself.
GROWS = _named("RANGE EXPAND TILE FILL BROADCASTTO")
BRANCHES, LOOPS = _named("IF"), _named("LOOP WHILE")

# Each result is a value of the first operand, or of any operand of those that join several.
JOINS = _named("CONCAT CONCATENATION PACK WHERE SELECT SELECTV2")
MOVES = JOINS | _named(
    """IDENTITY RESHAPE FLATTEN SQUEEZE UNSQUEEZE EXPANDDIMS TRANSPOSE EXPAND BROADCASTTO TILE
    SLICE STRIDEDSLICE SPLIT SPLITV UNPACK PAD PADV2 MIRRORPAD TRILU REVERSEV2 REVERSESEQUENCE
    GATHER GATHERND GATHERELEMENTS DEPTHTOSPACE SPACETODEPTH DYNAMICUPDATESLICE"""
)
# They store the values of constants in another way, or make new ones, with no arithmetic.
UNPACKS = MOVES | _named(
    "CONSTANT CONSTANTOFSHAPE FILL CAST CASTLIKE DEQUANTIZE DEQUANTIZELINEAR DENSIFY"
)

COMPARES = _named(
    "EQUAL NOTEQUAL LESS LESSEQUAL LESSOREQUAL GREATER GREATEREQUAL GREATEROREQUAL ISINF ISNAN"
)
CLAMPS = _named("CLIP RELU RELU6 RELUN1TO1 RELU0TO1 THRESHOLDEDRELU MAX MIN MAXIMUM MINIMUM")
# On the operands as they are stored, these have one right result, with no rounding.
EXACT = (
    MOVES
    | COMPARES
    | CLAMPS
    | _named(
        """ABS NEG SIGN FLOOR CEIL ROUND NOT AND OR XOR LOGICALNOT LOGICALAND LOGICALOR
        BITWISENOT BITWISEAND BITWISEOR BITWISEXOR CONSTANTOFSHAPE FILL"""
    )
)
ADDS = _named("ADD SUB SUM ADDN")
MULTIPLIES = _named("MUL SQUARE SQUAREDDIFFERENCE")
DIVIDES = _named("DIV FLOORDIV MOD FLOORMOD")
# Not defined, or infinite, at zero or below it.
ROOTS = _named("SQRT RSQRT LOG POW RECIPROCAL")
# Near x on one side and near 0 on the other, where they keep an error of the size of x.
RAMPS = _named("GELU MISH SOFTPLUS SWISH")
# These add or take away terms of about 1, as in exp(x) - 1, and so keep an error of that size.
FROM_ONE = RAMPS | _named("CELU COS ELU ERF LOG LOGSOFTMAX SELU SIN HARDSIGMOID")
# Vulkan and OpenCL allow these up to 3 units in the last place, whatever their operands are.
BASIC = MULTIPLIES | _named("DIV SQRT RSQRT RECIPROCAL CAST")
# Each result follows from one value of each operand, so the others' sizes do not bear on it.
BY_ELEMENT = ((EXACT | ADDS | MULTIPLIES | DIVIDES | ROOTS | FROM_ONE) - {"LOGSOFTMAX"}) | _named(
    "CAST EXP LEAKYRELU PRELU SOFTSIGN"
)
# An exp inside these overflows, unless it is guarded.
LEVELS_OFF = RAMPS | _named("CELU ELU ERF LOGISTIC LOGSOFTMAX SELU SIGMOID SOFTMAX TANH")
CURVES = ROOTS | _named("DIV EXP SOFTSIGN")
DENSE = _named("GEMM MATMUL FULLYCONNECTED COM.MICROSOFT.MATMULNBITS")
MEANS = _named("REDUCEMEAN MEAN")
REDUCES = _named("REDUCEMAX REDUCEMIN REDUCESUM CUMSUM ARGMAX ARGMIN")
