"""Keep compiled kernels on disk, in a way that many processes and machines can share.

Numba overlooks changes in a kernel's callees, and it numbers a kernel's files through an index that two processes can
overwrite, after which a signature may load another's code. Here a file is named by all that its code depends on.
So several processes can also compile different kernels for one fit at the same time.
"""

import ast
import contextlib
import functools
import hashlib
import importlib
import os
import pickle
import subprocess
import sys
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numba
import platformdirs
from numba.core.serialize import dumps

if numba.config.DISABLE_JIT:
    raise ImportError("gjamclust's kernels run only when compiled. Unset NUMBA_DISABLE_JIT and start Python again.")

UNUSED_SECONDS = 30 * 86_400
"""Files that nobody has loaded for this long are removed when a kernel is next compiled."""
_SUFFIX = ".gjamclust"
_CHECKSUM_BYTES = 4


def _imported(source: bytes) -> Iterator[Path]:
    """Yield the files of the kernel modules that the top-level `from` lines of `source` name."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.split(".")[0] == __package__:
            place = Path(__file__).parent.joinpath(*node.module.split(".")[1:])
            if place.is_dir():
                yield from (place / f"{alias.name}.py" for alias in node.names)
            else:
                yield place.with_suffix(".py")


@functools.cache
def _source_hash(path: Path) -> str:
    """Hash a module with every kernel module under it."""
    source = path.read_bytes()
    digest = hashlib.sha256(source)
    for module in _imported(source):
        if module != Path(__file__):  # How code is stored does not change it.
            digest.update(_source_hash(module).encode())
    return digest.hexdigest()


@functools.cache
def _prune(root: Path) -> None:
    """Delete our own cache files that have long been unused. It runs once in a process."""
    for path in root.glob(f"*/*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < time.time() - UNUSED_SECONDS:
                path.unlink()


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


class _Files:
    """Stands in for Numba's index of one kernel. Each file ends in a checksum, since damaged code crashes Python."""

    def __init__(self, folder: Path, name: str, source: Path) -> None:
        self.folder, self.name = folder, name
        self.version = _source_hash(source), numba.__version__, sys.version_info[:2]

    def _path(self, key: Any) -> Path:
        """Return the file for a key, which holds the signature and the CPU."""
        digest = hashlib.sha256(repr((self.version, key)).encode()).hexdigest()
        return self.folder / f"{self.name}-{digest[:24]}{_SUFFIX}"

    def has(self, key: Any) -> bool:
        return os.path.exists(self._path(key))  # Unlike `Path.exists`, this does not raise for a closed folder.

    def load(self, key: Any) -> Any:
        """Return the stored code for a key, or None if it is damaged or another key's."""
        path = self._path(key)
        whole = path.read_bytes()
        content = whole[:-_CHECKSUM_BYTES]
        if whole[-_CHECKSUM_BYTES:] != _checksum(content):
            return None
        stored, code = pickle.loads(content)
        with contextlib.suppress(OSError):
            os.utime(path)
        return code if stored == key else None

    def save(self, key: Any, code: Any) -> None:
        """Store code under a temporary name, and then rename it, so that no reader sees half a file."""
        partial = self.folder / f"{uuid.uuid4().hex}{_SUFFIX}"
        content = dumps((key, code))
        self.folder.mkdir(exist_ok=True)
        _prune(self.folder.parent)
        try:
            partial.write_bytes(content + _checksum(content))
            partial.replace(self._path(key))
        finally:
            partial.unlink(missing_ok=True)


def _or_miss(access: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a load or save of the cache, so that whatever goes wrong in it costs only a compilation."""

    def attempt(*arguments: Any) -> Any:
        try:
            return access(*arguments)
        except Exception:
            return None

    return attempt


def enable(compiled: Any) -> None:
    """Give a kernel a cache in the user's cache folder, or else beside the source.

    If neither is writable it has none.
    """
    default = numba.config.CACHE_DIR
    root = Path(default or platformdirs.user_cache_dir("gjamclust"))
    numba.config.CACHE_DIR = str(root)
    try:
        compiled.enable_caching()
    except RuntimeError:
        return
    finally:
        numba.config.CACHE_DIR = default
    folder = Path(compiled.stats.cache_path)
    if folder.parent == root:
        folder = root / "kernels"  # Installations of the same source share their code.
    function = compiled.py_func
    name = f"{function.__module__.removeprefix(f'{__package__}.')}.{function.__name__}"
    cache = compiled._cache
    cache._cache_file = _Files(folder, name, Path(function.__code__.co_filename))
    cache.load_overload = _or_miss(cache.load_overload)
    cache.save_overload = _or_miss(cache.save_overload)


class Compilation(NamedTuple):
    """One kernel, for one list of argument types."""

    kernel: Any
    signature: tuple[Any, ...]

    def address(self) -> int:
        """Return the address of the machine code, which is first loaded or compiled if need be."""
        self.kernel.compile(self.signature)
        result = self.kernel.overloads[self.signature]
        return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))

    def is_wanted_on_disk(self) -> bool:
        """Return whether the code is missing, and this process would find it if another one compiled it."""
        cache = self.kernel._cache
        files = getattr(cache, "_cache_file", None)
        if files is None or self.signature in self.kernel.overloads:
            return False
        return not files.has(cache._index_key(self.signature, self.kernel.targetctx.codegen()))


def compile_share(pending: list[Compilation], part: int, parts: int) -> None:
    """Take compilations off a list until it is empty, as one of several threads.

    Numba compiles in one thread at a time, so every `part` but the first hands its share to a process of its own.
    Whatever such a process fails at is compiled when it is first used.
    """
    if part == 0:
        try:
            for compilation in _taken(pending, -1):
                compilation.address()
        finally:
            pending.clear()
    elif len(pending) > part:
        with contextlib.suppress(OSError):
            _delegate(_taken(pending, 0))


def _taken(pending: list[Compilation], end: int) -> Iterator[Compilation]:
    """Pop from one end of a list that other threads are emptying too."""
    while True:
        try:
            yield pending.pop(end)
        except IndexError:
            return


def _delegate(compilations: Iterator[Compilation]) -> None:
    """Have a new process compile these into the cache, one after another."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment) as process:
        assert process.stdin and process.stdout
        for kernel, signature in compilations:
            pickle.dump((kernel.__module__, kernel.__name__, signature), process.stdin)
            process.stdin.flush()
            if not process.stdout.readline():
                return


def _serve() -> None:
    """Compile each kernel that `_delegate` names on the standard input, and answer with an empty line."""
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        module, name, signature = pickle.load(sys.stdin.buffer)
        found = getattr(importlib.import_module(module), name)
        getattr(found, "kernel", found).compile(signature)
        print(flush=True)
    os._exit(0)  # Freeing the compiler's objects would take a second.
