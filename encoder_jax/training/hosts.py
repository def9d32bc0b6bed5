"""Joins the processes of a pod, or of any machines that can reach each other."""

import os
import signal
import sys
import threading

import jax

from encoder_jax.errors import UserError
from encoder_jax.runtime import on_tpu_host

_HEARTBEAT_SECONDS = 100


def join(coordinator: str | None, count: int | None, index: int | None, timeout: int) -> None:
    """Call this before anything touches a device. It does nothing on a lone CPU or GPU host."""
    given = [value is not None for value in (coordinator, count, index)]
    if not any(given) and not on_tpu_host():
        return
    if any(given):
        if coordinator is None or count is None or index is None:
            raise UserError("--coordinator, --hosts and --host-index go together.")
        if not 0 <= index < count:
            raise UserError(f"--host-index is {index}, but must be from 0 to {count - 1}.")
        if not coordinator.rpartition(":")[2].isdigit() or ":" not in coordinator:
            raise UserError(f"--coordinator is {coordinator!r}, but must be host 0's ADDRESS:PORT.")
        advice = (
            f"Expected {count} hosts at {coordinator}. Run the same command on each, with "
            f"--host-index from 0 to {count - 1}, and check that they can reach that address and "
            "port."
        )
    else:
        advice = (
            "Run the same command on every worker of the slice: `encoder-jax launch` does, as does "
            "`gcloud compute tpus tpu-vm ssh --worker=all`. The workers must reach each other on "
            f"port {os.environ.get('JAX_COORDINATOR_PORT', 8482)}."
        )

    def give_up() -> None:
        print(
            f"Error: Not all hosts arrived within {timeout} s. {advice}",
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)

    # On its own timeout JAX aborts the process, with a stack dump for an explanation.
    watchdog = threading.Timer(timeout, give_up)
    watchdog.start()
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            initialization_timeout=timeout + 30,
            heartbeat_timeout_seconds=min(timeout, _HEARTBEAT_SECONDS),
        )
    finally:
        watchdog.cancel()
    _reserve_stdout()
    # JAX's handler would swallow the signal. The training loop installs its own.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _reserve_stdout() -> None:
    """Native collectives announce their connections on standard output, which is for results."""
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
