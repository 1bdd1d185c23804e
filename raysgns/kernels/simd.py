"""Explicit SIMD for Numba, in portable LLVM IR.

A *pack* is a few float32 vectors that live in registers. Arithmetic on packs works vector by
vector, and a scalar or a pack of one is broadcast. So a kernel is written once, and is unrolled
here for however many rows it holds at a time.

Rows are read `LANES` floats at a time. Values that there is one of for each row, such as scores,
are held in one vector of `SCORES` floats.
"""

import functools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from raysgns.arrays import CACHE_LINE_FLOATS, Array, aligned_rows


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
    vector = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined), scalar, _I32(0))
    return _shuffle(builder, vector, vector, [0] * lanes)


def _address(context: Any, builder: Any, array_type: Any, array: ir.Value, index: ir.Value) -> ir.Value:
    is_pointer = isinstance(array_type, types.CPointer)
    return builder.gep(array if is_pointer else context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def pointers(_: Any, arrays: Any) -> Any:
    """A named tuple of arrays, as the same tuple of bare addresses. They are quicker to index and to compile."""
    result = types.BaseTuple.from_types([types.CPointer(kind.dtype) for kind in arrays], arrays.instance_class)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        members = zip(arrays, cgutils.unpack_tuple(builder, values[0]), strict=True)
        return context.make_tuple(builder, result, [_address(context, builder, *member, _I32(0)) for member in members])

    return result(arrays), lower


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
def unknown(_: Any, number: Any) -> Any:
    """The number, hidden from LLVM, which would unroll a loop of a known length whatever it is told."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return builder.asm(ir.FunctionType(values[0].type, [values[0].type]), "", "=r,0", values, side_effect=False)

    return types.int64(types.int64), lower


# Tiles: `len(tile)` vectors that lie side by side in one row


def _side_by_side(builder: Any, first: ir.Value, count: int) -> Vectors:
    return [_as_vector(builder, builder.gep(first, [_I32(i * LANES)]), LANES) for i in range(count)]


def _in_table(context: Any, builder: Any, kind: Any, values: Any, count: int) -> Vectors:
    table, index, column = values[:3]
    return _side_by_side(builder, builder.gep(_row_pointer(context, builder, kind, table, index), [column]), count)


def _in_packed(context: Any, builder: Any, kind: Any, values: Any, count: int) -> Vectors:
    """`SCORES` rows that are *packed* have their first tiles in a row, then their second ones, and so on."""
    packed, index, column = values[:3]
    at = builder.add(builder.mul(column, column.type(SCORES)), builder.mul(index, index.type(count * LANES)))
    return _side_by_side(builder, builder.gep(packed, [at]), count)


def _tile_access(locate: Callable[..., Vectors]) -> tuple[Any, Any]:
    @intrinsic
    def load(_: Any, table: Any, index: Any, column: Any, tile: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
            addresses = locate(context, builder, table, values, len(tile))
            return cgutils.pack_array(builder, [builder.load(at, align=4) for at in addresses])

        return Pack(len(tile), LANES)(table, types.int64, types.int64, tile), lower

    @intrinsic
    def store(_: Any, table: Any, index: Any, column: Any, pack: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            for i, at in enumerate(locate(context, builder, table, values, pack.count)):
                builder.store(builder.extract_value(values[3], i), at, align=4)

        return types.void(table, types.int64, types.int64, pack), lower

    return load, store


load_tile, store_tile = _tile_access(_in_table)
load_packed, store_packed = _tile_access(_in_packed)


@intrinsic
def prefetch_tile(_: Any, table: Any, index: Any, column: Any, tile: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for at in _in_table(context, builder, table, values, len(tile))[:: CACHE_LINE_FLOATS // LANES]:
            _prefetch(builder, at, to_write=True)

    return types.void(table, types.int64, types.int64, tile), lower


def _add_product(builder: Any, left: ir.Value, right: ir.Value, so_far: ir.Value | None) -> ir.Value:
    return builder.fmul(left, right, flags=_FLAGS) if so_far is None else _llvm(builder, "fmuladd", left, right, so_far)


@intrinsic
def sum_of_squares(_: Any, pack: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        squares = None
        for vector in cgutils.unpack_tuple(builder, values[0]):
            squares = _add_product(builder, vector, vector, squares)
        return _total(builder, squares)

    return types.float32(pack), lower


@intrinsic
def score_packed(_: Any, packed: Any, column: Any, table: Any, index: Any, tile: Any) -> Any:
    """The dot products of a tile of one row with each of the packed rows, and with itself."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        start, place = values[:2]
        theirs = [_in_packed(context, builder, packed, [start, place.type(j), place], len(tile)) for j in range(SCORES)]
        dots: list[Any] = [None] * (SCORES + 1)
        for k, at in enumerate(_in_table(context, builder, table, [*values[2:4], place], len(tile))):
            own = builder.load(at, align=4)
            others = [*(builder.load(row[k], align=4) for row in theirs), own]
            dots = [_add_product(builder, own, other, dot) for other, dot in zip(others, dots, strict=True)]
        results = [cgutils.pack_array(builder, [_totals(builder, dots[:-1])]), _total(builder, dots[-1])]
        return context.make_tuple(builder, signature.return_type, results)

    return types.Tuple([Pack(1, SCORES), types.float32])(packed, types.int64, table, types.int64, tile), lower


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


def _load_integers(context: Any, builder: Any, kind: Any, values: Any) -> ir.Value:
    at = _address(context, builder, kind, *values[:2])
    return builder.load(builder.bitcast(at, ir.VectorType(_I32, SCORES).as_pointer()), align=4)


@intrinsic
def as_scores(_: Any, integers: Any, start: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        vector = builder.sitofp(_load_integers(context, builder, integers, values), ir.VectorType(_F32, SCORES))
        return cgutils.pack_array(builder, [vector])

    return Pack(1, SCORES)(integers, types.int64), lower


@intrinsic
def where_equal(_: Any, integers: Any, start: Any, wanted: Any, value: Any) -> Any:
    """Scores that hold `value` where integers[start:] holds `wanted`, and zero elsewhere."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        found, vector = _load_integers(context, builder, integers, values), _splat(builder, values[3], SCORES)
        matches = builder.icmp_signed("==", found, _splat(builder, values[2], SCORES))
        return cgutils.pack_array(builder, [builder.select(matches, vector, ir.Constant(vector.type, None))])

    return Pack(1, SCORES)(integers, types.int64, types.int32, types.float32), lower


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


def _total(builder: Any, vector: ir.Value) -> ir.Value:
    return builder.extract_element(_fold(builder, vector, 1), _I32(0))


def _totals(builder: Any, vectors: Vectors) -> ir.Value:
    def add(left: ir.Value, right: ir.Value, even: list[int], odd: list[int]) -> ir.Value:
        return builder.fadd(_shuffle(builder, left, right, even), _shuffle(builder, left, right, odd), flags=_FLAGS)

    vectors = [_fold(builder, vector, SCORES) for vector in vectors]
    vectors += [ir.Constant(vectors[0].type, None)] * (SCORES - len(vectors))
    while len(vectors) > 2:  # within 128-bit halves, where shuffles are cheap
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [add(a, b, [0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15]) for a, b in pairs]
    return add(vectors[0], vectors[1], [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])


@intrinsic
def total(_: Any, pack: Any) -> Any:
    """The sum of the lanes of a pack of one."""
    return types.float32(pack), lambda context, builder, _, values: _total(builder, builder.extract_value(values[0], 0))


@intrinsic
def totals(_: Any, pack: Any) -> Any:
    """Scores whose lane i is the sum of the pack's vector i. Lanes left over hold zero."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return cgutils.pack_array(builder, [_totals(builder, cgutils.unpack_tuple(builder, values[0]))])

    return Pack(1, SCORES)(pack), lower


# The logistic function

# Adding the rounder makes a number whole, and leaves that number's exponent in the low byte.
_LOG2_OF_E, _LOWEST_POWER, _ROUNDER = 1.442695041, -30, 2**23 + 127
_POWER_OF_TWO = (0.00958285, 0.05590642, 0.24024099, 0.69312419, 1)  # on ±1/2, highest term first
_LOG_OF_ONE_PLUS = (0.03129491, -0.13417639, 0.28807612, -0.49150819, 0.99946073)  # on 0 to 1, divided by x
_TERMS = (_LOG2_OF_E, _LOWEST_POWER, _ROUNDER, *_POWER_OF_TWO, *_LOG_OF_ONE_PLUS)


def polynomial_terms() -> Array:
    """They are read from memory, since compiled in as constants each would cost two more instructions a use."""
    terms = aligned_rows(1, len(_TERMS) * SCORES)[0]
    terms[: len(_TERMS) * SCORES] = np.repeat(_TERMS, SCORES)
    return terms


@intrinsic
def decay_and_softness(_: Any, scores: Any, terms: Any) -> Any:
    """e^x and ln(1 + e^x) for x ≤ 0, each to 2e-5. The first stops at e^-21, well clear of denormals."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        def term(value: float) -> ir.Value:
            at = builder.gep(values[1], [_I32(_TERMS.index(value) * SCORES)])
            return builder.load(_as_vector(builder, at, SCORES), align=4)

        def polynomial(x: ir.Value, factors: Sequence[float]) -> ir.Value:
            return functools.reduce(lambda so_far, last: _llvm(builder, "fmuladd", so_far, x, last), map(term, factors))

        x, integers = builder.extract_value(values[0], 0), ir.VectorType(_I32, SCORES)
        power = maximum(builder, builder.fmul(x, term(_LOG2_OF_E), flags=_FLAGS), term(_LOWEST_POWER))
        whole = builder.fadd(power, term(_ROUNDER), flags=_FLAGS)  # with no flags, Numba would let LLVM cancel it
        rest = builder.fsub(power, builder.fsub(whole, term(_ROUNDER), flags=_FLAGS), flags=_FLAGS)
        scale = builder.bitcast(builder.shl(builder.bitcast(whole, integers), ir.Constant(integers, 23)), x.type)
        decay = builder.fmul(polynomial(rest, _POWER_OF_TWO), scale, flags=_FLAGS)
        softness = builder.fmul(polynomial(decay, _LOG_OF_ONE_PLUS), decay, flags=_FLAGS)
        packs = [cgutils.pack_array(builder, [vector]) for vector in (decay, softness)]
        return context.make_tuple(builder, signature.return_type, packs)

    return types.UniTuple(scores, 2)(scores, terms), lower
