"""The alerts for a reboot, and for another image or other settings."""

import pytest

from tests.python.log.chained import files_of, link_bytes, record
from tests.python.log.encoder import BOOT_ID, END, Script, framed, read, varint
from underwatch.log import Recorder

FIRST = f"{BOOT_ID:016x}"


def boot(number, image=b"\x01\x02", settings=b"\xfe\xff"):
    """The frame of a boot event, by hand. The hashes are by default those of a `Script`."""
    identity = varint(5) + varint(number) + varint(0) + varint(0) + b"\x05lab-1"
    fields = b"".join(varint(len(it)) + it for it in (b"0.1.0", b"lab-1", image, settings))
    return framed(b"\x03" + number.to_bytes(2, "little") + b"\0\0\x03" + identity + fields)


@pytest.fixture(scope="module")
def long_boot():
    return Script().processes(100).add("heartbeat", 1).wire()


def alerts(events):
    return [event for event in events if "severity" in event]


@pytest.mark.parametrize("between", ["nothing", "restart", "kill", "pruning", "older release"])
@pytest.mark.parametrize(
    ("hashes", "changes"),
    [
        ({}, []),
        ({"image": b"\x09"}, [("image.changed", "0102", "09")]),
        ({"settings": b"\x08"}, [("settings.changed", "feff", "08")]),
    ],
)
def test_a_reboot_and_each_change_give_one_alert(log, long_boot, between, hashes, changes):
    options = {"size": 1024, "keep": 1} if between == "pruning" else {}
    if between == "nothing":
        live = record(log, [long_boot, boot(7, **hashes)])
    else:
        assert alerts(record(log, [long_boot], killed=between == "kill", **options)) == []
        if between == "older release":
            log.write_bytes(link_bytes(log))
        live = record(log, [boot(7, **hashes)], **options)
    reboot, *rest = alerts(live)
    assert (reboot.kind, reboot.previous_boot, reboot.checked) == ("reboot", FIRST, True)
    assert (reboot.boot, reboot.origin, reboot.machine) == (f"{7:016x}", "host", "lab-1")
    assert [(alert.kind, alert.previous_hash, alert.hash) for alert in rest] == changes
    assert alerts(read(files_of(log)[-1])[0]) == [reboot, *rest]
    assert [alert.kind for alert in alerts(record(log, [boot(8, **hashes)]))] == ["reboot"]


def test_a_boot_that_is_joined_late_is_a_reboot_and_the_hashes_wait_for_the_next(log, long_boot):
    record(log, [long_boot])
    late = Script(boot_id=7).processes(2).add("heartbeat", 1).frames()[2:]
    (alert,) = alerts(record(log, late))
    assert (alert.kind, alert.checked, "unchecked" in alert.detail) == ("reboot", False, True)
    kinds = [alert.kind for alert in alerts(record(log, [boot(8, image=b"")]))]
    assert kinds == ["reboot", "image.changed"]


def test_joining_the_same_boot_again_is_no_alert(log, long_boot):
    frames = [frame + END for frame in long_boot.split(END)[:-1]]
    assert alerts(record(log, frames[:3]) + record(log, frames[50:60], killed=True)) == []
    assert alerts(record(log, frames[-3:])) == []


def test_a_recorder_without_a_log_alerts_too(long_boot):
    assert [alert.kind for alert in alerts(Recorder().feed(long_boot + boot(7)))] == ["reboot"]
