"""Vectors of `SCORES` floats, and the sums of lanes that make them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from raysgns.kernels.simd.packs import F32, FLAGS, I32, SCORES, Pack, Vectors, as_vector, item_address, shuffle, splat


@intrinsic
def load_scores(_: Any, array: Any, start: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        at = as_vector(builder, item_address(context, builder, array, *values), SCORES)
        return cgutils.pack_array(builder, [builder.load(at, align=4)])

    return Pack(1, SCORES)(array, types.int64), lower


@intrinsic
def store_scores(_: Any, array: Any, start: Any, scores: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        at = as_vector(builder, item_address(context, builder, array, *values[:2]), SCORES)
        builder.store(builder.extract_value(values[2], 0), at, align=4)

    return types.void(array, types.int64, scores), lower


def _load_integers(context: Any, builder: Any, kind: Any, values: Any) -> ir.Value:
    at = item_address(context, builder, kind, *values[:2])
    return builder.load(builder.bitcast(at, ir.VectorType(I32, SCORES).as_pointer()), align=4)


@intrinsic
def as_scores(_: Any, integers: Any, start: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        vector = builder.sitofp(_load_integers(context, builder, integers, values), ir.VectorType(F32, SCORES))
        return cgutils.pack_array(builder, [vector])

    return Pack(1, SCORES)(integers, types.int64), lower


@intrinsic
def where_equal(_: Any, integers: Any, start: Any, wanted: Any, value: Any) -> Any:
    """Scores that hold `value` where integers[start:] holds `wanted`, and zero elsewhere."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        found, vector = _load_integers(context, builder, integers, values), splat(builder, values[3], SCORES)
        matches = builder.icmp_signed("==", found, splat(builder, values[2], SCORES))
        return cgutils.pack_array(builder, [builder.select(matches, vector, ir.Constant(vector.type, None))])

    return Pack(1, SCORES)(integers, types.int64, types.int32, types.float32), lower


@intrinsic
def lane_numbers(_: Any) -> Any:
    """The scores 0, 1, 2 and so on."""
    numbers = ir.Constant(ir.VectorType(F32, SCORES), [float(lane) for lane in range(SCORES)])
    return Pack(1, SCORES)(), lambda context, builder, *_: cgutils.pack_array(builder, [numbers])


@intrinsic
def constant_scores(_: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return cgutils.pack_array(builder, [splat(builder, values[0], SCORES)])

    return Pack(1, SCORES)(types.float32), lower


def _fold(builder: Any, vector: ir.Value, lanes: int) -> ir.Value:
    """Adds a vector's halves until it has `lanes` lanes."""
    while (count := vector.type.count) > lanes:
        low, high = range(count // 2), range(count // 2, count)
        vector = builder.fadd(shuffle(builder, vector, vector, low), shuffle(builder, vector, vector, high))
    return vector


def emit_total(builder: Any, vector: ir.Value) -> ir.Value:
    return builder.extract_element(_fold(builder, vector, 1), I32(0))


def emit_totals(builder: Any, vectors: Vectors) -> ir.Value:
    def add(left: ir.Value, right: ir.Value, even: list[int], odd: list[int]) -> ir.Value:
        return builder.fadd(shuffle(builder, left, right, even), shuffle(builder, left, right, odd), flags=FLAGS)

    vectors = [_fold(builder, vector, SCORES) for vector in vectors]
    vectors += [ir.Constant(vectors[0].type, None)] * (SCORES - len(vectors))
    while len(vectors) > 2:  # within 128-bit halves, where shuffles are cheap
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [add(a, b, [0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15]) for a, b in pairs]
    return add(vectors[0], vectors[1], [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])


@intrinsic
def total(_: Any, pack: Any) -> Any:
    """The sum of the lanes of a pack of one."""
    return types.float32(pack), lambda context, builder, _, values: emit_total(
        builder, builder.extract_value(values[0], 0)
    )


@intrinsic
def totals(_: Any, pack: Any) -> Any:
    """Scores whose lane i is the sum of the pack's vector i. Lanes left over hold zero."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return cgutils.pack_array(builder, [emit_totals(builder, cgutils.unpack_tuple(builder, values[0]))])

    return Pack(1, SCORES)(pack), lower
