"""Pages by running the user's command."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from underwatch.errors import UnderwatchError
from underwatch.paging.receiver import DeliveryError, Page, encode

_STDERR = 2  # Standard output is the guest's command's, or the events'.


class Command:
    name = "--on-alert"
    tries = 3  # Few, since a command that failed may have done half its work.
    patience = 30.0

    def __init__(self, command: str | Sequence[str]) -> None:
        if not "".join(command).strip():
            raise UnderwatchError("--on-alert is empty: give a shell command")
        self._argv = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)

    def deliver(self, page: Page, seconds: float) -> None:
        # In a session of its own, Ctrl-C spares it, and a timeout ends all that it started.
        with subprocess.Popen(
            self._argv, stdin=subprocess.PIPE, stdout=_STDERR, start_new_session=True
        ) as process:
            try:
                process.communicate(encode(page) + b"\n", seconds)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise DeliveryError(f"it was killed after {seconds:.0f} s") from None
        if status := process.returncode:
            raise DeliveryError(f"status {status}" if status > 0 else f"signal {-status}")
