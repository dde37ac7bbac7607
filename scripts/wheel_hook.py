"""Builds the EFI image and the guest programs into a wheel."""

import subprocess
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildPackageData(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # The wheel stays portable: a host that cannot load columns.so does without it, and the
        # other binaries run in the machine under watch.
        subprocess.run(["make", "package-data"], cwd=self.root, check=True)
