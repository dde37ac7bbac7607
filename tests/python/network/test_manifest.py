"""`underwatch trust`, against the loader and the kernel of this host."""

import codecs
import hashlib
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.python.log.encoder import underwatch
from underwatch import UnderwatchError
from underwatch.trust import build_manifest, read_manifest
from underwatch.trust.manifest import Destination

SAMPLE = Path(__file__).with_name("samples") / "version-1.toml"
CURL = shutil.which("curl")


def test_the_libraries_are_those_that_the_loader_finds():
    listed = subprocess.run(["ldd", CURL], capture_output=True, text=True, check=True).stdout
    expected = {Path(each).resolve() for each in re.findall(r"(/\S+) \(0x", listed)}
    (program,) = build_manifest([CURL]).programs
    assert {Path(each).resolve() for each in program.libraries} == expected


def test_the_code_is_what_a_running_process_has_mapped():
    manifest, digests = build_manifest(["/bin/cat"]), set()
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"up\n")
        process.stdin.flush()
        process.stdout.readline()
        maps = Path(f"/proc/{process.pid}/maps").read_text()
        for start, end, offset, file in re.findall(r"(\w+)-(\w+) r-xp (\w+) .* (/.*)", maps):
            data = Path(file).read_bytes()[int(offset, 16) :][: int(end, 16) - int(start, 16)]
            pages = (data[at : at + 4096].ljust(4096, b"\0") for at in range(0, len(data), 4096))
            digests |= {hashlib.sha256(page).digest() for page in pages}
        process.send_signal(signal.SIGKILL)
    assert digests == set(manifest.programs[0].code).union(*manifest.libraries.values())


def test_another_root_is_never_left_and_the_file_reads_back(tmp_path):
    root, manifest = tmp_path / "root", build_manifest(["/bin/cat"], destinations=["10.0.0.0/8:53"])
    for name in ("/bin/cat", *manifest.libraries):
        (place := root / name[1:]).parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(f"/{place.name}")
        shutil.copy(name, root / place.name)
    command = (
        "trust",
        "/bin/cat",
        "--root",
        root,
        "--allow",
        "10.0.0.0/8:53",
        "-o",
        tmp_path / "m",
    )
    assert underwatch(*command).returncode == 0
    assert read_manifest(tmp_path / "m") == manifest
    assert "--force" in underwatch(*command).stderr
    (root / "libc.so.6").unlink()
    assert "needs libc.so.6" in underwatch(*command, "--force").stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"#!/bin/sh\n", "trust its interpreter"),
        (b"", "no x86-64 ELF"),
        (Path("/bin/cat").read_bytes()[:5000], "no x86-64 ELF"),
    ],
    ids=["script", "empty", "cut"],
)
def test_what_is_no_program_gets_one_line(tmp_path, content, words):
    (tmp_path / "file").write_bytes(content)
    result = underwatch("trust", tmp_path / "file")
    assert (result.returncode, words in result.stderr, result.stderr.count("\n")) == (1, True, 1)


@pytest.mark.parametrize("text", ["host", "1.2.3", "1.2.3.4/8", "1.2.3.4:0", "1.2.3.4:9-8", "::1"])
def test_a_bad_destination_is_refused(text):
    with pytest.raises(UnderwatchError, match="no destination"):
        Destination.parse(text)


@pytest.mark.parametrize(("mark", "encoding"), [(b"", "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")])
def test_the_frozen_sample_of_version_1_opens_however_it_was_saved(tmp_path, mark, encoding):
    (path := tmp_path / "m").write_bytes(
        mark + SAMPLE.read_text().replace("\n", "\r\n").encode(encoding)
    )
    manifest = read_manifest(path)
    (program,) = manifest.programs
    assert (program.name, program.entry, program.runs) == ("tool", 0x1040, [range(2), range(3, 4)])
    assert [each[2:] for each in program.destinations] == [(443, 443), (1, 65535)]
    assert manifest.libraries == {"/lib/libone.so": [b"\5" * 32]}
    assert manifest.spell() == SAMPLE.read_text()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("version = 1", "version = 2", ":1: this release reads version 1"),
        ("destinations", "destination", ":5: there is no key `destination`"),
        ("10.0.2.2:443", "example.org", ":5: `example.org` is no destination"),
        ('"0 01', '"0 0', "no SHA-256"),
        ('name = "/lib/libone.so"', 'name = "other"', r"no \[\[library\]\] is named"),
    ],
)
def test_a_mistake_in_a_manifest_is_named_with_its_line(tmp_path, old, new, words):
    (path := tmp_path / "m").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(UnderwatchError, match=words):
        read_manifest(path)
