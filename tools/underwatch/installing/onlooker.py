"""What QEMU's monitor can tell of a guest that says nothing itself."""

import json
import re
import socket
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any, TextIO

STAGES = ("firmware", "kernel", "programs")
_UPPER_HALF = 1 << 63
_USER_LEVEL = "3"
_SAMPLES = 10
_PATIENCE = 30  # Seconds.


class Onlooker(AbstractContextManager["Onlooker"]):
    """Each figure is as of the last look, and None before the first."""

    def __init__(self, scratch: Path, screenshot: Path | None) -> None:
        self._path, self._screenshot = scratch / "monitor", screenshot
        self._resources = ExitStack()
        self._stream: TextIO | None = None
        self.bytes_read: int | None = None
        self.bytes_written: int | None = None
        self.reached: str | None = None

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._resources.close()

    @property
    def arguments(self) -> list[str]:
        """For QEMU. The firmware has a driver for this screen."""
        path = str(self._path).replace(",", ",,")
        return ["-device", "VGA,romfile=", "-qmp", f"unix:{path},server=on,wait=off"]

    def look(self) -> None:
        with suppress(OSError):  # The machine has ended, and its owner is about to hear.
            for disk in self._ask("query-blockstats") or []:
                if disk["device"] == "disk0":
                    self.bytes_read = disk["stats"]["rd_bytes"]
                    self.bytes_written = disk["stats"]["wr_bytes"]
            for _ in range(_SAMPLES if self.reached != STAGES[-1] else 0):
                self._sample()
            if self._screenshot:
                self._ask("screendump", filename=str(self._screenshot), format="png")

    def _sample(self) -> None:
        registers = self._ask("human-monitor-command", **{"command-line": "info registers -a"})
        for address, level in re.findall(r"[RE]IP=(\w+) .*CPL=(\d)", registers or ""):
            stage = 2 if level == _USER_LEVEL else int(int(address, 16) >= _UPPER_HALF)
            self.reached = max(self.reached or STAGES[0], STAGES[stage], key=STAGES.index)

    def _ask(self, command: str, **arguments: str) -> Any:
        """None if QEMU will not."""
        if self._stream is None:
            connection = self._resources.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(_PATIENCE)
            connection.connect(str(self._path))
            self._stream = self._resources.enter_context(connection.makefile("rw"))
            self._ask("qmp_capabilities")
        print(json.dumps({"execute": command, "arguments": arguments}), file=self._stream)
        self._stream.flush()
        for reply in map(json.loads, self._stream):
            if "return" in reply or "error" in reply:
                return reply.get("return")
        raise ConnectionResetError
