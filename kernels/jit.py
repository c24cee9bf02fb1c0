"""The decorators that own Numba's options and its cache.

There is no fast-math anywhere: with it, freshly compiled and cached code may round differently, and a resumed
run would not repeat an uninterrupted one. Loops that must be vectorised use `simd`.
"""

import ast
import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs

_FOLDER = Path(__file__).parent


@functools.cache
def _source_hash(path: Path) -> str:
    """Hash a module with every kernel module under it, since Numba overlooks changes in inlined callees."""
    source = path.read_bytes()
    digest = hashlib.sha256(source)
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.split(".")[0] == __package__:
            module = node.module.partition(".")[2]
            for name in [module] if module else [alias.name for alias in node.names]:
                digest.update(_source_hash(_FOLDER / f"{name}.py").encode())
    return digest.hexdigest()[:16]


def _decorator(cache: bool, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
        if cache:
            source = Path(function.__code__.co_filename)
            root = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("gjamclust"))
            default = numba.config.CACHE_DIR
            numba.config.CACHE_DIR = str(root / f"{source.stem}-{_source_hash(source)}")
            with contextlib.suppress(RuntimeError):  # No folder is writable: compile in every process.
                compiled.enable_caching()
            numba.config.CACHE_DIR = default
        return compiled

    return decorate


kernel = _decorator(cache=True)
"""A kernel that may allocate."""

lean = _decorator(cache=True, _nrt=False)
"""A kernel without Numba's runtime: it counts no references, and an allocation in it does not compile.

Only another lean kernel may take an array from it as a result: a `kernel` would release that array once too often.
"""

inline = _decorator(cache=False, _nrt=False, forceinline=True, no_cpython_wrapper=True)
"""A small lean function that is pasted into the kernels that use it. Python must not call it."""
