"""Keep compiled kernels on disk, in a way that many processes and machines can share.

Numba overlooks changes in a kernel's callees, and it numbers a kernel's files through an index that two processes can
overwrite, after which a signature may load another's code. Here a file is named by all that its code depends on.
"""

import ast
import contextlib
import functools
import hashlib
import os
import pickle
import sys
import time
import uuid
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.serialize import dumps

UNUSED_SECONDS = 30 * 86_400
"""Files that nobody has loaded for this long are removed when a kernel is next compiled."""
_SUFFIX = ".gjamclust"


@functools.cache
def _source_hash(path: Path) -> str:
    """Hash a module with every kernel module under it."""
    source = path.read_bytes()
    digest = hashlib.sha256(source)
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.split(".")[0] == __package__:
            module = node.module.partition(".")[2]
            for name in [module] if module else [alias.name for alias in node.names]:
                if name != "cache":  # How code is stored does not change it.
                    digest.update(_source_hash(Path(__file__).with_name(f"{name}.py")).encode())
    return digest.hexdigest()


@functools.cache
def _prune(root: Path) -> None:
    for path in root.glob(f"*/*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - UNUSED_SECONDS:
                path.unlink()


class _Files:
    """Stands in for Numba's index of one kernel. A file that cannot be read or written only costs a compilation."""

    def __init__(self, folder: Path, name: str, source: Path) -> None:
        self.folder, self.name = folder, name
        self.version = _source_hash(source), numba.__version__, sys.version_info[:2]

    def _path(self, key: Any) -> Path:
        """`key` holds the signature and the CPU."""
        digest = hashlib.sha256(repr((self.version, key)).encode()).hexdigest()
        return self.folder / f"{self.name}-{digest[:24]}{_SUFFIX}"

    def load(self, key: Any) -> Any:
        path = self._path(key)
        try:
            stored, code = pickle.loads(path.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return code if stored == key else None

    def save(self, key: Any, code: Any) -> None:
        partial = self.folder / f"{uuid.uuid4().hex}{_SUFFIX}"
        with contextlib.suppress(OSError):
            _prune(self.folder.parent)
            try:
                partial.write_bytes(dumps((key, code)))
                partial.replace(self._path(key))
            finally:
                partial.unlink(missing_ok=True)


def enable(compiled: Any) -> None:
    """Cache in the user's cache folder, or else beside the source. If neither is writable, every process compiles."""
    default, function = numba.config.CACHE_DIR, compiled.py_func
    numba.config.CACHE_DIR = default or platformdirs.user_cache_dir("gjamclust")
    try:
        compiled.enable_caching()
    except RuntimeError:
        return
    finally:
        numba.config.CACHE_DIR = default
    source = Path(function.__code__.co_filename)
    compiled._cache._cache_file = _Files(Path(compiled.stats.cache_path), f"{source.stem}.{function.__name__}", source)
