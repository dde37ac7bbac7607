"""The IDE mediator under a driver that tries everything: see tests/efi/topics/Disk.c."""

import struct

import pytest

from tests.boot.efi_guest import run_guest

pytestmark = [pytest.mark.xdist_group("controller"), pytest.mark.bochs]

LOW, HIGH = 0x9ABCDEF, 0x10203040
WRITTEN = [(LOW, 256), (HIGH, 300), (1000, 3), (HIGH + 1000, 260), (2048, 65536)]
ABORTED = 0x04

# From the ATA standard. The bare machine must agree.
RULES = {
    **{f"disk.{name}": "yes" for name in ("dma-28", "dma-48", "pio-28", "pio-48", "largest")},
    "disk.flush": 0,
    "disk.unknown-command": 1,
    "disk.beyond-the-end": 1,
    "disk.error-register": ABORTED,
    "disk.engine-first-after-resets": "yes",
}


def run_on_disk(folder, *topics, **options):
    with (image := folder / "disk.img").open("wb") as file:
        file.truncate((HIGH + 100_000) * 512)
    return run_guest(*topics, disk=image, **options), image


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    services = "disk,cache,scheduler"
    return run_on_disk(
        tmp_path_factory.mktemp("ide"), "disk", "hostile-dma", enable=services, pool=8
    )


def test_each_form_of_command_works_and_reaches_its_own_sectors(watched):
    run, image = watched
    assert {name: run[name] for name in RULES} == RULES
    with image.open("rb") as file:
        for sector, count in WRITTEN:
            words = range(sector * 512, (sector + count) * 512, 8)
            file.seek(words.start - 512)
            expected = bytes(512) + struct.pack(f"<{len(words)}Q", *words) + bytes(512)
            assert file.read(len(expected)) == expected


@pytest.mark.full
def test_the_bare_machine_follows_the_same_rules(tmp_path):
    assert run_on_disk(tmp_path, "disk", native=True)[0].results == RULES


def test_each_request_is_logged_as_it_was_given_and_as_it_ended(watched):
    requests = [event for event in watched[0].after("disk") if event.type == "disk.io"]
    requests.sort(key=lambda event: event.time - event.age)
    logged = [(e.op, e.sector, e.sectors, "pio" in e, "failed" in e) for e in requests]
    assert logged == [
        *[
            (op, *place, at in (2, 3), False)
            for at, place in enumerate(WRITTEN)
            for op in ("write", "read")
        ],
        ("flush", 0, 0, False, False),
        ("other", 0, 0, False, True),
        ("read", 1 << 40, 1, False, True),
        ("read", 1000, 3, True, True),
        ("read", LOW, 1, False, False),
    ]
    assert {event.device for event in requests} == {2}
    assert [event.command for event in requests if "command" in event] == [0x50]


def test_a_hostile_table_fails_its_request_and_touches_nothing(watched):
    run, image = watched
    hostile = {name: value for name, value in run.results.items() if name.startswith("dma.")}
    assert hostile.pop("dma.changed-table-is-ignored") == "yes"
    assert hostile.pop("dma.engine-over-pci-ports") == 0xD000
    assert list(hostile.values()) == [1] * 9
    assert [event.kind for event in run.after("hostile") if event.type == "alert"] == [
        "disk-dma"
    ] * 8
    with image.open("rb") as file:
        assert file.read(4096) == bytes(4096), "the hypervisor's memory reached the disk"
    assert run.events[-1].cause == "power-off"
