"""Ctrl-C, SIGTERM and SIGHUP in a run, which stops where it can be saved, and always exits."""

import contextlib
import ctypes
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

PATIENCE_SECONDS = 10  # for a step or an evaluation to end, after the first signal
RESPONSE_SECONDS = 5  # for the main thread to give that up, before another saves in its place
LAST_SECONDS = 20  # from a second Ctrl-C to the exit, saved or not


class Abandoned(BaseException):
    """A simulator's step or an evaluation was given up, so that the run can stop."""


class Signals:
    """Notes signals in `received`, for the run to act on between two chunks.

    Python runs a handler only when the main thread comes back to the interpreter, which a hung
    simulator may never do. So a thread listens as well.
    """

    def __init__(self) -> None:
        self.received: list[int] = []
        self._lock = threading.Lock()  # Whoever holds it keeps the main thread in `abandonable`.
        self._waiting = self._urgent = self._raised = False
        self._over = threading.Event()

    @contextlib.contextmanager
    def abandonable(self) -> Iterator[None]:
        """A block that may take any time, and during which the run's state is whole."""
        try:
            self._waiting, self._raised = True, self._urgent
            if self._urgent:
                raise Abandoned
            yield
        finally:
            self._raised = True
            with self._lock:
                self._waiting = False

    @contextlib.contextmanager
    def deferred(self, rescue: Callable[[], None]) -> Iterator[None]:
        """Acts on a signal after the block. `rescue` saves the run if the main thread hangs."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        numbers: list[int] = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        listener = threading.Thread(
            target=self._listen, args=(reader, numbers, rescue), daemon=True
        )
        listener.start()
        wakeup = signal.set_wakeup_fd(writer)
        handlers = {number: signal.signal(number, self._handle) for number in numbers}
        arm_second_ctrl_c()
        os.register_at_fork(after_in_child=lambda: self._leave_in_child(numbers))
        try:
            yield
        finally:
            self._over.set()
            signal.set_wakeup_fd(wakeup)
            os.write(writer, b"\0")
            listener.join()
            os.close(reader)
            os.close(writer)
            for number, handler in handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self.received:
            first = self.received[0]
            raise KeyboardInterrupt if first == signal.SIGINT else SystemExit(128 + first)

    def _handle(self, number: int, frame: Any) -> None:
        self.received.append(number)
        if self._urgent and self._waiting and not self._raised:
            self._raised = True
            raise Abandoned

    def _listen(self, pipe: int, numbers: list[int], rescue: Callable[[], None]) -> None:
        """Reads the number of each signal as it arrives, until a zero."""
        heard: list[int] = []
        while number := os.read(pipe, 1)[0]:
            if number not in numbers:
                continue
            heard.append(number)
            self.received.append(number)
            if number == signal.SIGINT:
                arm_second_ctrl_c()
            if len(heard) == 1:
                self._after(PATIENCE_SECONDS, lambda: self._insist(rescue))
            elif number == signal.SIGINT:
                self._after(0, lambda: self._insist(rescue))
                self._after(LAST_SECONDS, self._exit)

    def _insist(self, rescue: Callable[[], None]) -> None:
        self._urgent = True
        with self._lock:
            if self._waiting:  # Makes the main thread run its handler.
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        if self._over.wait(RESPONSE_SECONDS):
            return
        with self._lock:
            if self._waiting:
                try:
                    rescue()
                finally:
                    self._exit()

    def _after(self, seconds: float, action: Callable[[], None]) -> None:
        def wait_and_act() -> None:
            if not self._over.wait(seconds):
                action()

        threading.Thread(target=wait_and_act, daemon=True).start()

    def _exit(self) -> None:
        os._exit(128 + self.received[0])

    def _leave_in_child(self, numbers: list[int]) -> None:
        """A process that a simulator has forked takes signals as usual, and tells us of none."""
        if not self._over.is_set():
            signal.set_wakeup_fd(-1)
            for number in numbers:
                signal.signal(number, signal.SIG_DFL)


def arm_second_ctrl_c() -> None:
    """Lets Python handle the next Ctrl-C, and the system end the process at the one after it.

    That is the only way out of native code that holds the interpreter's lock. Calling this again
    puts it off by one. It needs Linux.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "sysv_signal") and callable(signal.getsignal(signal.SIGINT)):
        libc.sysv_signal(signal.SIGINT, _interpreter_handler())


@functools.cache
def _interpreter_handler() -> ctypes.c_void_p:
    """The C function through which Python takes signals, read while it is still installed."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)
    return ctypes.c_void_p(prototype(("PyOS_getsig", ctypes.pythonapi))(signal.SIGINT))
