"""The Numba decorators of this package. Their disk cache is in `jit_cache.py`."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload

from representer._runtime.jit_pipeline import CompilerPipeline

# No fastmath: the rounding bounds of the certificate and the compensated sums rely on IEEE order.
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": CompilerPipeline,
    "_nrt": True,
}
# Without Numba's runtime there are no reference counts, whose atomic updates make threads contend for shared arrays.
HELPER_OPTIONS = {**OPTIONS, "no_cpython_wrapper": True, "_nrt": False}


def compile_entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls on first use, and cache it on disk if a directory is writable."""
    dispatcher: Any = njit(**OPTIONS)(function)
    with suppress(Exception):  # without a cache, each process compiles the function again
        from representer._runtime.jit_cache import SourceDigestCache

        dispatcher._cache = SourceDigestCache(function)
    return dispatcher


def compile_helper(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function that only compiled code calls, and that neither allocates nor returns an array."""
    dispatcher: Any = njit(**{**HELPER_OPTIONS, **options})(function)
    get_call_template = dispatcher.get_call_template
    # Numba would compile another version for each constant argument.
    dispatcher.get_call_template = lambda args, kwargs: get_call_template(tuple(map(types.unliteral, args)), kwargs)
    return dispatcher


def compile_allocating_helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that may allocate and return arrays."""
    return compile_helper(function, _nrt=True)


def compile_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that is always inlined, so that its vector arguments and results stay in registers."""
    return compile_helper(function, forceinline=True)


def dispatch_on_class(
    implementations: dict[type, Callable[..., Any]], *, inline: bool = True, allocates: bool = False
) -> Callable[..., Any]:
    """Return a function for compiled code that calls the implementation for its first argument's named tuple class.

    The implementations must have equal parameter names and no annotations, which Numba compares.
    """

    def dispatch(*args: Any) -> Any:
        raise TypeError("Only compiled code can call this function.")

    @wraps(next(iter(implementations.values())))  # Numba reads the parameters from here
    def select_implementation(*args: Any) -> Callable[..., Any]:
        return implementations[args[0].instance_class]

    options: Any = {**HELPER_OPTIONS, "forceinline": inline, "_nrt": allocates}
    overload(dispatch, jit_options=options)(select_implementation)
    return dispatch


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view, so that a caller's writable and read-only arrays share one compiled version."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view
