"""Plans an installation on an EFI system partition, and its removal.

Each plan comes from what the partition holds, and from no record of an earlier one. So it makes no
difference whether that was interrupted, or whether the operating system has renewed its loader.
"""

from functools import partial
from pathlib import Path
from typing import Any

from underwatch.errors import UnderwatchError
from underwatch.installing import loaders, program
from underwatch.installing import settings as conf
from underwatch.installing.firmware import LABEL, BootMenu, Firmware
from underwatch.installing.loaders import FALLBACK, KEPT, OWN, WINDOWS
from underwatch.installing.plan import InstallPlan
from underwatch.installing.volumes import PARTIAL, Image, Volume, open_volume, parent_of
from underwatch.paths import AnyPath

STARTS = ("entry", "once", "fallback", "manual")
BITLOCKER = "If Windows uses BitLocker, suspend that first, or it may ask for its recovery key."


def settings_beside(path: str) -> str:
    return rf"{parent_of(path)}\underwatch.conf"


def install(target: AnyPath, **options: Any) -> InstallPlan:
    """Makes the plan of `plan_install`, carries it out and returns it."""
    return plan_install(target, **options).apply()


def uninstall(target: AnyPath, *, partition: int | None = None) -> InstallPlan:
    """Makes the plan of `plan_uninstall`, carries it out and returns it."""
    return plan_uninstall(target, partition=partition).apply()


def plan_install(
    target: AnyPath,
    *,
    next: str | None = None,
    setting: conf.Changes = (),
    settings: AnyPath | None = None,
    start: str | None = None,
    key: AnyPath | None = None,
    cert: AnyPath | None = None,
    partition: int | None = None,
) -> InstallPlan:
    """Takes the options of `underwatch install`, and changes nothing."""
    signer = program.Signer.of(key, cert)
    volume = open_volume(target, partition)
    firmware = Firmware.of(volume) if start not in ("fallback", "manual") else None
    menu = firmware.menu() if firmware else None
    start = _choose_start(start, volume, menu)
    place = FALLBACK if start == "fallback" else OWN

    present = volume.read(place)
    sealed = program.sealed_settings(present or b"")
    if signer is None and (sealed or (firmware and firmware.enforces_signatures)):
        cause = f"{place} is signed" if sealed else "Secure Boot is on"
        raise UnderwatchError(f"{cause}, so the new file must be signed: give --key and --cert")
    earlier = sealed or volume.read(settings_beside(place)) or conf.DEFAULTS
    text = Path(settings).read_bytes() if settings else earlier
    text = conf.with_options(text, setting, next)
    text = _with_next(text, volume, menu, place)
    meaning = conf.checked(text)
    if meaning.checks and start in ("entry", "fallback"):
        raise UnderwatchError("with `check = yes` nothing would boot: add --start once")

    plan = InstallPlan(volume.name, settings=conf.text_of(text))
    if place == FALLBACK and (theirs := loaders.foreign_fallback(volume)) is not None:
        _write(plan, volume, KEPT, theirs, f"a copy of the loader at {FALLBACK}")
    if signer:
        signed = signer.sign(text, present)
        _write(plan, volume, place, signed, "Underwatch, signed, with the settings inside")
        _remove(plan, volume, settings_beside(place))
    else:
        _write(plan, volume, settings_beside(place), text, "the settings")
        _write(plan, volume, place, program.plain(), "Underwatch")
    if firmware and menu and start in ("entry", "once"):
        _add_entry(plan, firmware, menu, start)
    plan.notes += _advice(start, meaning)
    return plan


def plan_uninstall(target: AnyPath, *, partition: int | None = None) -> InstallPlan:
    """Takes the options of `underwatch uninstall`, and changes nothing."""
    volume = open_volume(target, partition)
    if not volume.has(r"\EFI"):
        raise UnderwatchError(rf"{volume.name} has no folder \EFI: name the EFI system partition")
    plan = InstallPlan(volume.name)
    if firmware := Firmware.of(volume):
        for entry in firmware.menu().starting(OWN):
            plan.add(
                f"remove the boot entry {entry.number}", partial(firmware.delete, entry.number)
            )

    theirs, kept = loaders.foreign_fallback(volume), volume.read(KEPT)
    gone = []
    if theirs is None and kept is not None:
        plan.add(f"move {KEPT} back to {FALLBACK}", partial(volume.move, KEPT, FALLBACK))
    elif theirs is None:
        gone.append(FALLBACK)
    elif kept == theirs:
        gone.append(KEPT)
    elif kept is not None:
        plan.notes.append(f"{KEPT} stays, since {FALLBACK} has been replaced by another loader.")
    gone.append(OWN)
    for place in (FALLBACK, OWN):
        gone += [settings_beside(place), rf"{parent_of(place)}\{PARTIAL}"]
    for path in gone:
        _remove(plan, volume, path)
    for folder in map(parent_of, (FALLBACK, OWN)):
        paths = {rf"{folder}\{name}".lower() for name in volume.names_in(folder)}
        if volume.has(folder) and paths <= set(map(str.lower, gone)):
            plan.add(f"remove the folder {folder}", partial(volume.remove_folder, folder))
    return plan


def _choose_start(start: str | None, volume: Volume, menu: BootMenu | None) -> str:
    is_at_fallback = program.is_underwatch(volume.read(FALLBACK) or b"")
    if start is None:
        if is_at_fallback or volume.has(KEPT) or volume.has(settings_beside(FALLBACK)):
            return "fallback"
        if isinstance(volume, Image) and not volume.has(OWN):
            return "fallback"
        return "entry" if menu and menu.entries else "manual"
    if start not in STARTS:
        raise UnderwatchError(f"--start is {start!r}: give {', '.join(STARTS)}")
    if start in ("entry", "once") and menu is None:
        raise UnderwatchError(
            f"{volume.name} is no mounted GPT partition of a machine that booted by UEFI, so it "
            "can have no boot entry: give --start fallback or manual"
        )
    if volume.has(OWN) if start == "fallback" else is_at_fallback:
        raise UnderwatchError(
            f"Underwatch is already at {FALLBACK if is_at_fallback else OWN}: drop --start, or "
            "run `underwatch uninstall` first"
        )
    return start


def _with_next(text: bytes, volume: Volume, menu: BootMenu | None, place: str) -> bytes:
    """The settings, with a `next` that will boot once Underwatch is at this place."""
    if conf.meaning_of(text).lacks_only_next:
        chosen = loaders.choose_next(volume, menu, takes_fallback=place == FALLBACK)
        text = conf.changed(text, {"next": chosen})
    if (path := conf.checked(text).next_here) is None:
        return text
    loader = volume.read(path)
    if place == FALLBACK and path.lower() in (FALLBACK.lower(), KEPT.lower()):
        loader = loaders.foreign_fallback(volume) or volume.read(KEPT)
        text = conf.changed(text, {"next": KEPT})
    if loader is None or not loader.startswith(b"MZ") or program.is_underwatch(loader):
        known = " or ".join(loaders.vendors_loaders(volume)) or "the operating system's loader"
        raise UnderwatchError(f"{path} on {volume.name} is no loader: set --next to {known}")
    return text


def _write(plan: InstallPlan, volume: Volume, path: str, data: bytes, what: str) -> None:
    if (present := volume.read(path)) != data:
        verb = "write" if present is None else "replace"
        plan.add(f"{verb} {path}: {what}", partial(volume.write, path, data))


def _remove(plan: InstallPlan, volume: Volume, path: str) -> None:
    if volume.has(path):
        plan.add(f"remove {path}", partial(volume.remove, path))


def _add_entry(plan: InstallPlan, firmware: Firmware, menu: BootMenu, start: str) -> None:
    ours = menu.starting(OWN)
    if not ours:
        plan.add(f'add the boot entry "{LABEL}" to this machine', partial(firmware.create, OWN))
    number = ours[0].number if ours and ours[0].is_active else None
    if start == "once" and not (number and menu.next == number):
        plan.add("have the next boot start that entry", partial(firmware.try_once, OWN))
    elif start == "entry" and menu.order[:1] != [number]:
        plan.add("put that entry first in the boot order", partial(firmware.put_first, OWN))


def _advice(start: str, meaning: conf.Meaning) -> list[str]:
    loader = meaning.next_here or "the operating system's loader"
    notes = [
        {
            "entry": "To boot without it, choose the old entry in the firmware's boot menu.",
            "once": "The boot after that follows the boot order again.",
            "fallback": f"To boot without it, start {loader} from the firmware's menu or shell.",
            "manual": f"Nothing starts it yet: add a boot entry for {OWN}, or see --start.",
        }[start]
    ]
    if not meaning.boots_on_failure:
        notes.append("If the hypervisor cannot start, the machine halts: see `on_failure`.")
    return notes + [BITLOCKER] * (loader.lower() == WINDOWS.lower())
