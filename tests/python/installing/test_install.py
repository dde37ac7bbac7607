"""`install` and `uninstall` on folders and images. tests/boot/install/ boots what they make."""

import fcntl
import itertools

import pytest

from tests.python.installing.volumes import (
    DEBIAN,
    GRUB,
    OFFSET,
    SHIM,
    SIZE,
    TABLES,
    WINDOWS,
    check_fat,
    command,
    contents,
    make_disk,
    make_folder,
)
from underwatch import UnderwatchError, host, install, plan_install, plan_uninstall, uninstall
from underwatch.installing.firmware import BootMenu
from underwatch.installing.loaders import choose_next
from underwatch.installing.volumes import Folder
from underwatch.paths import data_file

PROGRAM = data_file("underwatch.efi").read_bytes()
FALLBACK, KEPT = "efi/boot/bootx64.efi", "efi/boot/before-underwatch.efi"
OWN, SETTINGS = "efi/underwatch/underwatch.efi", "efi/underwatch/underwatch.conf"
BOOTMGFW = "EFI/Microsoft/Boot/bootmgfw.efi"


@pytest.fixture
def esp(tmp_path):
    return make_folder(tmp_path / "esp", DEBIAN)


def test_a_folder_gains_two_files_and_loses_them_again(esp):
    before = contents(esp)
    assert plan_install(esp).steps
    assert contents(esp) == before
    install(esp, setting={"machine": "Gate #2"})
    after = contents(esp)
    assert after.keys() - before.keys() == {"efi/underwatch", OWN, SETTINGS}
    assert before.items() <= after.items()
    assert after[OWN] == PROGRAM
    for line in (r"next = \EFI\debian\shimx64.efi", 'machine = "Gate #2"', "on_failure = boot"):
        assert line in after[SETTINGS].decode().splitlines()
    assert plan_install(esp).steps == []
    uninstall(esp)
    assert contents(esp) == before
    assert plan_uninstall(esp).steps == []


@pytest.mark.parametrize("table", TABLES)
def test_an_image_keeps_its_loader_and_changes_only_in_that_partition(tmp_path, table):
    image = make_disk(tmp_path / "disk", DEBIAN, TABLES[table])
    before, raw = contents(image), image.read_bytes()
    odd = tmp_path / "my disk@@1?.img"
    odd.hardlink_to(image)
    install(odd)
    after = contents(image)
    assert (after[FALLBACK], after[KEPT], after["efi/debian/shimx64.efi"]) == (PROGRAM, SHIM, SHIM)
    assert plan_install(image).steps == []
    check_fat(image)
    uninstall(image)
    assert contents(image) == before
    check_fat(image)
    now = image.read_bytes()
    assert now[:OFFSET] == raw[:OFFSET]
    assert now[OFFSET + SIZE :] == raw[OFFSET + SIZE :]


class CutOff(BaseException):
    pass


def run_until(count, action, monkeypatch):
    """Stops at the `count`th flush, before which a file is half written. False if it finished."""
    calls = itertools.count()

    def sync(path):
        if next(calls) == count:
            if path.name == "underwatch.partial":
                path.write_bytes(path.read_bytes()[:3])
            raise CutOff

    with monkeypatch.context() as patch:
        patch.setattr("underwatch.installing.volumes._sync", sync)
        try:
            action()
        except CutOff:
            return True
    return False


@pytest.mark.parametrize("then", ["install", "uninstall"])
@pytest.mark.parametrize("first", ["install", "uninstall"])
def test_cut_off_anywhere_it_still_boots_and_either_command_finishes(
    tmp_path, monkeypatch, first, then
):
    files = {"EFI/BOOT/BOOTX64.EFI": GRUB}
    actions = {"install": lambda esp: install(esp, start="fallback"), "uninstall": uninstall}
    actions[then](whole := make_folder(tmp_path / "whole", files))
    for count in itertools.count():
        esp = make_folder(tmp_path / str(count), files)
        if first == "uninstall":
            actions["install"](esp)
        if not run_until(count, lambda esp=esp: actions[first](esp), monkeypatch):
            break
        now = contents(esp)
        if now[FALLBACK] != GRUB:
            assert (now[FALLBACK], now[KEPT]) == (PROGRAM, GRUB)
            assert rb"next = \EFI\BOOT\before-underwatch.efi" in now["efi/boot/underwatch.conf"]
        actions[then](esp)
        assert contents(esp) == contents(whole)
    assert count >= 3


def test_a_loader_that_the_system_has_renewed_is_never_lost(esp):
    install(esp, start="fallback")
    (esp / "EFI/Boot/bootx64.efi").write_bytes(b"MZ newer")
    install(esp)
    assert contents(esp)[KEPT] == b"MZ newer"
    (esp / "EFI/Boot/bootx64.efi").write_bytes(b"MZ newest")
    assert "stays" in str(uninstall(esp))
    assert (contents(esp)[FALLBACK], contents(esp)[KEPT]) == (b"MZ newest", b"MZ newer")


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ({BOOTMGFW: WINDOWS, "EFI/Boot/bootx64.efi": WINDOWS}, BOOTMGFW),
        ({"EFI/arch/grubx64.efi": GRUB}, "EFI/arch/grubx64.efi"),
        ({"efi/systemd/systemd-bootx64.efi": b"MZ"}, "EFI/systemd/systemd-bootx64.efi"),
        (DEBIAN | {BOOTMGFW: WINDOWS}, "EFI/debian/shimx64.efi"),
        (DEBIAN | {"EFI/Boot/bootx64.efi": b"MZ"}, "EFI/BOOT/before-underwatch.efi"),
        (
            DEBIAN | {"EFI/Boot/bootx64.efi": b"MZ", "EFI/Boot/fbx64.efi": b"MZ"},
            "EFI/debian/shimx64.efi",
        ),
    ],
)
def test_the_next_loader_is_the_one_that_booted_before(tmp_path, files, chosen):
    plan = plan_install(make_folder(tmp_path, files), start="fallback")
    assert f"next = /{chosen}\n" in plan.settings.replace("\\", "/")
    assert ("BitLocker" in str(plan)) == (chosen == BOOTMGFW)


@pytest.mark.parametrize("file", ["File({})", "{}"], ids=["efibootmgr 17", "efibootmgr 18"])
def test_the_boot_order_decides_between_two_systems(tmp_path, file):
    here, there = (f"{digit * 8}-0000-0000-0000-000000000000" for digit in "12")
    rows = [
        ("0001*", here, r"\EFI\debian\shimx64.efi"),
        ("0002*", here, r"\EFI\MICROSOFT\BOOT\BOOTMGFW.EFI"),
        ("0003*", there, r"\EFI\debian\shimx64.efi"),
        ("000A ", here, r"\EFI\debian\shimx64.efi"),
    ]
    listing = "BootOrder: 000A,0003,0002,0001\n" + "".join(
        f"Boot{n} name\tHD(1,GPT,{guid},0x800,0x1000)/{file.format(path)}\n"
        for n, guid, path in rows
    )
    volume = Folder(make_folder(tmp_path, DEBIAN | {BOOTMGFW: WINDOWS}))
    chosen = choose_next(volume, BootMenu.parse(listing, here), takes_fallback=False)
    assert chosen == r"\EFI\Microsoft\Boot\bootmgfw.efi"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_an_update_keeps_the_owners_settings(esp, encoding):
    text = "# Café\r\nNEXT = efi/debian/grubx64.efi\r\n Port=com3\r\norders = yes"
    make_folder(esp, {"EFI/underwatch/underwatch.conf": text.encode(encoding)})
    install(esp)
    assert contents(esp)[SETTINGS] == text.encode(encoding)
    install(esp, setting=["PORT = pci", "orders=", "pool=64"])
    expected = "# Café\nNEXT = efi/debian/grubx64.efi\nport = pci\npool = 64\n"
    assert contents(esp)[SETTINGS] == expected.encode()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"setting": "lossles=yes"}, r'line 5, "lossles = yes": unknown key'),
        ({"setting": "baud=100000"}, "cannot make this speed"),
        ({"setting": "services=proceses"}, "list services"),
        ({"setting": "port"}, "give KEY=VALUE"),
        ({"setting": "machine=a\norders = yes"}, "control character"),
        ({"next": "EFI/ubuntu/shimx64.efi"}, r"is no loader: set --next to \\EFI\\debian"),
        ({"next": r"C:\a.efi"}, "or a path such as"),
        ({"start": "entry"}, "can have no boot entry"),
        ({"start": "sometimes"}, "give entry, once"),
        ({"start": "fallback", "setting": "check=yes"}, "nothing would boot"),
        ({"key": "a.key"}, "give --key and --cert"),
        ({"partition": 1}, "drop --partition"),
    ],
)
def test_a_mistake_is_named_before_anything_changes(esp, options, message):
    before = contents(esp)
    with pytest.raises(UnderwatchError, match=message):
        install(esp, **options)
    assert contents(esp) == before


def test_underwatch_is_never_its_own_next_loader_nor_in_two_places(esp):
    install(esp)
    with pytest.raises(UnderwatchError, match="is no loader"):
        install(esp, next=OWN)
    with pytest.raises(UnderwatchError, match="uninstall` first"):
        install(esp, start="fallback")


def test_what_is_no_single_system_partition_is_refused(tmp_path):
    two = make_folder(tmp_path / "two", {BOOTMGFW: WINDOWS, "EFI/arch/grubx64.efi": GRUB})
    (qcow := tmp_path / "disk.qcow2").write_bytes(b"QFI\xfb")
    table = TABLES["gpt"] + "start=50MiB, size=40MiB, type=uefi\n"
    image = make_disk(tmp_path / "disk", DEBIAN, table, (OFFSET, 50 << 20))
    for target, message in {
        tmp_path: "has no loader",
        tmp_path / "missing": "no folder and no disk image",
        two: "choose with --next",
        qcow: "qemu-img convert",
        image: "number 2 and 3: choose one with --partition",
    }.items():
        with pytest.raises(UnderwatchError, match=message):
            install(target)
    install(image, partition=3)
    assert (contents(image)[FALLBACK], contents(image, 50 << 20)[FALLBACK]) == (SHIM, PROGRAM)
    with image.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        with pytest.raises(UnderwatchError, match="a machine uses"):
            uninstall(image, partition=3)


def test_a_full_partition_keeps_its_loader(tmp_path):
    image = make_disk(tmp_path / "disk", DEBIAN | {"filler": bytes(SIZE - (800 << 10))})
    before = contents(image)
    with pytest.raises(UnderwatchError, match="free space"):
        install(image)
    assert contents(image)[FALLBACK] == SHIM
    check_fat(image)
    uninstall(image)
    assert contents(image) == before


def test_a_signed_installation_has_its_settings_inside_and_stays_signed(esp, keys):
    install(esp, setting="machine=gate")
    install(esp, **keys[0])
    assert SETTINGS not in contents(esp)
    assert plan_install(esp, **keys[0]).steps == []
    with pytest.raises(UnderwatchError, match="must be signed"):
        install(esp)
    with pytest.raises(UnderwatchError, match="is the key of"):
        install(esp, key=keys[0]["key"], cert=keys[1]["cert"])
    install(esp, **keys[1])
    file = esp / "EFI/underwatch/underwatch.efi"
    host.run("sbverify", "--cert", keys[1]["cert"], file)
    assert b"machine = gate\n" in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(b"machine = gate", b"orders = yes  "))
    with pytest.raises(host.ToolError):
        host.run("sbverify", "--cert", keys[1]["cert"], file)


def test_the_command_shows_its_plan_and_waits_for_a_yes(esp):
    before = contents(esp)
    asked = command("install", esp)
    assert r"2. write \EFI\underwatch\underwatch.efi" in asked.stdout
    assert (asked.returncode, asked.stderr.count("\n")) == (1, 1)
    assert command("install", esp, "--dry-run", "--yes").returncode == 0
    assert contents(esp) == before
    assert command("install", esp, "--yes").stdout == f"{asked.stdout}Done.\n"
    assert contents(esp)[OWN] == PROGRAM
    assert command("uninstall", esp, "-y").returncode == 0
    assert contents(esp) == before
