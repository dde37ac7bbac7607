"""`underwatch image` and `underwatch sign`."""

import json

import pytest

from tests.python.installing.volumes import check_fat, command, contents
from underwatch import UnderwatchError, host, make_image, sign
from underwatch.paths import data_file

OFFSET = 1 << 20


def table_of(image):
    return json.loads(host.run("sfdisk", "--json", image))["partitiontable"]


def test_a_stick_has_one_sound_system_partition_that_no_other_shares(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert "next = auto" in command("image", "-o", first, "--check").stdout
    make_image(second, next="EFI/debian/shimx64.efi")
    [one], [other] = (table_of(image)["partitions"] for image in (first, second))
    assert (one["type"], one["start"]) == ("C12A7328-F81F-11D2-BA4B-00A0C93EC93B", OFFSET // 512)
    assert one["uuid"] != other["uuid"]
    check_fat(first, OFFSET)
    files = contents(first, OFFSET)
    assert files["efi/boot/bootx64.efi"] == data_file("underwatch.efi").read_bytes()
    assert b"check = yes\n" in files["efi/boot/underwatch.conf"]
    assert b"next_volume = other\n" in contents(second, OFFSET)["efi/boot/underwatch.conf"]


def test_no_file_and_no_device_is_overwritten(tmp_path, keys):
    (file := tmp_path / "underwatch.conf").write_text("next = auto")
    for action, message in [
        (lambda: make_image(file), "pass --force"),
        (lambda: make_image(file, settings=file, force=True), "is being read"),
        (lambda: make_image("/dev/null", force=True), "no ordinary file"),
        (lambda: sign(file, file, force=True, **keys[0]), "is being read"),
    ]:
        with pytest.raises(UnderwatchError, match=message):
            action()
    assert file.read_text() == "next = auto"


def test_only_settings_that_the_loader_takes_are_signed(tmp_path, keys):
    settings, program = tmp_path / "underwatch.conf", tmp_path / "signed.efi"
    for text, message in [("port = com2", "`next` is missing"), ("next=a" + "\n" * 20000, "bytes")]:
        settings.write_text(text)
        with pytest.raises(UnderwatchError, match=message):
            sign(settings, program, **keys[0])
    settings.write_text("next = auto\n")
    command("sign", settings, "-o", program, *(f"--{k}={v}" for k, v in keys[0].items()))
    host.run("sbverify", "--cert", keys[0]["cert"], program)
    assert b"next = auto\n" in program.read_bytes()
