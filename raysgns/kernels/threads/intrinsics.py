"""Two things that Numba lacks: counters that threads share, and calls to a kernel that is chosen at run time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from raysgns.kernels.simd.packs import item_address


@intrinsic
def fetch_and_add(_: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Adds to counters[index] atomically, and returns what it held before."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        counter = item_address(context, builder, counters, *values[:2])
        return builder.atomic_rmw("add", counter, values[2], "seq_cst")

    return types.int64(counters, types.int64, types.int64), lower


@intrinsic
def call_at(_: Any, address: Any, arguments: Any, like_result: Any) -> Any:
    """Calls what `jit.address_of` gave. Nothing checks that the arguments have the types that it was given.

    A direct call would compile the kernel a second time, into its caller.
    """
    result = types.unliteral(like_result)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        convention = context.call_conv
        function = builder.inttoptr(values[0], convention.get_function_type(result, tuple(arguments)).as_pointer())
        given = cgutils.unpack_tuple(builder, values[1])
        status, value = convention.call_function(builder, function, result, tuple(arguments), given)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    return result(types.int64, arguments, result), lower
