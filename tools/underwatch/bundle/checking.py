"""Checks a bundle against its list of hashes, and against its own logs."""

import hashlib
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from underwatch.bundle import archive
from underwatch.bundle.making import FORMAT
from underwatch.bundle.runs import read_runs, safe_name
from underwatch.errors import UnderwatchError
from underwatch.log.heads import HeadSource
from underwatch.log.run_notes import fingerprint
from underwatch.log.segment import Finding
from underwatch.log.verification import Verdict, Verification, verify_log, worst
from underwatch.paths import AnyPath

_LONGEST_LIST = 256 << 20
_SUM = re.compile(r"([0-9a-f]{64})  (.+)")
_NOT_FROM_LOGS = (archive.SUMS, "README.txt", "report.html")


@dataclass
class CheckedBundle:
    """It is true if the bundle and its logs are intact."""

    path: str
    digest: str | None = None
    files: int = 0
    findings: list[Finding] = field(default_factory=list)
    logs: Verification = field(default_factory=lambda: Verification([]))

    @property
    def verdict(self) -> Verdict:
        return worst([self.logs.verdict, *(finding.kind for finding in self.findings)])

    def __bool__(self) -> bool:
        return self.verdict == "intact"

    def as_json(self) -> dict[str, Any]:
        own = {"verdict": self.verdict, "bundle": self.path, "digest": self.digest}
        findings = [finding._asdict() for finding in self.findings]
        return self.logs.as_json() | own | {"files": self.files, "findings": findings}

    def add(self, kind: Any, member: str, text: str) -> None:
        self.findings.append(Finding(kind, text, member))


def verify_bundle(
    path: AnyPath, head: HeadSource | Iterable[HeadSource] | None = None, digest: str | None = None
) -> CheckedBundle:
    """`digest` is what `make_bundle` returned, and `head` is as for `verify_log`."""
    if not archive.is_bundle(Path(path)):
        raise UnderwatchError(f"{path} is no bundle: name a file that `underwatch bundle` wrote")
    result = CheckedBundle(str(path))
    with TemporaryDirectory(prefix="underwatch-") as temporary:
        (folder := Path(temporary, "logs")).mkdir()
        try:
            hashes, texts = _read(Path(path), folder, result)
        except archive.READ_ERRORS as error:
            result.add("altered", str(path), f"the archive cannot be read to its end: {error}")
            return result
        result.files, result.digest = len(hashes), hashes.get(archive.SUMS)
        if digest is not None and digest.strip().lower() != result.digest:
            result.add("altered", archive.SUMS, "its hash is not the digest that was given")
        _check_sums(result, hashes, texts)
        if logs := sorted(folder.iterdir()):
            result.logs = _verify_logs(logs, head, f"{temporary}/")
            _check_against_logs(result, hashes, logs, Path(temporary))
        else:
            result.add("altered", "logs/", "there is no log")
    return result


def _read(path: Path, logs: Path, result: CheckedBundle) -> tuple[dict[str, str], dict[str, str]]:
    hashes, texts = {}, {}
    for name, content in archive.members(path):
        if content is None or name in hashes:
            result.add("altered", name, "it is no plain file, or is there twice")
        elif name in (archive.SUMS, "README.txt"):
            data = content.read(_LONGEST_LIST)
            hashes[name], texts[name] = hashlib.sha256(data).hexdigest(), data.decode("latin-1")
        elif name.startswith("logs/"):
            hashes[name] = _keep(content, logs, name.removeprefix("logs/"))
        else:
            hashes[name] = hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[arg-type]
    return hashes, texts


def _keep(content: IO[bytes], folder: Path, name: str) -> str:
    is_safe = re.fullmatch(r"[\w%~.+=,@ -]+", name, re.ASCII) and name.strip(".")
    with (path := folder / (name if is_safe else safe_name(name))).open("xb") as file:
        shutil.copyfileobj(content, file)
    return str(fingerprint(path)["sha256"])


def _check_sums(result: CheckedBundle, hashes: dict[str, str], texts: dict[str, str]) -> None:
    if archive.SUMS not in texts:
        result.add("altered", archive.SUMS, "it is missing, so this may be no bundle at all")
        return
    if not texts.get("README.txt", FORMAT + "\n").startswith(FORMAT + "\n"):
        result.add("incomplete", "README.txt", "it names another format: upgrade to check it all")
    listed = {found[2]: found[1] for found in _SUM.finditer(texts[archive.SUMS])}
    for name in sorted((listed.keys() | hashes.keys() | set(_NOT_FROM_LOGS)) - {archive.SUMS}):
        if name not in hashes:
            result.add("altered", name, "it was removed")
        elif listed.get(name) != hashes[name]:
            result.add("altered", name, "it was changed" if name in listed else "it was added")


def _verify_logs(logs: list[Path], head: Any, place: str) -> Verification:
    """The findings name members, and not our copies of them."""
    checked = verify_log(logs, head)
    for recording in checked.recordings:
        recording.files = [name.removeprefix(place) for name in recording.files]
        recording.findings = [
            each._replace(
                text=each.text.replace(place, ""), path=each.path and each.path.removeprefix(place)
            )
            for each in recording.findings
        ]
    return checked


def _check_against_logs(
    result: CheckedBundle, hashes: dict[str, str], logs: list[Path], folder: Path
) -> None:
    """Whoever changes a member can redo the list. This ties the members to the logs' heads."""
    runs = read_runs(logs, folder, lambda _: None)
    expected = {name: fingerprint(file)["sha256"] for name, file in runs.files.items()}
    expected |= {name: record["sha256"] for name, record in runs.collected.items()}
    known = {finding.path for finding in result.findings}
    for name in sorted((expected.keys() | hashes.keys()) - known - set(_NOT_FROM_LOGS)):
        if name not in hashes:
            result.add("incomplete", name, "the log tells of it, and it is not here")
        elif not name.startswith("logs/") and hashes[name] != expected.get(name):
            result.add("altered", name, "it is not what the log says")
