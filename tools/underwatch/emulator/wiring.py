"""What the user asks of a machine's network, and what the guest needs for that."""

import re
from collections.abc import Iterable, Mapping

from underwatch.emulator.gateway import GUEST, HOST, HOST_NAME, NAME_SERVER, NETWORK
from underwatch.emulator.rootfs import FILES, RootTree
from underwatch.errors import UnderwatchError
from underwatch.paths import AnyPath

Ports = int | str | Iterable[int | str]
Forwards = str | Mapping[int, int] | Iterable[str | tuple[int, int]]

# The agent runs it at each boot.
_SCRIPT = f"""modprobe e1000
ip address add {GUEST}/{NETWORK.prefixlen} dev eth0
ip link set eth0 up
ip route add default via {HOST}
for try in $(seq 100); do grep -q up /sys/class/net/eth0/operstate || sleep 0.05; done
"""


def read_ports(given: Ports) -> set[int]:
    lists = [given] if isinstance(given, int | str) else given
    return {_port(each, "--expose", each) for ports in lists for each in str(ports).split(",")}


def read_forwards(given: Forwards) -> list[tuple[int, int]]:
    items = [given] if isinstance(given, str) else given
    forwards = []
    for item in items.items() if isinstance(items, Mapping) else items:
        host, guest = item.partition(":")[::2] if isinstance(item, str) else item
        option = "--forward HOSTPORT:GUESTPORT"
        forwards.append((_port(host, option, item), _port(guest, option, item)))
    return forwards


def _port(text: object, option: str, given: object) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,5}\s*", str(text)) or not 0 < int(str(text)) < 1 << 16:
        raise UnderwatchError(f"{option} is {given!r}: give ports from 1 to 65535")
    return int(str(text))


def equip(root: RootTree, *, has_card: bool, trusted: Iterable[AnyPath]) -> None:
    from underwatch.trust.building import files_needed

    root.write("/etc/hosts", f"{FILES['etc/hosts']}{HOST} {HOST_NAME}\n")
    root.write("/etc/resolv.conf", f"nameserver {NAME_SERVER}\n")
    if has_card:
        root.write("/etc/network.sh", _SCRIPT)
    for path, source in files_needed(trusted).items():
        root.install(source, path)
