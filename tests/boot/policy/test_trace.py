"""`--trace`, against a script whose every step is known."""

from tests.boot.guest import sh

FILES = """
mkdir /tmp/t; cd /tmp/t; echo one > a; echo two >> a; read x < a; truncate -s 1 a; chmod 600 a
ln a b; ln -s a c; mv b d; rm a c d; cd /; rmdir /tmp/t
"""
NET = """
ip link set lo up; echo hello | nc -l -p 4321 &
until netstat -ltn | grep -q :4321; do sleep 0.01; done; nc 127.0.0.1 4321 < /dev/null; wait
nc ::1 4322 || true; nslookup -timeout=1 -retry=1 -type=a x 127.0.0.9 || true
"""


def test_files_that_are_opened_changed_and_removed(machine, news):
    with machine.enforce(trace="files"):
        sh(machine, FILES)
    hits = [e for e in news("probe.hit") if e.path.startswith("/tmp/t")]
    seen = [
        " ".join(
            [e.probe.removeprefix("file."), *(e[k] for k in ("path", "access", "to") if k in e)]
        )
        for e in hits
    ]
    assert [text.replace("/tmp/t/", "") for text in seen] == [
        "create /tmp/t",
        *("create a", "open a write", "write a", "open a write", "write a", "open a read"),
        *("open a write", "truncate a", "chmod a", "create b", "create c", "rename b d"),
        *("remove a", "remove c", "remove d", "remove /tmp/t"),
    ]


def test_connections(machine, news):
    with machine.enforce(trace="net"):
        assert "hello" in sh(machine, NET)
    hits = news("probe.hit")
    seen = {(e.probe, e.socket, e.host, e.port) for e in hits}
    assert seen >= {
        ("net.connect", "stream", "127.0.0.1", 4321),
        ("net.connect", "stream", "::1", 4322),
        ("net.connect", "datagram", "127.0.0.9", 53),
    }
    (listening,), (accepted,) = (
        [e for e in hits if e.probe == f"net.{name}"] for name in ("listen", "accept")
    )
    assert listening.port == accepted.local_port == 4321
    assert (accepted.host, accepted.pid) == ("127.0.0.1", listening.pid)
