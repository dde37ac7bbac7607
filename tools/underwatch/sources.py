"""Pinned third-party sources, fetched from a Debian mirror and verified by hash.

The Makefile runs this module before any Python package is installed, so it uses the standard
library alone: `python3 -m underwatch.sources NAME FOLDER [MEMBER...]`.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from underwatch.errors import UnderwatchError
from underwatch.paths import cache_dir

APT_HELPER = Path("/usr/lib/apt/apt-helper")
_DEB_FILES = "data.tar.xz"


class Source(NamedTuple):
    pool_path: str
    sha256: str


SOURCES = {
    "bochs": Source(
        "b/bochs/bochs_3.0+dfsg.orig.tar.xz",
        "78f6c73d4a6472d5130a87ab9dc306d02c7c71ed8e25b3a8ef642e2a7acd282b",
    ),
    "d3": Source(
        "n/node-d3/node-d3_5.16.0-10_all.deb",
        "01517f8e07c07f1d67db4be91848e4c4ee138c15450ab0c53042c2a4d9c1e163",
    ),
    "edk2": Source(
        "e/edk2/edk2_2025.02.orig.tar.xz",
        "b63b6053d6d89c74d9291f9e96fde1584be99e6fb9c169ba9511505129d6b049",
    ),
    "lwip": Source(
        "l/lwip/lwip_2.2.1+dfsg1.orig.tar.xz",
        "83729c274c499d3348e9fbbe043a3113f3fa8953e7efddc7c21c7fcbb1f2b7b1",
    ),
    "lz4": Source(
        "l/lz4/lz4_1.10.0.orig.tar.gz",
        "537512904744b35e232912055ccf8ec66d768639ff3abe5788d90d792ec5f48b",
    ),
    "mbedtls": Source(
        "m/mbedtls/mbedtls_3.6.6.orig.tar.bz2",
        "8fb65fae8dcae5840f793c0a334860a411f884cc537ea290ce1c52bb64ca007a",
    ),
    "zycore": Source(
        "z/zycore-c/zycore-c_1.5.2.orig.tar.gz",
        "828f2e2e502c4a339c53162b865afd13de80fdfa068a9ba18032e743243027ea",
    ),
    "zydis": Source(
        "z/zydis/zydis_4.1.1.orig.tar.gz",
        "dcc31180a31e7f568d79d55f8181bd961981559a5666bf6fac43a69ad8b406bf",
    ),
}


def mirrors() -> list[str]:
    """`UNDERWATCH_MIRROR`, or else the repositories that apt is set to use."""
    if chosen := os.environ.get("UNDERWATCH_MIRROR"):
        return [chosen]
    found: list[str] = []
    if shutil.which("apt-get"):
        command = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
        found = subprocess.run(command, capture_output=True, text=True).stdout.split()
    if not found:
        raise UnderwatchError("apt names no mirror: set UNDERWATCH_MIRROR to a Debian mirror's URL")
    return sorted(set(found), key=lambda url: (not url.rstrip("/").endswith("/debian"), url))


def _download(url: str, target: Path) -> bool:
    if APT_HELPER.exists():  # It knows apt's proxies, credentials and mirror lists.
        command = [str(APT_HELPER), "download-file", url, str(target)]
        return subprocess.run(command, capture_output=True).returncode == 0
    try:
        with urllib.request.urlopen(url, timeout=60) as reply, target.open("wb") as file:
            shutil.copyfileobj(reply, file)
    except (OSError, ValueError):
        return False
    return True


def _is_intact(path: Path, source: Source) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == source.sha256


def fetch(name: str) -> Path:
    """The verified archive of a source, downloaded into the cache if it is not there."""
    source = SOURCES[name]
    archive = cache_dir() / "sources" / Path(source.pool_path).name
    if _is_intact(archive, source):
        return archive
    archive.parent.mkdir(parents=True, exist_ok=True)
    for mirror in mirrors():
        with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
            partial = Path(folder) / archive.name
            url = f"{mirror.rstrip('/')}/pool/main/{source.pool_path}"
            if _download(url, partial) and _is_intact(partial, source):
                shutil.move(partial, archive)
                return archive
    raise UnderwatchError(
        f"no mirror gave {archive.name} with the right hash: "
        f"set UNDERWATCH_MIRROR to a Debian mirror's URL, or put the file in {archive.parent}"
    )


def unpack(name: str, folder: Path, members: Sequence[str] = ()) -> None:
    """Unpacks a source, or only the named entries of its top folder, into `folder`."""
    archive = fetch(name)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        tarball = archive
        if archive.suffix == ".deb":
            tarball = Path(scratch) / _DEB_FILES
            _extract(archive, folder, ["ar", "x", "--output", scratch, str(archive), _DEB_FILES])
        command = ["tar", "-xf", str(tarball), "-C", str(folder), "--strip-components=1"]
        command += ["--no-same-owner", "--wildcards", "--no-wildcards-match-slash"]
        _extract(archive, folder, command + [f"*/{member}" for member in members])


def _extract(archive: Path, folder: Path, command: list[str]) -> None:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        reason = result.stderr.strip().partition("\n")[0]
        raise UnderwatchError(f"cannot unpack {archive.name} into {folder}: {reason}")


if __name__ == "__main__":
    try:
        unpack(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
    except UnderwatchError as error:
        sys.exit(str(error))
