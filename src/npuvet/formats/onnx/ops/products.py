"""Products of matrices in ONNX."""

import math
from dataclasses import replace

import numpy as np

from npuvet.formats.four_bits import packed, unpacked
from npuvet.formats.importing import Call, FileOp, require, transposed
from npuvet.formats.onnx.ops.elementwise import with_activation
from npuvet.formats.onnx.ops.row import (
    MICROSOFT,
    Draft,
    Row,
    named,
    require_expressible,
    require_only,
)
from npuvet.graph import Node
from npuvet.ops.batch_matmul import BatchMatMul
from npuvet.ops.fully_connected import FullyConnected
from npuvet.ops.gemm import Einsum, FusedMatMul, Gemm
from npuvet.ops.integer_products import DynamicQuantize, IntegerProduct, MatMulIntegerToFloat
from npuvet.ops.mixed import MatMulNBits
from npuvet.tensor import Array, DType, Quantization, Tensor

_TURNED = {"transA": "transpose_a", "transB": "transpose_b"}


class _Dense(Row):
    def exports(self, op: FullyConnected) -> bool:
        return not op.hybrid

    def exported(self, draft: Draft, op: FullyConnected, node: Node) -> str:
        """Gemm takes only matrices. An input of more axes is reshaped, and stays quantized."""
        (x, weights, *bias), (output,) = node.inputs, node.outputs
        rows, is_plain = draft.read(x), draft.spelling.operator.endswith("matmul")
        if is_plain:
            product = draft.node(
                "MatMul", rows, draft.read(weights, weights.values.T, 1 - weights.quantization.axis)
            )
            return draft.node("Add", product, draft.read(bias[0])) if bias else product
        is_last = len(output.shape) == 2 or not draft.spelling.operator.endswith("gemm")
        require_expressible(is_last, f"{draft.spelling.operator} but of matrices")
        if x.shape != (rows_shape := (math.prod(x.shape) // weights.shape[1], weights.shape[1])):
            rows = draft.requantized(draft.node("Reshape", rows, draft.constant(rows_shape)), x)
        result = draft.node("Gemm", rows, draft.read(weights), *map(draft.read, bias), transB=1)
        if len(output.shape) == 2:
            return result
        result = draft.requantized(draft.activated(result, op.activation), output)
        return draft.node("Reshape", result, draft.constant(output.shape))


class _Gemm(Row):
    def imported(self, source: FileOp) -> Call:
        given, (x, weights, *bias) = source.options, source.tensors()
        is_plain = given.get("alpha", 1) == given.get("beta", 1) == 1 and len(x.shape) == 2
        if not is_plain:
            op = self.op(source, transpose_a=bool(given.get("transA")) and len(x.shape) > 1)
            return with_activation(Call(op, [x, weights, *bias]), source)
        x = transposed(x, (1, 0)) if given.get("transA") else x
        weights = weights if given.get("transB") else transposed(weights, (1, 0))
        return with_activation(Call(FullyConnected(), [x, weights, *bias]), source)


class _MatMul(Row):
    def exported(self, draft: Draft, op: BatchMatMul, node: Node) -> str:
        require_expressible(not op.hybrid, "hybrid product of stacks")
        operands = []
        for x, turns in zip(node.inputs, (op.transpose_a, op.transpose_b), strict=True):
            if turns and x.data is None:
                *stack, rows, columns = range(len(x.shape))
                turned = draft.node("Transpose", draft.read(x), perm=[*stack, columns, rows])
                operands.append(draft.requantized(turned, x))
            else:
                operands.append(draft.read(x, x.values.swapaxes(-1, -2) if turns else None))
        return draft.node("MatMul", *operands)

    def imported(self, source: FileOp) -> Call:
        a, b = source.tensors()
        if len(b.shape) == 2 and not a.is_whole:
            return Call(FullyConnected(keep_dims=True), [a, transposed(b, (1, 0))])
        return Call(BatchMatMul(), [a, b])


class _Fused(Row):
    def imported(self, source: FileOp) -> Call:
        operands, given = source.tensors(), source.options
        for place, key in enumerate(("transBatchA", "transBatchB")):
            if given.get(key):
                rank = len(operands[place].shape)
                operands[place] = transposed(operands[place], (*range(1, rank - 1), 0, rank - 1))
        return Call(self.op(source), operands)


class _Integer(Row):
    def imported(self, source: FileOp) -> Call:
        a, b = source.tensors(2)
        zeros = [
            source.array(n) if source.has(n) else np.zeros((), x.values.dtype)
            for n, x in enumerate((a, b), 2)
        ]
        by_row = zeros[0][:, None] if zeros[0].ndim == 1 and zeros[0].size > 1 else zeros[0]
        return Call(IntegerProduct(), [a, b, a.holding(by_row), b.holding(zeros[1])])


class _Dynamic(Row):
    def exports(self, op: FullyConnected) -> bool:
        return op.hybrid

    def exported(self, draft: Draft, op: FullyConnected, node: Node) -> str:
        x, weights, *bias = node.inputs
        is_plain = weights.dtype.bits == 8 and not weights.quantization.block
        require_expressible(is_plain, "DynamicQuantizeMatMul on blocks or on 4 bits")
        rows = (
            x.name
            if op.keep_dims
            else draft.node("Reshape", x.name, draft.constant([-1, weights.shape[1]]))
        )
        stored = (
            draft.stored(weights, weights.values.T),
            *draft.quantization(weights, weights.dtype),
        )
        return draft.node(self.name, rows, *stored, *map(draft.read, bias))

    def imported(self, source: FileOp) -> Call:
        require_only(source)
        x, weights = source.tensors(2)
        require(len(weights.shape) == 2)
        scales = Quantization.of(
            source.array(2), source.array(3) if source.has(3) else np.zeros(1), 1
        )
        weights = transposed(replace(weights, quantization=scales), (1, 0))
        bias = [source.tensor(4)] if source.has(4) else []
        return Call(FullyConnected(keep_dims=True, hybrid=True), [x, weights, *bias])


class _NBits(Row):
    """Its weights are [unit, block, byte], and so are their zero points but for the blocks."""

    def exported(self, draft: Draft, op: MatMulNBits, node: Node) -> str:
        x, weights, *bias = node.inputs
        (units, depth), own, bits = weights.shape, weights.quantization, weights.dtype.bits
        scales, zero_points = own.tables(weights.shape)

        def as_bytes(values: Array) -> Array:
            return packed(values) if bits == 4 else values.astype(np.uint8)

        whole = np.pad(weights.values.astype(np.uint8), [(0, 0), (0, -depth % own.block)])
        is_usual = (zero_points == 1 << bits - 1).all()
        return draft.node(
            self.name,
            x.name,
            draft.constant(as_bytes(whole.reshape(units, -1, own.block)), np.uint8),
            draft.constant(scales, x.dtype.numpy),
            "" if is_usual else draft.constant(as_bytes(zero_points), np.uint8),
            "",
            *map(draft.read, bias),
            K=depth,
            N=units,
            bits=bits,
            block_size=own.block,
            accuracy_level=op.accuracy_level,
        )

    def imported(self, source: FileOp) -> Call:
        require_only(source, "K", "N", "bits", "block_size", "accuracy_level")
        given = source.options
        units, depth, bits, level = (
            given["N"],
            given["K"],
            given.get("bits", 4),
            given.get("accuracy_level", 0),
        )
        require(bits in (4, 8) and level in (0, 1, 4) and not source.has(4))
        dtype, scales = (
            DType.UINT4 if bits == 4 else DType.UINT8,
            source.array(2).reshape(units, -1),
        )

        def values(number: int, count: int) -> Array:
            rows = source.array(number).reshape(units, -1)
            require(rows.dtype == np.uint8)
            return unpacked(rows, dtype, count) if bits == 4 else rows[:, :count]

        zero_points = values(3, scales.shape[1]) if source.has(3) else np.array(1 << bits - 1)
        own = Quantization.of(scales, zero_points, 1, given["block_size"])
        weights = Tensor("weights", (units, depth), dtype, own, values(1, depth))
        bias = [source.tensor(5)] if source.has(5) else []
        op = MatMulNBits(keep_dims=True, accuracy_level=level, hybrid=level == 4)
        return Call(op, [source.tensor(0), weights, *bias])


_SCALED = {**named("alpha", "beta"), **_TURNED}

ROWS = [
    _Gemm("Gemm", Gemm, _SCALED),
    _Gemm(MICROSOFT + "FusedGemm", Gemm, _SCALED),
    _MatMul("MatMul", BatchMatMul),
    _Dense("Gemm", FullyConnected),
    _Dense("MatMul", FullyConnected),
    _Dynamic(MICROSOFT + "DynamicQuantizeMatMul", FullyConnected),
    _Fused(MICROSOFT + "FusedMatMul", FusedMatMul, {"alpha": "alpha", **_TURNED}),
    _NBits(MICROSOFT + "MatMulNBits", MatMulNBits),
    _Integer("MatMulInteger", IntegerProduct),
    Row(
        MICROSOFT + "MatMulIntegerToFloat",
        MatMulIntegerToFloat,
        required=4,
        optional=("a_zero", "b_zero", "bias"),
    ),
    Row("DynamicQuantizeLinear", DynamicQuantize),
    Row("Einsum", Einsum, named("equation")),
]
