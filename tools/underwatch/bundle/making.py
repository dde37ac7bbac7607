"""Puts a bundle together."""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from underwatch.bundle import archive
from underwatch.bundle.runs import Runs, read_runs, safe_name, unused
from underwatch.errors import UnderwatchError
from underwatch.log.event import Notice, NoticeHandler, warn
from underwatch.log.reading import LogPaths, log_files
from underwatch.log.run_notes import Record, fingerprint
from underwatch.log.verification import verify_log
from underwatch.outputs import new_file
from underwatch.paths import AnyPath
from underwatch.report import write_report

FORMAT = "underwatch bundle 1"
READ_ME = f"""{FORMAT}

report.html   What happened on the machine. Start here; it works offline.
run.json      The run's options, kernel, input files, commands and statuses, if it was emulated.
output/       What each command printed.
collected/    Files from the guest. They may be hostile.
logs/         The events, for `underwatch events`, `query` and `export`.

To check this archive: `underwatch verify ARCHIVE`, or unpack it and run `sha256sum -c SHA256SUMS`.
"""


def make_bundle(
    paths: LogPaths, target: AnyPath, *, force: bool = False, on_notice: NoticeHandler | None = None
) -> str:
    """Returns its digest, by which the receiver can tell that it is this very bundle."""
    logs, notify = log_files(paths), on_notice or warn
    for log in logs:
        if not log.is_file():
            raise UnderwatchError(f"{log} can be read only once: save it as a file first")
    with (
        new_file(target, force=force, inputs=logs) as path,
        TemporaryDirectory(prefix="underwatch-") as temporary,
    ):
        folder = Path(temporary)
        members = {"README.txt": folder / "read-me", "report.html": folder / "report"}
        members["README.txt"].write_text(READ_ME)
        copies = _copy_logs(logs, folder / "logs")

        def tell(notice: Notice) -> None:
            text = notice.text
            for copy, log in copies.items():
                text = text.replace(str(copy), str(log))
            notify(Notice(notice.kind, text))

        try:
            write_report(list(copies), members["report.html"], on_notice=tell)
        except UnderwatchError as error:
            raise UnderwatchError(str(error).replace(f"{folder}/logs/", "")) from None
        if (checked := verify_log(copies)).verdict != "intact":
            tell(Notice("damage", f"the log is {checked.verdict}: `underwatch verify` says how"))
        runs = read_runs(sorted(copies), folder, tell)
        members |= runs.files | {f"logs/{copy.name}": copy for copy in copies}
        members |= _copy_collected(runs, copies, folder, notify)
        sums = "".join(f"{fingerprint(file)['sha256']}  {name}\n" for name, file in members.items())
        (folder / "sums").write_text(sums)
        archive.pack({archive.SUMS: folder / "sums", **members}, path, Path(target).name)
    return hashlib.sha256(sums.encode()).hexdigest()


def _copy_logs(logs: list[Path], folder: Path) -> dict[Path, Path]:
    """So that all parts tell of the same bytes, even if a log is still growing."""
    folder.mkdir()
    taken: set[str] = set()
    copies = {folder / unused(safe_name(log.name), taken): log for log in dict.fromkeys(logs)}
    for copy, log in copies.items():
        shutil.copyfile(log, copy)
    return copies


def _copy_collected(
    runs: Runs, logs: dict[Path, Path], folder: Path, on_notice: NoticeHandler
) -> dict[str, Path]:
    """A log cannot make us take a file whose hash it does not know."""
    found = {}
    for number, (member, record) in enumerate(runs.collected.items()):
        for place in _places(record, logs[record["log"]]):
            copy = shutil.copyfile(place, folder / f"collected-{number}")
            if fingerprint(copy)["sha256"] == record["sha256"]:
                found[member] = copy
                break
        else:
            problem = f"{record.get('path')} has changed or gone since the run, and is left out"
            on_notice(Notice("damage", problem))
    return found


def _places(record: Record, log: Path) -> Iterator[Path]:
    for place in (log.parent / str(record.get("from_log")), Path(str(record.get("path")))):
        if place.is_file() and place.stat().st_size == record.get("size"):
            yield place
