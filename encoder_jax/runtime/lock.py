"""Keeps two runs out of one folder."""

import contextlib
import itertools
import threading
import time
import uuid
from collections.abc import Iterator

import filelock

from encoder_jax import paths
from encoder_jax.errors import UserError
from encoder_jax.runtime.process import log

LEASE_SECONDS = 40.0
_RETRY_SECONDS = 0.2
_ABSENT = "0"  # The generation of an object that does not exist.
_lost_leases: set[paths.Path] = set()


class _InUse(UserError):
    def __init__(self, path: paths.Path):
        super().__init__(
            f"{path.parent} is in use by another run. Stop that one, or choose another folder."
        )


@contextlib.contextmanager
def exclusive(folder: paths.Path, wait: bool = False) -> Iterator[None]:
    """Locks a folder. The lock of a run that was killed frees itself.

    If another run holds it, this raises an error, or with `wait` takes it after that run.
    """
    paths.make_folder(folder)
    lock = _lease if paths.is_remote(folder) else _file_lock
    with contextlib.ExitStack() as stack:
        for attempt in itertools.count():
            try:
                stack.enter_context(lock(folder / ".lock"))
                break
            except _InUse:
                if not wait:
                    raise
                if not attempt:
                    log.info("Waiting for another run to finish writing %s.", folder)
                time.sleep(_RETRY_SECONDS)
        yield


@contextlib.contextmanager
def turn_to_write(file: paths.Path) -> Iterator[bool]:
    """Locks the folder if `file` is missing, and says whether it still is.

    Runs that share a cache often start together. One does the work, and the others use its result.
    """
    with contextlib.nullcontext() if file.exists() else exclusive(file.parent, wait=True):
        yield not file.exists()


@contextlib.contextmanager
def _file_lock(path: paths.Path) -> Iterator[None]:
    lock = filelock.FileLock(str(path))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise _InUse(path) from None
    except OSError as error:
        raise UserError(f"Cannot write in {path.parent}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def check() -> None:
    """Raises if another run has taken over a lease of this one. Call this before writing."""
    for path in _lost_leases:
        raise UserError(f"Another run has taken over {path.parent}, so this one stops.")


@contextlib.contextmanager
def _lease(path: paths.Path) -> Iterator[None]:
    """A lock in a bucket. Its holder keeps rewriting an object, so an unchanging one is free."""
    owner = uuid.uuid4().hex.encode()
    generation = _replace(path, _wait_for_expiry(path), owner)
    if not generation:
        raise _InUse(path)
    released = threading.Event()

    def renew() -> None:
        nonlocal generation
        while generation and not released.wait(LEASE_SECONDS / 8):
            with contextlib.suppress(Exception):  # The next renewal tries again.
                generation = _replace(path, generation, owner)
        if not generation:
            _lost_leases.add(path)

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        _lost_leases.discard(path)
        if generation:
            path.unlink(missing_ok=True)


def _wait_for_expiry(path: paths.Path) -> str:
    """Returns the generation of a lease that is free. Raises if its holder renews it."""
    generation = _generation(path)
    if generation != _ABSENT:
        message = "Waiting up to %.0f s to see whether another run still holds %s."
        log.info(message, LEASE_SECONDS, path.parent)
    deadline = time.monotonic() + LEASE_SECONDS
    while generation != _ABSENT and time.monotonic() < deadline:
        time.sleep(LEASE_SECONDS / 20)
        current = _generation(path)
        if current not in (generation, _ABSENT):
            raise _InUse(path)
        generation = current
    return generation


def _generation(path: paths.Path) -> str:
    """The object's generation: a number that Cloud Storage changes at each write."""
    try:
        return paths.filesystem(path).info(str(path))["generation"]
    except FileNotFoundError:
        return _ABSENT


def _replace(path: paths.Path, generation: str, owner: bytes) -> str | None:
    """Compare-and-swap. Returns the new generation, or None if another run wrote first."""
    filesystem = paths.filesystem(path)
    bucket, name, _ = filesystem.split_path(str(path))
    url = filesystem.base.replace("/storage/v1/", f"/upload/storage/v1/b/{bucket}/o")
    query = {"uploadType": "media", "name": name, "ifGenerationMatch": generation}
    headers = {"Content-Type": "text/plain"}
    try:
        written = filesystem.call("POST", url, data=owner, headers=headers, json_out=True, **query)
        return written["generation"]
    except FileExistsError:
        # A retry also ends here, if our write succeeded but its reply was lost.
        current = _generation(path)
        return current if current != _ABSENT and paths.read_remote(path) == owner else None
