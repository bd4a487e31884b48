"""Loops over arrays that NumPy cannot express, compiled by Numba and cached on disk."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from multifr.kernel_cache import Function, fingerprinted


def kernel(*written: str, fastmath: bool = False) -> Callable[[Function], Function]:
    """Compiles a function once, for the types of its first call. It may change only the `written` arrays.

    `fastmath` lets sums be reordered, and so vectorised.

    Numba would compile again for each mixture of mapped (read-only) and live arrays, in the middle of a request. And
    importing it takes half a second, which commands that score nothing should not pay.
    """

    def decorate(function: Function) -> Function:
        compiled = None

        @wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                compiled = _compile(function, arguments, written, fastmath)
            return compiled(*arguments)

        return cast(Function, call)

    return decorate


def unchecked(compiled: Any) -> Callable[..., Any]:
    """The machine code of a function that was compiled for one signature, without Numba's look at the arguments' types.

    That look takes 6 µs for a fair list, which is drawn in 15. The caller answers for the types instead: every array
    must be contiguous, and as the signature says. `get_overload` is not in Numba's manual, so pyproject.toml bounds
    its version.
    """
    (signature,) = compiled.signatures
    return compiled.get_overload(signature)


def _compile(function: Callable[..., Any], arguments: tuple[Any, ...], written: tuple[str, ...], fastmath: bool) -> Any:
    import numba

    types = [
        kind.copy(readonly=name not in written) if isinstance(kind, numba.types.Array) else kind
        for name, kind in zip(inspect.signature(function).parameters, map(numba.typeof, arguments), strict=True)
    ]
    options: dict[str, Any] = {"fastmath": fastmath, "nogil": True, "error_model": "numpy"}
    return numba.njit(tuple(types), cache=True, **options)(fingerprinted(function, options))
