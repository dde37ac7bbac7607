"""Tells the log what a run was given and what came of it, so that `bundle` needs nothing else."""

import base64
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from underwatch.commands import Argument, Capture, Result, Sink, pack_arguments
from underwatch.emulator import parts
from underwatch.emulator.cache import Progress
from underwatch.emulator.options import Plan
from underwatch.log import Recorder, run_notes
from underwatch.log.event import escaped_text
from underwatch.log.run_notes import STREAMS, Record, fingerprint
from underwatch.version import __version__

MAX_OUTPUT = 16 << 20  # Of all commands together. The hashes cover the rest too.
MAX_HASHED = 4 << 30  # A larger disk would hold up the start.
PIECE = 9000
SECRETS = ("webhook", "on_alert")
INPUT_FILES = ("policy", "disk", "boot_disk", "efi_program", "efi_before")


class RunRecord:
    """Without a log it does nothing."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._recorder: Recorder | None = None
        self._opening: list[Record] = []
        self._numbers = itertools.count(1)
        self._room = MAX_OUTPUT

    def survey(self, progress: Progress) -> None:
        """Comes before the boot, which may write to a disk."""
        plan = self._plan
        if not plan.options.log:
            return
        start: Record = {"record": "start", "version": run_notes.VERSION, "underwatch": __version__}
        start["options"] = _options(plan)
        if plan.has_agent:
            image = parts.kernel(plan.kernel, progress).image
            start["kernel"] = {"release": parts.kernel_release(image), **fingerprint(image)}
        self._opening = [start, *({"record": "input", **each} for each in _inputs(plan))]

    def begin(self, recorder: Recorder) -> None:
        if self._opening:
            self._recorder = recorder
        while self._opening:
            self._write(self._opening.pop(0))

    def end(self, recorder: Recorder, failure: object) -> None:
        """A machine that never came up leaves a record only beside events."""
        if recorder.frames:
            self.begin(recorder)
        self._write({"record": "end", "error": str(failure) if failure else None})
        self._recorder = None

    def command(
        self,
        argv: Sequence[Argument],
        stdout: Sink | None,
        stderr: Sink | None,
        run: Callable[[Sink | None, Sink | None], Result],
    ) -> Result:
        if not self._recorder:
            return run(stdout, stderr)
        number, capture = next(self._numbers), Capture(stdout, stderr)
        words = [escaped_text(word) for word in pack_arguments(argv).split(b"\0")[:-1]]
        self._write({"record": "command", "number": number, "argv": words})
        digests, sizes = {name: hashlib.sha256() for name in STREAMS}, dict.fromkeys(STREAMS, 0)

        def take(stream: str, data: bytes) -> None:
            digests[stream].update(data)
            sizes[stream] += len(data)
            self._write_output(number, stream, data)
            capture.take(stream, data)

        ending: Record = {"record": "status", "number": number, "status": None}
        try:
            ending["status"] = run(partial(take, "stdout"), partial(take, "stderr")).status
        except BaseException as error:
            ending["error"] = str(error) if isinstance(error, Exception) else "interrupted"
            raise
        finally:
            for name in STREAMS:
                ending[name] = {"sha256": digests[name].hexdigest(), "size": sizes[name]}
            self._write(ending)
        return capture.result(ending["status"])

    def collected(self, files: Mapping[str, Path]) -> None:
        """Takes where each file of the guest now is."""
        if not self._recorder:
            return
        folder = Path(self._plan.options.log or "").absolute().parent
        for source, path in files.items():
            record = {"record": "collected", "guest": source, "path": str(path)}
            self._write(record | {"from_log": os.path.relpath(path, folder)} | _identity(path))

    def _write_output(self, number: int, stream: str, data: bytes) -> None:
        data = data[: self._room]
        self._room -= len(data)
        for start in range(0, len(data), PIECE):
            text = base64.b64encode(data[start : start + PIECE]).decode()
            self._write({"record": "output", "number": number, "stream": stream, "data": text})

    def _write(self, record: Record) -> None:
        if recorder := self._recorder:
            for note in run_notes.notes_for(record):
                recorder.note(run_notes.KIND, note)


def _options(plan: Plan) -> Record:
    given = {
        field.name: getattr(plan.options, field.name) for field in dataclasses.fields(plan.options)
    }
    given |= {"copy": plan.copies, "collect": plan.collections, "setting": plan.settings}
    given |= {"package": plan.packages, "pool": plan.pool}
    given |= {"controller": plan.controller, "cpu_model": plan.cpu_model}
    given |= {name: "(withheld)" for name in SECRETS if given[name]}
    if "link_key" in plan.settings:
        given["setting"] = plan.settings | {"link_key": "(withheld)"}
    return {name: _plain(value) for name, value in given.items()}


def _plain(value: object) -> object:
    match value:
        case None | int() | float() | str():
            return value
        case bytes():
            return escaped_text(value)
        case os.PathLike():
            return os.fspath(value)
        case dict():
            return {name: _plain(item) for name, item in value.items()}
        case list() | tuple() | set():
            return list(map(_plain, value))
    return type(value).__name__


def _inputs(plan: Plan) -> Iterator[Record]:
    for option in INPUT_FILES:
        if given := getattr(plan.options, option):
            yield {"option": option, "path": os.fspath(given), **_identity(Path(given).resolve())}
    for file in plan.trusted:
        yield {"option": "trust", "path": os.fspath(file), **_identity(Path(file).resolve())}
    for source, target in plan.copies:
        files = [source.resolve()] if source.is_file() else sorted(source.rglob("*"))
        for path in files:
            if path.is_file() or path.is_symlink():
                place = source if source.is_file() else path
                yield {"option": "copy", "path": str(place), "into": target, **_identity(path)}


def _identity(path: Path) -> Record:
    try:
        if path.is_symlink():
            return {"link": str(path.readlink())}
        if (size := path.stat().st_size) > MAX_HASHED or not path.is_file():
            return {"sha256": None, "size": size}
        return fingerprint(path)
    except OSError as error:
        return {"sha256": None, "error": error.strerror}
