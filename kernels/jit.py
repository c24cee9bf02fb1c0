"""The decorators that own Numba's options and its cache.

There is no fast-math anywhere: with it, freshly compiled and cached code may round differently, and a resumed
run would not repeat an uninterrupted one. Loops that must be vectorised use `simd`.
"""

from collections.abc import Callable
from typing import Any

import numba

from gjamclust_kernels.cache import enable
from gjamclust_kernels.linking import Frugal, LinkOnly, ignore_literals


def _decorator(cache: bool, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a function with these Numba options, and caches it on disk if asked."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
        ignore_literals(compiled)
        if cache:
            enable(compiled)
        return compiled

    return decorate


kernel = _decorator(cache=True, pipeline_class=Frugal)
"""A kernel that may allocate."""

lean = _decorator(cache=True, pipeline_class=Frugal, _nrt=False)
"""A kernel without Numba's runtime: it counts no references, and an allocation in it does not compile.

Only another lean kernel may take an array from it as a result: a `kernel` would release that array once too often.
"""

by_address = _decorator(cache=True, pipeline_class=Frugal, _nrt=False, no_cpython_wrapper=True)
"""A lean kernel that is called only by its address, as the steps of a sweep are."""

inner = _decorator(cache=False, _nrt=False, no_cpython_wrapper=True, pipeline_class=LinkOnly)
"""A lean function that only kernels call. It has no machine code of its own, which saves time in compiling."""

inline = _decorator(cache=False, _nrt=False, no_cpython_wrapper=True, pipeline_class=LinkOnly, forceinline=True)
"""A small inner function that is pasted into the kernels that use it."""
