"""Logs for the tests of queries and exports."""

from tests.python.log.encoder import ROOT, Script
from underwatch import read_log

SAMPLES = sorted((ROOT / "tests/python/log/samples").glob("version-*.uwlog"))

HOSTILE = [
    b"<img src=x onerror=alert(1)></script>",
    b"\x1b]0;title\x07\x1b[2J",
    b"=cmd|' /C calc'!A0",
    b" \t@SUM(1)",
    b"-2+3",
    b"a;=1+1",
    b"'); drop view mark; --",
    b'say "hi", and\r\ngo on',
    b"\xff\xfe\xc3(",
    rb"\x41 is no A",
    "\u202eevil \u00e9 \U0001f600".encode(),
    b"nul\0byte",
    b"",
]


def hostile_boot():
    script = Script()
    for space, text in enumerate(HOSTILE, 1):
        script.add("process.start", space, 0x1000).add("mark", text, 0, 0)
        script.add("process.exec", space, 80 + space, 1, 0, text, text + b"\0", text, 0, 0, 0, 0)
    return script.wire()


def ignore(_notice):
    pass


def events_of(paths, **selection):
    return list(read_log(paths, on_notice=ignore, **selection))
