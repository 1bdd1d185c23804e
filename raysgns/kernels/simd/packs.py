"""Packs, their arithmetic, and rows in memory.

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

F32, I32 = ir.FloatType(), ir.IntType(32)
FLAGS = ("contract", "arcp", "nsz")
_ROW = types.CPointer(types.float32)

Vectors = list[ir.Value]


class Pack(types.Type):
    def __init__(self, count: int, lanes: int) -> None:
        self.count, self.lanes = count, lanes
        super().__init__(name=f"Pack({count}x{lanes})")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        super().__init__(manager, pack, ir.ArrayType(ir.VectorType(F32, pack.lanes), pack.count))


def shuffle(builder: Any, left: ir.Value, right: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))


def splat(builder: Any, scalar: ir.Value, lanes: int) -> ir.Value:
    vector = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined), scalar, I32(0))
    return shuffle(builder, vector, vector, [0] * lanes)


def item_address(context: Any, builder: Any, array_type: Any, array: ir.Value, index: ir.Value) -> ir.Value:
    is_pointer = isinstance(array_type, types.CPointer)
    return builder.gep(array if is_pointer else context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def pointers(_: Any, arrays: Any) -> Any:
    """A named tuple of arrays, as the same tuple of bare addresses. They are quicker to index and to compile."""
    result = types.BaseTuple.from_types([types.CPointer(kind.dtype) for kind in arrays], arrays.instance_class)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        members = zip(arrays, cgutils.unpack_tuple(builder, values[0]), strict=True)
        return context.make_tuple(
            builder, result, [item_address(context, builder, *member, I32(0)) for member in members]
        )

    return result(arrays), lower


def as_vector(builder: Any, pointer: ir.Value, lanes: int) -> ir.Value:
    return builder.bitcast(pointer, ir.VectorType(F32, lanes).as_pointer())


def call_llvm(builder: Any, name: str, *vectors: ir.Value) -> ir.Value:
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
            return [splat(builder, context.cast(builder, value, kind, types.float32), result.lanes)] * result.count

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


_lanewise(operator.add, 2, lambda builder, a, b: builder.fadd(a, b, flags=FLAGS))
_lanewise(operator.sub, 2, lambda builder, a, b: builder.fsub(a, b, flags=FLAGS))
_lanewise(operator.mul, 2, lambda builder, a, b: builder.fmul(a, b, flags=FLAGS))
_lanewise(operator.truediv, 2, lambda builder, a, b: builder.fdiv(a, b))


@_operation(3)
def fma(builder: Any, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """a * b + c"""
    return call_llvm(builder, "fmuladd", a, b, c)


@_operation(1)
def sqrt(builder: Any, a: ir.Value) -> ir.Value:
    return call_llvm(builder, "sqrt", a)


@_operation(2)
def maximum(builder: Any, a: ir.Value, b: ir.Value) -> ir.Value:
    """The greater of the two. A NaN in `a` is kept."""
    return builder.select(builder.fcmp_ordered(">", b, a), b, a)


@_operation(2)
def minimum(builder: Any, a: ir.Value, b: ir.Value) -> ir.Value:
    """The lesser of the two. A NaN in `a` is kept."""
    return builder.select(builder.fcmp_ordered("<", b, a), b, a)


@_operation(3)
def if_negative(builder: Any, test: ir.Value, value: ir.Value, otherwise: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", test, ir.Constant(test.type, None)), value, otherwise)


# Rows


def row_pointer(context: Any, builder: Any, table_type: Any, table: ir.Value, index: ir.Value) -> ir.Value:
    array = context.make_array(table_type)(context, builder, table)
    return builder.gep(array.data, [builder.mul(index, builder.extract_value(array.shape, 1))])


@intrinsic
def row(_: Any, table: Any, index: Any) -> Any:
    """The address of one row of a C-ordered table."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return cgutils.pack_array(builder, [row_pointer(context, builder, table, *values)])

    return types.UniTuple(_ROW, 1)(table, types.int64), lower


@intrinsic
def rows(_: Any, table: Any, indices: Any, start: Any, tile: Any) -> Any:
    """The addresses of the `len(tile)` rows named by `indices[start:]`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        first = item_address(context, builder, indices, values[1], values[2])
        named = [builder.sext(builder.load(builder.gep(first, [I32(i)])), cgutils.intp_t) for i in range(len(tile))]
        return cgutils.pack_array(builder, [row_pointer(context, builder, table, values[0], i) for i in named])

    return types.UniTuple(_ROW, len(tile))(table, indices, types.int64, tile), lower


def _columns(builder: Any, addresses: ir.Value, column: ir.Value) -> Vectors:
    return [as_vector(builder, builder.gep(a, [column]), LANES) for a in cgutils.unpack_tuple(builder, addresses)]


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
def spread(_: Any, array: Any, start: Any, tile: Any) -> Any:
    """A pack whose vector i has array[start + i] in every lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        first = item_address(context, builder, array, *values[:2])
        items = [builder.load(builder.gep(first, [I32(i)])) for i in range(len(tile))]
        return cgutils.pack_array(builder, [splat(builder, item, LANES) for item in items])

    return Pack(len(tile), LANES)(array, types.int64, tile), lower


@intrinsic
def add_products(_: Any, left: Any, right: Any, so_far: Any) -> Any:
    """The pack of one `so_far`, plus the product of each vector of `left` with that of `right`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        total = builder.extract_value(values[2], 0)
        for pair in zip(*(cgutils.unpack_tuple(builder, pack) for pack in values[:2]), strict=True):
            total = call_llvm(builder, "fmuladd", *pair, total)
        return cgutils.pack_array(builder, [total])

    return so_far(left, right, so_far), lower


def emit_prefetch(builder: Any, pointer: ir.Value, to_write: bool) -> None:
    """A line fetched only to be read would need a second trip to any core that shares it, when it is written."""
    declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), I32(int(to_write)), I32(3), I32(1)])


@intrinsic
def prefetch(_: Any, addresses: Any, column: Any) -> Any:
    """For rows that are about to be written."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for at in _columns(builder, *values):
            emit_prefetch(builder, at, to_write=True)

    return types.void(addresses, types.int64), lower


def _item_prefetcher(to_write: bool) -> Any:
    @intrinsic
    def prefetcher(_: Any, array: Any, index: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            emit_prefetch(builder, item_address(context, builder, array, *values), to_write)

        return types.void(array, types.int64), lower

    return prefetcher


prefetch_item, prefetch_item_to_write = _item_prefetcher(False), _item_prefetcher(True)


@intrinsic
def load_eight_bytes(_: Any, array: Any, start: Any) -> Any:
    """Bytes at any alignment, as one little-endian integer."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        at = builder.bitcast(item_address(context, builder, array, *values), ir.IntType(64).as_pointer())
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
def unknown(_: Any, number: Any) -> Any:
    """The number, hidden from LLVM, which would unroll a loop of a known length whatever it is told."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return builder.asm(ir.FunctionType(values[0].type, [values[0].type]), "", "=r,0", values, side_effect=False)

    return types.int64(types.int64), lower
