"""The guest's live physical memory as a file."""

import atexit
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Self

from underwatch.errors import UnderwatchError
from underwatch.extras import require
from underwatch.guest import Guest
from underwatch.interop import fuse_server
from underwatch.interop.fuse_server import FILE_NAME, READY, REPLY, REQUEST
from underwatch.paths import AnyPath
from underwatch.units import PAGE_SIZE

_CHECK_INTERVAL = 1.0  # Seconds between looks at whether the machine is still there.
_PATIENCE = 10.0


def mount(guest: Guest, folder: AnyPath, *, zero_holes: bool = False) -> "Mount":
    """Mounts `folder`, whose file `memory` has each byte of RAM at its physical address.

    Reading what is not RAM fails with EIO, or gives zeros with `zero_holes`.
    """
    require("mfusepy", extra="fuse")
    return Mount(guest, Path(folder).absolute(), zero_holes)


class Mount:
    """Served by a thread until `close`, the end of a `with` block, or the end of the process."""

    def __init__(self, guest: Guest, folder: Path, zero_holes: bool) -> None:
        self.path = folder / FILE_NAME
        self.size = guest.memory_map()[-1].stop
        self.pages_read = 0
        self.error: UnderwatchError | None = None  # Why the last read failed, if not for a hole.
        self._guest, self._zero_holes = guest, zero_holes
        with ExitStack() as resources:
            if _prepare(folder):
                resources.callback(_remove, folder)
            complaints = resources.enter_context(tempfile.TemporaryFile())
            self._server = subprocess.Popen(
                [sys.executable, "-P", fuse_server.__file__, folder, str(self.size)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=complaints,
                start_new_session=True,  # Ctrl-C is for us to act on.
            )
            assert self._server.stdin
            assert self._server.stdout
            self._replies, self._requests = self._server.stdin, self._server.stdout
            resources.callback(self._stop_server)
            if self._requests.read(len(READY)) != READY:
                raise UnderwatchError(
                    f"cannot mount {folder} ({_last_line(complaints)}):"
                    " install fuse3, and check that you may use /dev/fuse"
                )
            threading.Thread(target=self._serve, name="underwatch-mount", daemon=True).start()
            atexit.register(self.close)
            resources.callback(atexit.unregister, self.close)
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def wait(self) -> None:
        """Returns once someone has unmounted the folder. Raises if the machine goes away."""
        while True:
            with suppress(subprocess.TimeoutExpired):
                if (status := self._server.wait(_CHECK_INTERVAL)) < 0:
                    raise UnderwatchError(f"signal {-status} ended the FUSE server: mount again")
                return
            self._guest.order("poll")

    def _stop_server(self) -> None:
        with suppress(OSError):
            self._replies.close()
        try:
            self._server.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            self._server.kill()
        # fusermount leaves the mount if it looks before the kernel has seen the server die.
        if self._server.wait() < 0:
            with suppress(OSError):
                subprocess.run(["fusermount3", "-uqz", self.path.parent], check=False)

    def _serve(self) -> None:
        # Either error means that the server has gone, or has been told to.
        with self._requests, suppress(BrokenPipeError, ValueError):
            while request := self._requests.read(REQUEST.size):
                data = self._read(*REQUEST.unpack(request))
                self._replies.write(REPLY.pack(len(data)) + data)
                self._replies.flush()

    def _read(self, address: int, size: int) -> bytes:
        """As much as there is before the first hole."""
        self.pages_read += (address + size - 1) // PAGE_SIZE - address // PAGE_SIZE + 1
        data = bytearray()
        try:
            for part in self._guest.physical.parts(address, size):
                if part.content == "data":
                    data += part.data
                elif part.content == "zeros" or self._zero_holes:
                    data += bytes(part.size)
                else:
                    break
        except UnderwatchError as error:
            self.error = error
            return b""
        return bytes(data)


def _prepare(folder: Path) -> bool:
    """Returns whether it had to make the folder."""
    if not os.path.lexists(folder):
        folder.mkdir(parents=True)
        return True
    if not folder.is_dir() or any(folder.iterdir()):
        raise UnderwatchError(f"{folder} is no empty folder: give one, or a new name")
    return False


def _remove(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _last_line(file: IO[bytes]) -> str:
    file.seek(0)
    lines = file.read().decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else "FUSE gave no reason"
