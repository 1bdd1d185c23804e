"""Tiles: `len(tile)` vectors that lie side by side in one row."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from raysgns.arrays import CACHE_LINE_FLOATS
from raysgns.kernels.simd.packs import (
    FLAGS,
    I32,
    LANES,
    SCORES,
    Pack,
    Vectors,
    as_vector,
    call_llvm,
    emit_prefetch,
    row_pointer,
)
from raysgns.kernels.simd.scores import emit_total, emit_totals


def _side_by_side(builder: Any, first: ir.Value, count: int) -> Vectors:
    return [as_vector(builder, builder.gep(first, [I32(i * LANES)]), LANES) for i in range(count)]


def _in_table(context: Any, builder: Any, kind: Any, values: Any, count: int) -> Vectors:
    table, index, column = values[:3]
    return _side_by_side(builder, builder.gep(row_pointer(context, builder, kind, table, index), [column]), count)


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
            emit_prefetch(builder, at, to_write=True)

    return types.void(table, types.int64, types.int64, tile), lower


def _add_product(builder: Any, left: ir.Value, right: ir.Value, so_far: ir.Value | None) -> ir.Value:
    return (
        builder.fmul(left, right, flags=FLAGS) if so_far is None else call_llvm(builder, "fmuladd", left, right, so_far)
    )


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        products = None
        for pair in zip(*(cgutils.unpack_tuple(builder, pack) for pack in values), strict=True):
            products = _add_product(builder, *pair, products)
        return emit_total(builder, products)

    return types.float32(left, right), lower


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
        results = [cgutils.pack_array(builder, [emit_totals(builder, dots[:-1])]), emit_total(builder, dots[-1])]
        return context.make_tuple(builder, signature.return_type, results)

    return types.Tuple([Pack(1, SCORES), types.float32])(packed, types.int64, table, types.int64, tile), lower
