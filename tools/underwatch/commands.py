"""A command for an emulated guest, and its outcome."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from underwatch.errors import UnderwatchError
from underwatch.text import printable

MAX_TO_GUEST = 1 << 20
MAX_CAPTURE = 256 << 20

Argument = str | bytes | os.PathLike[str]
Sink = Callable[[bytes], object]


@dataclass(frozen=True)
class Result:
    """The outcome of a command. A stream that went to a callback is empty here."""

    status: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        """Standard output, with bytes that are not UTF-8 escaped."""
        return self.stdout.decode(errors="backslashreplace")


class CommandError(UnderwatchError):
    """A command that had to succeed did not."""

    def __init__(self, argv: Sequence[Argument], result: Result) -> None:
        command = printable(shlex.join(map(os.fsdecode, argv)))
        said = printable(result.stderr[-300:].decode(errors="replace").strip())
        super().__init__(f"`{command}` ended with status {result.status}{said and ': '}{said}")
        self.result = result


def pack_arguments(argv: Sequence[Argument]) -> bytes:
    if isinstance(argv, str | bytes) or not argv:
        raise UnderwatchError("a command is a list of arguments: try ['sh', '-c', SCRIPT]")
    packed = b"".join(os.fsencode(argument) + b"\0" for argument in argv)
    if packed.count(0) != len(argv):
        raise UnderwatchError("an argument holds a zero byte, which Linux cannot pass: use a file")
    if len(packed) > MAX_TO_GUEST:
        raise UnderwatchError(f"the command exceeds {MAX_TO_GUEST} bytes: copy a script in instead")
    return packed


class Capture:
    """Keeps each stream of a command that has no callback."""

    def __init__(self, stdout: Sink | None, stderr: Sink | None) -> None:
        self._sinks = {"stdout": stdout, "stderr": stderr}
        self._captured = {"stdout": bytearray(), "stderr": bytearray()}

    def take(self, stream: str, data: bytes) -> None:
        if sink := self._sinks[stream]:
            sink(data)
        elif len(self._captured[stream]) < MAX_CAPTURE:
            self._captured[stream] += data
        else:
            raise UnderwatchError(f"the output exceeds {MAX_CAPTURE} bytes: pass a callback for it")

    def result(self, status: int) -> Result:
        return Result(status, *map(bytes, self._captured.values()))
