"""The host's programs that prepare a machine."""

import os
import shutil
import subprocess
from pathlib import Path

from underwatch.errors import UnderwatchError

# The Debian package of each program that a minimal system may lack.
PACKAGES = {
    "apt-get": "apt",
    "debugfs": "e2fsprogs",
    "dpkg-deb": "dpkg",
    "lsblk": "util-linux",
    **dict.fromkeys(("mattrib", "mcopy", "mdel", "mdir", "mmd", "mmove", "mrd"), "mtools"),
    "mformat": "mtools",
    "mke2fs": "e2fsprogs",
    "sbsign": "sbsigntool",
    "sbverify": "sbsigntool",
    "setpriv": "util-linux",
    "xz": "xz-utils",
}


class ToolError(UnderwatchError):
    """A host program failed."""


def find(name: str) -> str | None:
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")


def require(*names: str) -> None:
    """Names all that is missing at once, so that the user need install only once."""
    if missing := [name for name in names if not find(name)]:
        packages = sorted({PACKAGES.get(name, name) for name in missing})
        raise UnderwatchError(
            f"this host lacks {', '.join(missing)}: on Debian, `apt install {' '.join(packages)}`"
        )


def program(name: str) -> str:
    """The path of a program, even if it is in an sbin folder that the user's PATH leaves out."""
    require(name)
    return find(name) or name


def run(name: str | Path, *arguments: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    """Runs a program to its end and returns its output."""
    result = subprocess.run(
        [program(str(name)), *arguments],
        cwd=cwd,
        input=stdin,
        capture_output=True,
        errors="replace",
        umask=0o022,  # What they make ends up in the guest, which has users of its own.
        env=os.environ | {"LC_ALL": "C"},
    )
    if result.returncode != 0:
        lines = result.stderr.strip().splitlines() or [f"status {result.returncode}"]
        reason = next((line[3:] for line in lines if line.startswith("E: ")), lines[-1])
        raise ToolError(f"{Path(name).name} failed: {reason.strip()}")
    return result.stdout
