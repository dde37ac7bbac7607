"""What the hypervisor's network costs, and the targets."""

from typing import NamedTuple

import underwatch
from tests.bench import costs
from tests.boot.guest import BUILD, machine_with_programs, sh
from tests.boot.network.peers import free_port, serving
from tests.boot.network.test_link import ethernet_machine, next_event, url
from underwatch.orders.pace import seconds_for

DATAGRAMS = 1000
MAX_OVERHEAD = 0.15
LEAST_SPEEDUP = 100


def ticks_for_datagrams():
    """Modelled, for a trusted program and for native Linux. Each datagram must arrive."""

    def burst(machine, environment=""):
        port = peers.sink.getsockname()[1]
        ticks = sh(machine, f"sleep 2; {environment} sockets burst {port} {DATAGRAMS}")
        peers.sink.settimeout(30)
        assert [len(peers.sink.recv(99)) for _ in range(DATAGRAMS + 1)] == [1] + [60] * DATAGRAMS
        return int(ticks)

    with serving() as peers:
        options = {"expose": peers.ports, "kernel": "6.1-generic"}
        with machine_with_programs(trust=BUILD / "programs/sockets", **options) as machine:
            trusted = costs.Run(burst(machine), costs.between_marks(machine, "burst").exits)
        with machine_with_programs(native=True, **options) as machine:
            return trusted.modelled_ticks, burst(machine, "NATIVE=1")


class Dump(NamedTuple):
    link_bytes: int
    seconds: float

    @property
    def speedup(self):
        """Over the least that those bytes take at 115200 baud."""
        return seconds_for(self.link_bytes, 115_200) / self.seconds


def dump_speed(folder):
    """Of an idle guest with 256 MiB, by the hypervisor's own clock and count."""
    with (
        ethernet_machine(port := free_port(), memory=256),
        underwatch.attach(url(folder, port)) as host,
    ):
        next_event(host, "heartbeat")
        before = host.order("status")
        host.dump(folder / "dump")
        after = host.order("status")
    return Dump(*(after[name] - before[name] for name in ("bytes_sent", "uptime")))
