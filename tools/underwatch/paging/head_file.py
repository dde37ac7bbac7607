"""Keeps the chain's heads in a file, which may be on another machine."""

import os
import stat
from pathlib import Path

from underwatch.errors import UnderwatchError
from underwatch.paging.receiver import Page


class HeadFile:
    name = "--head-file"
    tries = 12
    patience = 10.0

    def __init__(self, path: Path) -> None:
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise UnderwatchError(f"--head-file: cannot write {path}: check its folder and rights")
        self._path = path.absolute()

    def deliver(self, page: Page, seconds: float) -> None:
        """It only appends, so the file may be one that allows nothing else."""
        line = f"{page['head']} {page['wall']} {page['cause']}\n"
        with self._path.open("a") as file:
            file.write(line)
            file.flush()
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                os.fsync(file.fileno())
