"""Keeps two runs out of one folder."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

import filelock

from encoder_jax import paths
from encoder_jax.errors import UserError
from encoder_jax.runtime.process import log

LEASE_SECONDS = 40.0


@contextlib.contextmanager
def exclusive(folder: paths.Path) -> Iterator[None]:
    """A run that is killed leaves no lock that a person has to clear."""
    paths.make_folder(folder)
    with (_lease if paths.is_remote(folder) else _file_lock)(folder / ".lock"):
        yield


def _in_use(path: paths.Path) -> UserError:
    return UserError(
        f"{path.parent} is in use by another run. Stop that one, or choose another folder."
    )


@contextlib.contextmanager
def _file_lock(path: paths.Path) -> Iterator[None]:
    lock = filelock.FileLock(str(path))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise _in_use(path) from None
    except OSError as error:
        raise UserError(f"Cannot write in {path.parent}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _lease(path: paths.Path) -> Iterator[None]:
    """A bucket has no locks. The holder keeps changing an object; one that stands still is free."""

    def read() -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return paths.read_remote(path)
        return None

    if (seen := read()) is not None:
        log.info(
            "Waiting up to %.0f s to see whether another run still holds %s.",
            LEASE_SECONDS,
            path.parent,
        )
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline and (now := read()) is not None:
            if now != seen:
                raise _in_use(path)
            time.sleep(LEASE_SECONDS / 20)
    owner, released = uuid.uuid4().hex.encode(), threading.Event()
    path.write_bytes(owner)
    time.sleep(LEASE_SECONDS / 40)  # Of two runs that start together, the later write wins.
    if read() != owner:
        raise _in_use(path)

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 8):
            with contextlib.suppress(Exception):  # The next renewal tries again.
                path.write_bytes(owner + uuid.uuid4().hex.encode())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        path.unlink(missing_ok=True)
