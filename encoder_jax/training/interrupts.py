"""Decides when to save early or stop, so that all hosts do it at the same step."""

import collections
import enum
import signal
import threading
import time
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from encoder_jax.errors import RunError


class Interrupted(RunError):
    """The run was told to stop, and has saved."""

    def __init__(self, step: int, signal_number: int):
        super().__init__(f"Stopped and saved at step {step:,}. The same command resumes the run.")
        self.status = 128 + signal_number


class StopRequest(enum.IntEnum):
    """The largest that any host has wins."""

    GO_ON = 0
    SAVE = 1
    INTERRUPT = signal.SIGINT
    TERMINATE = signal.SIGTERM


class Interrupts:
    """While entered, Ctrl-C and SIGTERM wait for `poll`. A second Ctrl-C does not."""

    def __init__(self, mesh: Mesh, minutes: float):
        self._seconds, self._received = 60 * minutes, StopRequest.GO_ON
        self._everywhere = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        self._largest = jax.jit(
            lambda x: x.max(), out_shardings=NamedSharding(mesh, PartitionSpec())
        )
        self._votes: collections.deque[jax.Array] = collections.deque()
        self._handlers: dict[int, Any] = {}
        self.saved()

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            self._handlers = {
                n: signal.signal(n, self._receive) for n in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def saved(self) -> None:
        self._last_save = time.monotonic()
        self._just_saved = True

    def poll(self) -> StopRequest:
        """Every host calls this after every step."""
        due = self._seconds and time.monotonic() - self._last_save > self._seconds
        request = self._received or (StopRequest.SAVE if due else StopRequest.GO_ON)
        if jax.process_count() == 1:
            return request
        shape = (self._everywhere.num_devices,)
        votes = jax.make_array_from_callback(
            shape, self._everywhere, lambda _: np.array([request], np.int32)
        )
        self._votes.append(self._largest(votes))
        # Reading the vote of the step before never makes the devices wait for the host.
        agreed = (
            StopRequest(int(self._votes.popleft())) if len(self._votes) > 1 else StopRequest.GO_ON
        )
        granted, self._just_saved = self._just_saved and agreed == StopRequest.SAVE, False
        return StopRequest.GO_ON if granted else agreed

    def _receive(self, number: int, _: object) -> None:
        if self._received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = StopRequest(number)
