"""Turn a signal or a time limit into a stop at the next checkpoint.

A watchdog ends a command that is deep in compiled code, where Python cannot heed the signal.
"""

import atexit
import contextlib
import math
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP", "SIGBREAK")
SIGNALS = tuple(getattr(signal, name) for name in _NAMES if hasattr(signal, name))
"""SIGHUP comes when a terminal is closed, and SIGBREAK from Ctrl-Break on Windows."""
checkpointing = threading.Event()
"""Set while signals are held back for the sake of a checkpoint."""


class Abandoned(Exception):
    """Work that can be redone was given up, because the run must stop."""


class Signalled(KeyboardInterrupt):
    """Raised for a signal that ends the program, with the exit status that a shell expects of it."""

    def __init__(self, number: int) -> None:
        self.exit_status = 130 if number == signal.SIGINT else 143


@contextlib.contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Give these signals to `handler` while inside. Only the main thread can, so on another nothing changes."""
    main = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, handler) for number in numbers if main and signal.getsignal(number) is not None
    }
    try:
        yield
    finally:
        for number, restored in previous.items():
            signal.signal(number, restored)


def raising_on_signals() -> contextlib.AbstractContextManager[None]:
    """Return a context in which each of `SIGNALS` raises `Signalled`, and so unwinds the program as Ctrl-C does."""

    def unwind(number: int, frame: Any) -> None:
        raise Signalled(number)

    nohup = [number for number in SIGNALS if number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN]
    return _handling([number for number in SIGNALS if number not in nohup], unwind)


def interruptibly(work: Callable[[], Any]) -> Any:
    """Return the result of work that cannot heed a signal, such as compiling. A signal leaves its thread behind."""
    results = []
    errors: list[BaseException] = []
    done = threading.Event()

    def attempt() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        finally:
            done.set()

    threading.Thread(target=attempt, daemon=True).start()
    try:
        while not done.wait(0.1):
            pass
    except Signalled as stop:
        # An orderly exit would unload the compiler under that thread.
        atexit.register(lambda status: done.is_set() or os._exit(status), stop.exit_status)
        raise
    if errors:
        raise errors[0]
    return results[0]


class Stop:
    """Holds signals back while the draws are unsafe. `deliver` then passes one on to the handler it was meant for."""

    def __init__(self, max_time: float | None = None) -> None:
        self.signal: int | None = None
        self.sampling = False
        """A time limit waits for the first sweeps and never abandons a check, so every resumption gets somewhere."""
        self._deadline = time.monotonic() + (max_time or math.inf)

    @property
    def requested(self) -> bool:
        return self.signal is not None or (self.sampling and time.monotonic() >= self._deadline)

    @property
    def reason(self) -> str:
        return "at --max-time" if self.signal is None else f"by {signal.Signals(self.signal).name}"

    def poll(self) -> None:
        """Raise `Abandoned` if a signal has come. Long work that can be redone calls this now and then."""
        if self.signal is not None:
            raise Abandoned

    def _note(self, number: int, frame: Any) -> None:
        self.signal = self.signal or number

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        """Hold signals back while inside, and only note the first one."""
        with _handling([number for number in SIGNALS if signal.getsignal(number) != signal.SIG_IGN], self._note):
            checkpointing.set()
            try:
                yield
            finally:
                checkpointing.clear()

    def deliver(self, keep_going: bool = False) -> None:
        """Raise the signal that was held back, if any.

        With `keep_going`, a plain Ctrl-C raises nothing, so that the caller can return the draws so far.
        """
        if self.signal is None or keep_going and signal.getsignal(self.signal) is signal.default_int_handler:
            return
        signal.raise_signal(self.signal)


GRACE_SECONDS = 3.0
"""How long a command gets to unwind by itself. One that is making a checkpoint gets as long as it needs."""
_ECHO_SECONDS = 1.0
"""A signal often arrives twice, from a scheduler and from a script. One that comes later than this is a second."""
_CLOSE_EVENTS = (2, 5, 6)
"""Windows is closing the console, logging off or shutting down."""


def _watch(reader: socket.socket, writer: socket.socket) -> None:
    """Wait for a signal's number on `reader`, and end the process if it outlasts its grace.

    A checkpoint extends the grace, unless a second signal comes. `writer` is held here so that it stays open.
    """
    while (number := reader.recv(1)[0]) not in SIGNALS:
        pass
    reader.setblocking(False)
    first = time.monotonic()
    deadline = first + GRACE_SECONDS
    while (now := time.monotonic()) < deadline:
        try:
            second = reader.recv(1)[0] in SIGNALS and now > first + _ECHO_SECONDS
        except BlockingIOError:
            second = False
            time.sleep(0.05)
        if checkpointing.is_set():
            deadline = now if second else now + GRACE_SECONDS
    os._exit(Signalled(number).exit_status)


def _console_closing(event: int) -> bool:
    """Ask for a checkpoint if Windows is closing the console, and return whether it is.

    Windows ends the process as soon as this returns, and after 5 s in any case.
    """
    if event in _CLOSE_EVENTS:
        signal.raise_signal(signal.SIGTERM)
        time.sleep(5)
    return event in _CLOSE_EVENTS


def start_watchdog() -> None:
    """Start a thread that ends the process soon after a signal. Only a process that is a command may do so."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(reader, writer), daemon=True).start()
    if sys.platform == "win32":
        import atexit
        import ctypes

        handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)(_console_closing)
        ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
        atexit.register(ctypes.windll.kernel32.SetConsoleCtrlHandler, handler, False)
