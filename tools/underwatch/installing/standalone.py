"""Files that carry Underwatch to another machine: a USB stick's image, and a signed program."""

import secrets
from pathlib import Path
from typing import Any

from underwatch import gpt
from underwatch.errors import UnderwatchError
from underwatch.installing import program
from underwatch.installing import settings as conf
from underwatch.installing.esp import settings_beside
from underwatch.installing.loaders import FALLBACK
from underwatch.installing.plan import InstallPlan
from underwatch.installing.volumes import Image
from underwatch.outputs import new_file
from underwatch.paths import AnyPath
from underwatch.units import MIB

_PARTITION = gpt.Extent(MIB, 62 * MIB)  # FAT32 needs 33 MiB.


def make_image(output: AnyPath, **options: Any) -> InstallPlan:
    """Makes the plan of `plan_image`, carries it out and returns it."""
    return plan_image(output, **options).apply()


def plan_image(
    output: AnyPath,
    *,
    next: str | None = None,
    setting: conf.Changes = (),
    settings: AnyPath | None = None,
    check: bool = False,
    key: AnyPath | None = None,
    cert: AnyPath | None = None,
    force: bool = False,
) -> InstallPlan:
    """Takes the options of `underwatch image`, and changes nothing."""
    signer = program.Signer.of(key, cert)
    _refuse_device(output)
    text = Path(settings).read_bytes() if settings else conf.DEFAULTS
    text = conf.with_options(text, setting, next)
    if conf.meaning_of(text).lacks_only_next:
        text = conf.changed(text, {"next": "auto"})
    if conf.checked(text).next_here:  # The stick holds nothing else.
        text = conf.changed(text, {"next_volume": "other"})
    if check:
        text = conf.changed(text, {"check": "yes"})
    files = (
        {FALLBACK: signer.sign(text)}
        if signer
        else {FALLBACK: program.plain(), settings_beside(FALLBACK): text}
    )

    def write() -> None:
        with new_file(
            output, force=force, inputs=[each for each in (settings, key, cert) if each]
        ) as file:
            _write_stick(file, files)

    plan = InstallPlan(str(output), settings=conf.text_of(text))
    plan.add(f"write a disk image with {' and '.join(files)}{', signed' * bool(signer)}", write)
    plan.notes.append("Copy it to a whole stick with `dd`. To boot without it, pull the stick out.")
    return plan


def sign(
    settings: AnyPath, output: AnyPath, *, key: AnyPath, cert: AnyPath, force: bool = False
) -> None:
    """Writes an underwatch.efi that has these settings inside, signed for Secure Boot."""
    signer = program.Signer.of(key, cert)
    assert signer
    _refuse_device(output)
    conf.checked(text := Path(settings).read_bytes())
    with new_file(output, force=force, inputs=[settings, key, cert]) as file:
        file.write_bytes(signer.sign(text))


def _refuse_device(output: AnyPath) -> None:
    if (path := Path(output)).exists() and not (path.is_file() or path.is_dir()):
        raise UnderwatchError(f"{path} is no ordinary file: write to one, and copy that yourself")


def _write_stick(image: Path, files: dict[str, bytes]) -> None:
    name = f"Underwatch {secrets.token_hex(8)}"  # The GUIDs come from it, and no two may be alike.
    with image.open("wb") as file:
        file.truncate(sum(_PARTITION) + MIB)
        gpt.write_table(file, f"disk of {name}", [gpt.Partition(name, gpt.EFI_SYSTEM, _PARTITION)])
    volume = Image(image, _PARTITION.offset, "the image")
    volume.format(_PARTITION.size, "UNDERWATCH")
    for path, data in files.items():
        volume.write(path, data)
