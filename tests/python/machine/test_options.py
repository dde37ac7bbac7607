"""Bad options are refused at once, in one line, before anything is prepared."""

import subprocess
import sys
from pathlib import Path

import pytest

from underwatch import Machine, UnderwatchError, gpt, host
from underwatch.emulator import boot_disk
from underwatch.emulator.options import Options, Plan


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UNDERWATCH_CACHE", str(tmp_path / "cache"))
    Path("text").write_text("neither a kernel nor whole sectors")
    Path("sector").write_bytes(bytes(512))
    Path("empty").touch()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cpus": 0}, "--cpus is 0: give 1 to 8"),
        ({"memory": 16}, "--memory"),
        ({"memory": 191}, "Linux needs 192"),
        ({"emulator": "vbox"}, "--emulator is 'vbox': give bochs or qemu"),
        ({"emulator": "qemu", "controller": "scsi"}, "give ide or ahci or nvme"),
        ({"emulator": "qemu", "accel": "hax"}, "--accel is 'hax'"),
        ({"emulator": "qemu", "iommu": "arm"}, "give intel or amd"),
        ({"emulator": "bochs", "controller": "nvme"}, "--controller nvme: add --emulator qemu"),
        ({"emulator": "bochs", "iommu": "intel"}, "--iommu: add --emulator qemu"),
        ({"emulator": "bochs", "accel": "kvm"}, "--accel: add --emulator qemu"),
        ({"boot_loader": r"\a.efi"}, "give that too"),
        ({"boot_loader": "a b", "boot_disk": "sector"}, "give a path"),
        ({"pool": 3}, "--pool"),
        ({"baud": 0}, "--baud"),
        ({"timeout": 0}, "--timeout"),
        ({"timeout": float("nan")}, "--timeout"),
        ({"enable": "processes,nope"}, "no service 'nope': choose from processes"),
        ({"enable": "processes", "disable": ["processes"]}, "both"),
        ({"enable": "names", "disable": "processes"}, "names needs processes"),
        ({"max_arguments": 6145}, "0 to 6144"),
        ({"socket": __file__}, "exists and is no socket"),
        ({"kernel": "5.4"}, "give 6.1, 6.12 or"),
        ({"kernel": "text"}, "not a Linux kernel"),
        ({"append": "quiet\nservices = none"}, "one line"),
        ({"setting": "pool"}, "KEY=VALUE"),
        ({"setting": {"machine": "a\nb"}}, "one line"),
        ({"package": ["-oDir=/"]}, "not a Debian package"),
        ({"copy": "text"}, "HOST:GUEST"),
        ({"copy": "absent:/x"}, "absent is no file"),
        ({"collect": "/x:text/below"}, "cannot write"),
        ({"disk": "text"}, "512-byte sectors"),
        ({"disk": "empty"}, "0 bytes"),
        ({"disk": "absent"}, "no readable file"),
        ({"scratch": "sector"}, "at least 3 MiB"),
        ({"scratch": "empty"}, "0 bytes"),
        ({"scratch": "."}, "cannot write"),
        ({"scratch": "absent/scratch"}, "cannot write"),
        ({"scratch": "sector", "disk": "sector"}, "give two files"),
        ({"scratch": "new", "log": "new"}, "give two files"),
        ({"boot_disk": "sector", "copy": "text:/x"}, "--copy needs the default guest"),
        ({"log": "text"}, "--force"),
        ({"console": "text"}, "--force"),
        ({"log": "absent/log"}, "cannot write"),
        ({"log": "sector", "disk": "sector", "force": True}, "give two files"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(UnderwatchError, match=words):
        Machine(**options)


@pytest.mark.parametrize(
    "arguments", [["--log", "text"], ["--cpus", "x"], ["--boot-disk", "sector", "--", "true"]]
)
def test_the_command_refuses_in_one_line_and_touches_nothing(arguments):
    command = [Path(sys.executable).with_name("underwatch"), "run", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert Path("text").read_text().startswith("neither")
    assert not Path("cache").exists()


@pytest.mark.parametrize("copy", ["text:/a", ["text:/a"], [(Path("text"), "/a")], {"text": "/a"}])
def test_pairs_have_several_spellings(copy):
    assert Plan(Options(copy=copy)).copies == [(Path("text"), "/a")]


def settings(**options):
    lines = boot_disk.settings(Plan(Options(**options)), r"\next.efi", "").decode().splitlines()
    return [tuple(line.split(" = ")) for line in lines]


def test_a_setting_replaces_the_line_of_its_key_or_adds_one():
    lines = settings(pool=8, disable="processes", setting=["POOL=9", "machine = a=b"])
    assert [value for key, value in lines if key == "pool"] == ["9"]
    assert {("machine", "a=b"), ("services", "none")} <= set(lines)


@pytest.mark.parametrize(
    ("options", "pool"),
    [({}, 616), ({"memory": 193}, 293), ({"pool": 16}, 16), ({"setting": "pool=9"}, 9)],
)
def test_the_pool_holds_all_the_guests_memory_unless_it_is_given(options, pool):
    assert Plan(Options(**options)).pool == pool
    assert ("pool", str(pool)) in settings(**options)


def test_the_default_guests_transfer_partition_stays_exempt_beside_the_users():
    transfer = str(gpt.guid("transfer"))
    assert dict(settings())["exempt"] == transfer
    assert dict(settings(setting="exempt=mine"))["exempt"] == f"{transfer}, mine"
    assert not {"exempt", "transient", "scratch"} & dict(settings(boot_disk="sector")).keys()


@pytest.mark.parametrize(
    ("baud", "clock"), [(115200, 1843200), (9600, 1843200), (921600, 14745600)]
)
def test_standard_speeds_get_a_standard_uart(baud, clock):
    assert {("baud", str(baud)), ("uart_clock", str(clock))} <= set(settings(baud=baud))


def test_missing_host_programs_are_named_together(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(UnderwatchError, match=r"lacks mcopy, xz: .* install mtools xz-utils"):
        host.require("mcopy", "mke2fs", "xz")
