"""The files of one recording, as they are written: chained, rotated, and continued."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import closing, suppress
from math import inf
from pathlib import Path
from typing import Any

from underwatch.errors import UnderwatchError
from underwatch.log import chain, notes
from underwatch.log.chain import Chain, Head
from underwatch.log.logfile import SAMPLE_SIZE, LogFile
from underwatch.log.notes import Note
from underwatch.log.rotation import Rotation, check_way_is_clear, full_segments, prune, segment_path
from underwatch.log.segment import read_segment
from underwatch.version import __version__

_SEAL_INTERVAL = 1.0  # seconds
_SEAL_PATIENCE = 1.0  # how much longer a seal waits for the end of a frame
_STATE_INTERVAL = 1 << 20  # bytes: how far back a restart has to look
_ROTATION_PAUSE = 60.0  # seconds after one that failed
_NOT_STATE = ("recorder", "previous")


def clock_note() -> bytes:
    return Note(notes.CLOCK, time.time_ns() // 1000).encode()


class SealedLog:
    """`on_note` gets the notes that it adds. `on_seal` gets each seal's cause, once `head` is it.

    `state` is repeated in the log, where the next recorder finds it.
    """

    def __init__(
        self,
        file: LogFile,
        rotation: Rotation | None,
        on_note: Callable[[bytes], object],
        on_seal: Callable[[str], object],
        warn: Callable[[str], object],
    ) -> None:
        self._file, self._rotation = file, rotation
        self._on_note, self._on_seal, self._warn = on_note, on_seal, warn
        self._chain = Chain()
        self._opening: dict[str, Any] | None = {}  # what the first note will add to the state
        self._unsealed_since = self._rotation_failed = -inf
        self._since_state = 0
        self._is_broken = False
        self.state: dict[str, Any] = {
            "chain": chain.VERSION,
            "recording": secrets.token_hex(16),
            "segment": 1,
            "kept": 1,
            "began": int(time.time()),
        }

    @property
    def head(self) -> Head | None:
        last = self._chain.last
        return Head(self.state["recording"], last.number, last.hash) if last.number else None

    @property
    def room(self) -> float:
        """How many more bytes the file takes before it is due for rotation."""
        rotation = self._rotation
        if not rotation or time.monotonic() - self._rotation_failed < _ROTATION_PAUSE:
            return inf
        if self._file.size and time.time() - self.state["began"] >= rotation.age:
            return 0
        return max(0, rotation.size - self._file.size)

    def resume(self) -> bytes:
        """Finds where the recording stands, and returns its last bytes. It writes nothing."""
        file = self._file
        if found := file.last_note(notes.START + notes.STATE, chain.parse_state):
            self._adopt(found[0])
        seal = file.last_note(notes.SEAL, chain.parse_seal)
        # From the hash that the seal states, so that a change before it stays visible.
        last, offset = seal or (chain.seal_before(file.read(0, chain.LONGEST_NOTE)), 0)
        self._chain = Chain(last)
        for block in file.blocks(offset):
            self._chain.add(block)
        tail = self._earlier_bytes() + file.tail()
        if self._rotation:
            self._prepare_rotation()
        return tail

    def seal_what_was_left(self) -> None:
        """A recorder that did not close the log leaves a mark, even if all was sealed."""
        if self._file.size and (self._chain.unsealed or self._chain.last.cause != chain.CLOSE):
            self._seal(chain.LATE)
            self.start()

    def start(self) -> None:
        """Not before there is something to record: a run that fails early leaves no log."""
        if (opening := self._opening) is not None:
            self._opening = None
            if not self._file.size:
                self.state["began"] = int(time.time())
            self._add(_start_note(self.state | opening))

    def write(self, data: bytes) -> None:
        if not data:
            return
        self.start()
        if not self._chain.unsealed:
            self._unsealed_since = time.monotonic()
        self._put(data)
        self._chain.add(data)
        self._since_state += len(data)

    def remember(self, facts: dict[str, Any]) -> None:
        if not facts.items() <= self.state.items():
            self.start()
            self.state |= facts
            self._repeat_state()

    def tend(self, *, between_frames: bool) -> None:
        """Seals what has waited long enough."""
        if not self._chain.unsealed or self._is_broken:
            return
        wait = _SEAL_INTERVAL + (0 if between_frames else _SEAL_PATIENCE)
        if time.monotonic() - self._unsealed_since >= wait:
            if self._since_state >= _STATE_INTERVAL:
                self._repeat_state()
            self._seal(chain.TIME)

    def sync(self) -> None:
        self._file.sync()

    def rotate(self) -> None:
        """If that fails, recording goes on in the same file."""
        assert self._rotation
        self.start()
        self._seal(chain.ROTATE)
        self._file.sync()
        full, state = self.state["segment"], self.state.copy()
        state |= {"segment": full + 1, "began": int(time.time())}
        if self._rotation.keep:
            state["kept"] = max(state["kept"], full + 1 - self._rotation.keep)
        opening = _start_note(state | {"previous": str(self.head)})
        path = self._file.path
        try:
            self._file.rotate(segment_path(path, full), opening)
        except OSError as error:
            self._rotation_failed = time.monotonic()
            self._warn(f"cannot rotate {path} ({error.strerror}): it grows until that is mended")
            return
        self.state, self._since_state, self._unsealed_since = state, 0, time.monotonic()
        self._chain.add(opening)
        self._on_note(opening)
        if self._rotation.keep:
            try:
                prune(path, state["recording"], state["kept"])
            except (OSError, UnderwatchError) as error:
                self._warn(f"cannot delete an old part of {path} ({error}): delete it yourself")

    def close(self) -> None:
        with closing(self._file):
            if self._opening is None and not self._is_broken:
                self._seal(chain.CLOSE)

    def _adopt(self, state: dict[str, Any]) -> None:
        if chain.is_newer(state):
            raise UnderwatchError(
                f"{self._file.path} has the chain of a newer release: upgrade, "
                "or choose another file"
            )
        self.state = {name: value for name, value in state.items() if name not in _NOT_STATE}

    def _earlier_bytes(self) -> bytes:
        """A young segment may hold no frame that names the boot."""
        if self.state["segment"] > 1 and self._file.size < SAMPLE_SIZE:
            path = segment_path(self._file.path, self.state["segment"] - 1)
            with suppress(OSError), path.open("rb") as file:  # It may have been archived.
                file.seek(max(0, path.stat().st_size - SAMPLE_SIZE))
                return file.read()
        return b""

    def _prepare_rotation(self) -> None:
        path = self._file.path
        if not (self._file.is_regular and os.access(path.parent, os.W_OK | os.R_OK)):
            raise UnderwatchError(f"cannot rotate {path}: give --log a file in a writable folder")
        if not self._file.size and (segments := full_segments(path)):
            self._go_on_after(segments[-1][1])
        check_way_is_clear(path, self.state["segment"])

    def _go_on_after(self, newest: Path) -> None:
        """The lost file's number stays unused, or deleting it would leave no trace."""
        segment = read_segment(newest)
        if segment.last_state:
            self._adopt(segment.last_state)
            self.state["segment"] += 2
            self._chain = Chain(segment.last)
            self._opening = {"previous": str(self.head)}
            self._warn(f"the file after {newest} is gone: `underwatch verify` will show the gap")

    def _repeat_state(self) -> None:
        self._add(Note(notes.STATE, self.state).encode())
        self._since_state = 0

    def _seal(self, cause: str) -> None:
        seal = self._chain.seal(cause)
        self._put(note := seal.encode())
        self._chain = Chain(seal)
        self._on_note(note)
        self._on_seal(cause)

    def _add(self, note: bytes) -> None:
        self.write(note)
        self._on_note(note)

    def _put(self, data: bytes) -> None:
        """After a failure we do not know what the file holds. The next recorder will look."""
        was_broken, self._is_broken = self._is_broken, True
        if was_broken:
            raise UnderwatchError(f"a write to {self._file.path} has failed: start to record again")
        self._file.write(data)
        self._is_broken = False


def _start_note(state: dict[str, Any]) -> bytes:
    start = Note(notes.START, {"recorder": f"underwatch {__version__}", **state})
    return start.encode() + clock_note()
