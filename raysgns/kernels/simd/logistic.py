"""The logistic function, by polynomials."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from raysgns.arrays import Array, aligned_rows
from raysgns.kernels.simd.packs import FLAGS, I32, SCORES, as_vector, call_llvm, maximum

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
            at = builder.gep(values[1], [I32(_TERMS.index(value) * SCORES)])
            return builder.load(as_vector(builder, at, SCORES), align=4)

        def polynomial(x: ir.Value, factors: Sequence[float]) -> ir.Value:
            return functools.reduce(
                lambda so_far, last: call_llvm(builder, "fmuladd", so_far, x, last), map(term, factors)
            )

        x, integers = builder.extract_value(values[0], 0), ir.VectorType(I32, SCORES)
        power = maximum(builder, builder.fmul(x, term(_LOG2_OF_E), flags=FLAGS), term(_LOWEST_POWER))
        whole = builder.fadd(power, term(_ROUNDER), flags=FLAGS)  # with no flags, Numba would let LLVM cancel it
        rest = builder.fsub(power, builder.fsub(whole, term(_ROUNDER), flags=FLAGS), flags=FLAGS)
        scale = builder.bitcast(builder.shl(builder.bitcast(whole, integers), ir.Constant(integers, 23)), x.type)
        decay = builder.fmul(polynomial(rest, _POWER_OF_TWO), scale, flags=FLAGS)
        softness = builder.fmul(polynomial(decay, _LOG_OF_ONE_PLUS), decay, flags=FLAGS)
        packs = [cgutils.pack_array(builder, [vector]) for vector in (decay, softness)]
        return context.make_tuple(builder, signature.return_type, packs)

    return types.UniTuple(scores, 2)(scores, terms), lower
