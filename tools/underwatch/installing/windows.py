"""Boots a Windows disk image natively and under Underwatch, and compares what the two did.

Windows writes nothing on a serial port, so the evidence is the hypervisor's log and what QEMU can
tell from outside. The image is only read.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from underwatch.errors import MachineError, MachineTimeoutError, UnderwatchError
from underwatch.installing.loaders import WINDOWS
from underwatch.installing.onlooker import Onlooker
from underwatch.installing.volumes import open_volume
from underwatch.log import Event
from underwatch.machine import Machine
from underwatch.paths import AnyPath

DEFAULT_SECONDS = 600
DEFAULT_MEMORY = 4096
_POOL = 64
_LOOK_INTERVAL = 2  # Seconds.

Verdict = Literal["runs", "fails", "inconclusive"]


@dataclass
class TrialBoot:
    ending: str = "running"
    """Or "power-off", "reset" or "failure"."""
    seconds: float = 0
    failure: str | None = None
    # These four come from QEMU alone.
    bytes_read: int | None = None
    bytes_written: int | None = None
    reached: str | None = None
    """The furthest that a CPU was seen to get: "firmware", "kernel" or "programs"."""
    screenshot: str | None = None
    # And these from the hypervisor.
    address_spaces: int = 0
    heartbeats: int = 0
    alerts: Counter[str] = field(default_factory=Counter)

    def count(self, event: Event) -> None:
        self.address_spaces += event.type == "process.start"
        self.heartbeats += event.type == "heartbeat"
        if "severity" in event:
            self.alerts[event.get("kind", event.type)] += 1


@dataclass
class WindowsCheck:
    verdict: Verdict
    reason: str
    native: TrialBoot
    watched: TrialBoot

    def as_json(self) -> dict[str, Any]:
        boots = {"native": vars(self.native), "watched": vars(self.watched)}
        return {"verdict": self.verdict, "reason": self.reason, **boots}


def check_windows(
    image: AnyPath,
    *,
    seconds: float = DEFAULT_SECONDS,
    keep: AnyPath | None = None,
    emulator: str = "qemu",
    memory: int = DEFAULT_MEMORY,
    cpus: int = 2,
    progress: Callable[[str], None] = lambda step: None,
    **machine: Any,
) -> WindowsCheck:
    """Takes the options of `underwatch check-windows`, and others of `Machine`."""
    if not seconds > 0:
        raise UnderwatchError(f"--seconds is {seconds}: give a number above 0")
    if not Path(image).is_file():
        raise UnderwatchError(f"{image} is no file: give the raw image of the whole disk")
    if not open_volume(image).has(WINDOWS):
        raise UnderwatchError(
            f"{image} has no {WINDOWS}: for another system, use `run --boot-disk`"
        )
    folder = Path(keep).absolute() if keep else None
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise UnderwatchError(f"--keep: {folder} is not empty: name a new folder")

    machine |= {"emulator": emulator, "memory": memory, "cpus": cpus, "pool": _POOL}
    machine |= {"boot_disk": image, "boot_loader": WINDOWS, "keep_writes": False}
    progress("booting natively")
    native = _try("native", seconds, folder, machine | {"native": True})
    progress("booting under Underwatch")
    log = folder and folder / "watched.uwlog"
    watched = _try("watched", seconds, folder, machine | {"log": log})
    return WindowsCheck(*judge(native, watched), native, watched)


def judge(native: TrialBoot, watched: TrialBoot) -> tuple[Verdict, str]:
    if native.ending in ("failure", "reset"):
        return "inconclusive", f"without Underwatch it already ends in a {native.ending}"
    if watched.ending in ("failure", "reset"):
        return "fails", watched.failure or "it resets only under Underwatch"
    if watched.address_spaces:
        return "runs", "it started processes under Underwatch, and nothing crashed"
    if native.reached == "programs":
        return "fails", "it started processes only without Underwatch, in the time allowed"
    return "inconclusive", "no process was seen in either boot: raise --seconds, or see the screens"


def _try(name: str, seconds: float, folder: Path | None, options: dict[str, Any]) -> TrialBoot:
    boot = TrialBoot()
    screenshot = folder and folder / f"{name}.png"
    with tempfile.TemporaryDirectory() as scratch, Onlooker(Path(scratch), screenshot) as onlooker:
        if has_onlooker := options["emulator"] == "qemu":
            options["qemu_arguments"] = [*options.get("qemu_arguments", ()), *onlooker.arguments]
        console = folder and folder / f"{name}.txt"
        machine = Machine(on_event=boot.count, console=console, **options)
        started = time.monotonic()
        try:
            with machine:
                started = time.monotonic()
                while boot.ending == "running" and boot.seconds < seconds:
                    if has_onlooker:
                        onlooker.look()
                    with suppress(MachineTimeoutError):
                        boot.ending = str(machine.wait(_LOOK_INTERVAL))
                    boot.seconds = round(time.monotonic() - started, 1)
        except MachineError as error:
            boot.ending, boot.failure = "failure", str(error)
        boot.bytes_read, boot.bytes_written = onlooker.bytes_read, onlooker.bytes_written
        boot.reached = onlooker.reached
    boot.screenshot = str(screenshot) if screenshot and screenshot.exists() else None
    return boot
