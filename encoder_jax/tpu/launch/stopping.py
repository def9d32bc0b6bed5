"""Turns the signals that would end the launcher into an exception, so that it can clean up."""

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

from encoder_jax.errors import RunError
from encoder_jax.runtime import log


class Stopped(RunError):
    def __init__(self, message: str, number: int):
        super().__init__(message)
        self.status = 128 + number


class Signals:
    """While entered, Ctrl-C, SIGTERM and a closed terminal raise `Stopped`."""

    def __init__(self) -> None:
        self.holding = False  # While set, a signal is only noted.
        self._noted = 0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> "Signals":
        if threading.current_thread() is not threading.main_thread():
            return self
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                self._before[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Puts off a signal until the block has ended."""
        self.holding = True
        yield
        self.holding = False
        if self._noted:
            self._receive(self._noted, None)

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        """Lets a new signal cut the block short, and holds those that come after it."""
        self.holding = False
        try:
            yield
        finally:
            self.holding = True

    def _receive(self, number: int, _: object) -> None:
        if self.holding:
            self._noted = number
            return
        # What handles this exception must not be cut short by the next one.
        self.holding, self._noted = True, 0
        raise Stopped("Stopped. The same command resumes the run.", number)


def say(message: str, level: int = logging.INFO) -> None:
    """Ctrl-C also ends a `tee`, and a hang-up the terminal. Neither may stop the clean-up."""
    try:
        log.log(level, "%s", message)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
