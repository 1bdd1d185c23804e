"""Explicit SIMD for Numba, in portable LLVM IR.

A *pack* is a few float32 vectors that live in registers. Arithmetic on packs works vector by
vector, and a scalar or a pack of one is broadcast. So a kernel is written once, and is unrolled
here for however many rows it holds at a time.

Rows are read `LANES` floats at a time. Values that there is one of for each row, such as scores,
are held in one vector of `SCORES` floats.
"""

import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


def _native_lanes() -> int:
    # NEON has twice AVX2's registers at half the width, so LLVM's pairs of them suit 8 lanes too.
    return 16 if binding.get_host_cpu_features().get("avx512f") else 8


LANES = int(os.environ.get("RAYSGNS_LANES") or _native_lanes())
SCORES = 8

_F32, _I32 = ir.FloatType(), ir.IntType(32)
_FLAGS = ("contract", "arcp", "nsz")
_ROW = types.CPointer(types.float32)

Vectors = list[ir.Value]


class Pack(types.Type):
    def __init__(self, count: int, lanes: int) -> None:
        self.count, self.lanes = count, lanes
        super().__init__(name=f"Pack({count}x{lanes})")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        super().__init__(manager, pack, ir.ArrayType(ir.VectorType(_F32, pack.lanes), pack.count))


def _shuffle(builder: Any, left: ir.Value, right: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


def _splat(builder: Any, scalar: ir.Value, lanes: int) -> ir.Value:
    vector = builder.insert_element(ir.Constant(ir.VectorType(_F32, lanes), ir.Undefined), scalar, _I32(0))
    return _shuffle(builder, vector, vector, [0] * lanes)


def _address(context: Any, builder: Any, array_type: Any, array: ir.Value, index: ir.Value) -> ir.Value:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _as_vector(builder: Any, pointer: ir.Value, lanes: int) -> ir.Value:
    return builder.bitcast(pointer, ir.VectorType(_F32, lanes).as_pointer())


def _llvm(builder: Any, name: str, *vectors: ir.Value) -> ir.Value:
    kind = vectors[0].type
    declared = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, declared, f"llvm.{name}.v{kind.count}f32"), vectors
    )


# Arithmetic


def _lanewise(function: Callable[..., Any], arity: int, emit: Callable[..., ir.Value]) -> None:
    """Makes `function` work on packs, with `emit(builder, *vectors)` as its code for one vector."""

    def result_type(*operands: Any) -> Pack | None:
        packs = [operand for operand in operands if isinstance(operand, Pack)]
        return max(packs, key=lambda pack: pack.count) if packs else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        result = signature.return_type

        def vectors(kind: Any, value: ir.Value) -> Vectors:
            if isinstance(kind, Pack):
                return list(cgutils.unpack_tuple(builder, value)) * (result.count // kind.count)
            return [_splat(builder, context.cast(builder, value, kind, types.float32), result.lanes)] * result.count

        columns = zip(*map(vectors, signature.args, values), strict=True)
        return cgutils.pack_array(builder, [emit(builder, *column) for column in columns])

    # Numba reads a typer's signature, so each arity needs one of its own.
    typers = {1: lambda a: result_type(a), 2: lambda a, b: result_type(a, b), 3: lambda a, b, c: result_type(a, b, c)}
    type_callable(function)(lambda _: typers[arity])
    for scalars in range(2**arity - 1):
        lower_builtin(function, *(types.Number if scalars >> i & 1 else Pack for i in range(arity)))(lower)


def _operation(arity: int) -> Callable[[Callable[..., ir.Value]], Any]:
    def declare(emit: Callable[..., ir.Value]) -> Any:
        _lanewise(emit, arity, emit)
        return emit

    return declare


_lanewise(operator.add, 2, lambda builder, a, b: builder.fadd(a, b, flags=_FLAGS))
_lanewise(operator.sub, 2, lambda builder, a, b: builder.fsub(a, b, flags=_FLAGS))
_lanewise(operator.mul, 2, lambda builder, a, b: builder.fmul(a, b, flags=_FLAGS))
_lanewise(operator.truediv, 2, lambda builder, a, b: builder.fdiv(a, b))


@_operation(3)
def fma(builder: Any, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """a * b + c"""
    return _llvm(builder, "fmuladd", a, b, c)


@_operation(1)
def sqrt(builder: Any, a: ir.Value) -> ir.Value:
    return _llvm(builder, "sqrt", a)


@_operation(2)
def maximum(builder: Any, a: ir.Value, b: ir.Value) -> ir.Value:
    """The greater of the two. A NaN in `a` is kept."""
    return builder.select(builder.fcmp_ordered(">", b, a), b, a)


@_operation(3)
def if_negative(builder: Any, test: ir.Value, value: ir.Value, otherwise: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", test, ir.Constant(test.type, None)), value, otherwise)


@_operation(1)
def low_bits_as_exponent(builder: Any, a: ir.Value) -> ir.Value:
    """The float whose exponent field is the low byte of `a`."""
    integers = ir.VectorType(_I32, a.type.count)
    return builder.bitcast(builder.shl(builder.bitcast(a, integers), ir.Constant(integers, 23)), a.type)


# Rows


def _row_pointer(context: Any, builder: Any, table_type: Any, table: ir.Value, index: ir.Value) -> ir.Value:
    array = context.make_array(table_type)(context, builder, table)
    return builder.gep(array.data, [builder.mul(index, builder.extract_value(array.shape, 1))])


@intrinsic
def row(_: Any, table: Any, index: Any) -> Any:
    """The address of one row of a C-ordered table."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return cgutils.pack_array(builder, [_row_pointer(context, builder, table, *values)])

    return types.UniTuple(_ROW, 1)(table, types.int64), lower


@intrinsic
def rows(_: Any, table: Any, indices: Any, start: Any, tile: Any) -> Any:
    """The addresses of the `len(tile)` rows named by `indices[start:]`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        first = _address(context, builder, indices, values[1], values[2])
        named = [builder.sext(builder.load(builder.gep(first, [_I32(i)])), cgutils.intp_t) for i in range(len(tile))]
        return cgutils.pack_array(builder, [_row_pointer(context, builder, table, values[0], i) for i in named])

    return types.UniTuple(_ROW, len(tile))(table, indices, types.int64, tile), lower


def _columns(builder: Any, addresses: ir.Value, column: ir.Value) -> Vectors:
    return [_as_vector(builder, builder.gep(a, [column]), LANES) for a in cgutils.unpack_tuple(builder, addresses)]


@intrinsic
def load(_: Any, addresses: Any, column: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return cgutils.pack_array(builder, [builder.load(at, align=4) for at in _columns(builder, *values)])

    return Pack(len(addresses), LANES)(addresses, types.int64), lower


@intrinsic
def store(_: Any, addresses: Any, column: Any, pack: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for at, vector in zip(_columns(builder, *values[:2]), cgutils.unpack_tuple(builder, values[2]), strict=True):
            builder.store(vector, at, align=4)

    return types.void(addresses, types.int64, pack), lower


@intrinsic
def add_scaled(_: Any, addresses: Any, column: Any, pack: Any, scales: Any) -> Any:
    """Adds `pack[i] * scales[i]` to row i, one row after another: a row named twice gets both."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for i, at in enumerate(_columns(builder, *values[:2])):
            scale = _splat(builder, builder.load(_address(context, builder, scales, values[3], _I32(i))), LANES)
            vector = builder.extract_value(values[2], i)
            builder.store(_llvm(builder, "fmuladd", vector, scale, builder.load(at, align=4)), at, align=4)

    return types.void(addresses, types.int64, pack, scales), lower


def _prefetch(builder: Any, pointer: ir.Value, to_write: bool) -> None:
    """A line fetched only to be read would need a second trip to any core that shares it, when it is written."""
    declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), _I32(int(to_write)), _I32(3), _I32(1)])


@intrinsic
def prefetch(_: Any, addresses: Any, column: Any) -> Any:
    """For rows that are about to be written."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for at in _columns(builder, *values):
            _prefetch(builder, at, to_write=True)

    return types.void(addresses, types.int64), lower


def _item_prefetcher(to_write: bool) -> Any:
    @intrinsic
    def prefetcher(_: Any, array: Any, index: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            _prefetch(builder, _address(context, builder, array, *values), to_write)

        return types.void(array, types.int64), lower

    return prefetcher


prefetch_item, prefetch_item_to_write = _item_prefetcher(False), _item_prefetcher(True)


@intrinsic
def load_eight_bytes(_: Any, array: Any, start: Any) -> Any:
    """Bytes at any alignment, as one little-endian integer."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        at = builder.bitcast(_address(context, builder, array, *values), ir.IntType(64).as_pointer())
        return builder.load(at, align=1)

    return types.uint64(array, types.int64), lower


@intrinsic
def zeros(_: Any, tile: Any) -> Any:
    """A pack with one vector of zeros for each item of a tuple."""
    result = Pack(len(tile), LANES)
    return result(tile), lambda context, *_: ir.Constant(context.get_value_type(result), None)


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Stops LLVM from unrolling the loop that this is in.

    These loops are short, and their bodies use every register already: unrolling them adds spills,
    and remainder loops whose branches are hard to predict.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True).attributes.add("convergent")

    return types.void(), lower


@intrinsic
def exchange(_: Any, weights: Any, start: Any, vector: Any, pack: Any, sums: Any) -> Any:
    """With w = weights[start:], returns (Σ w[i] * pack[i], sums[i] + w[i] * vector).

    These are the gradients of both sides of a bilinear score. Taking them together needs each
    weight in a register only once.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        first = _address(context, builder, weights, values[0], values[1])
        single, mixed, summed = builder.extract_value(values[2], 0), None, []
        for i in range(pack.count):
            weight = _splat(builder, builder.load(builder.gep(first, [_I32(i)])), LANES)
            other = builder.extract_value(values[3], i)
            mixed = builder.fmul(weight, other) if mixed is None else _llvm(builder, "fmuladd", weight, other, mixed)
            summed.append(_llvm(builder, "fmuladd", weight, single, builder.extract_value(values[4], i)))
        packs = [cgutils.pack_array(builder, [mixed]), cgutils.pack_array(builder, summed)]
        return context.make_tuple(builder, signature.return_type, packs)

    return types.Tuple([vector, sums])(weights, types.int64, vector, pack, sums), lower


# One value for each row


@intrinsic
def load_scores(_: Any, array: Any, start: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        at = _as_vector(builder, _address(context, builder, array, *values), SCORES)
        return cgutils.pack_array(builder, [builder.load(at, align=4)])

    return Pack(1, SCORES)(array, types.int64), lower


@intrinsic
def store_scores(_: Any, array: Any, start: Any, scores: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        at = _as_vector(builder, _address(context, builder, array, *values[:2]), SCORES)
        builder.store(builder.extract_value(values[2], 0), at, align=4)

    return types.void(array, types.int64, scores), lower


@intrinsic
def lane_numbers(_: Any) -> Any:
    """The scores 0, 1, 2 and so on."""
    numbers = ir.Constant(ir.VectorType(_F32, SCORES), [float(lane) for lane in range(SCORES)])
    return Pack(1, SCORES)(), lambda context, builder, *_: cgutils.pack_array(builder, [numbers])


@intrinsic
def constant_scores(_: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return cgutils.pack_array(builder, [_splat(builder, values[0], SCORES)])

    return Pack(1, SCORES)(types.float32), lower


def _fold(builder: Any, vector: ir.Value, lanes: int) -> ir.Value:
    """Adds a vector's halves until it has `lanes` lanes."""
    while (count := vector.type.count) > lanes:
        low, high = range(count // 2), range(count // 2, count)
        vector = builder.fadd(_shuffle(builder, vector, vector, low), _shuffle(builder, vector, vector, high))
    return vector


@intrinsic
def total(_: Any, pack: Any) -> Any:
    """The sum of the lanes of a pack of one."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return builder.extract_element(_fold(builder, builder.extract_value(values[0], 0), 1), _I32(0))

    return types.float32(pack), lower


@intrinsic
def totals(_: Any, pack: Any) -> Any:
    """Scores whose lane i is the sum of the pack's vector i. Lanes left over hold zero."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        def add(left: ir.Value, right: ir.Value, even: list[int], odd: list[int]) -> ir.Value:
            return builder.fadd(_shuffle(builder, left, right, even), _shuffle(builder, left, right, odd))

        vectors = [_fold(builder, vector, SCORES) for vector in cgutils.unpack_tuple(builder, values[0])]
        vectors += [ir.Constant(vectors[0].type, None)] * (SCORES - len(vectors))
        while len(vectors) > 2:  # within 128-bit halves, where shuffles are cheap
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [add(a, b, [0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15]) for a, b in pairs]
        both = add(vectors[0], vectors[1], [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])
        return cgutils.pack_array(builder, [both])

    return Pack(1, SCORES)(pack), lower
