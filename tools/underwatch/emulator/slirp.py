"""libslirp, which turns a guest's frames into the host's socket calls. One thread uses it."""

import ctypes
import select
import time
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_bool, c_int, c_size_t, c_uint32, c_void_p
from ipaddress import IPv4Address, IPv4Network

from underwatch.errors import UnderwatchError

_LOOPBACK = IPv4Address("127.0.0.1")
_EVENTS = (select.POLLIN, select.POLLOUT, select.POLLPRI, select.POLLERR, select.POLLHUP)
_LONGEST_WAIT = 100  # milliseconds

_Send = CFUNCTYPE(ctypes.c_ssize_t, c_void_p, c_size_t, c_void_p)
_Clock = CFUNCTYPE(ctypes.c_int64, c_void_p)
_Ignored = CFUNCTYPE(c_int)
_AddPoll = CFUNCTYPE(c_int, c_int, c_int, c_void_p)
_GetEvents = CFUNCTYPE(c_int, c_int, c_void_p)


class _Callbacks(ctypes.Structure):
    _fields_ = (("send", _Send), ("complain", _Ignored), ("clock", _Clock), ("rest", _Ignored * 6))


class _Config(ctypes.Structure):
    """Version 1 of SlirpConfig."""

    _fields_ = (
        ("version", c_uint32),
        ("restricted", c_int),
        ("has_ipv4", c_bool),
        *((name, c_uint32) for name in ("network", "mask", "host")),
        ("of_ipv6", c_uint32 * 10),
        ("names", c_void_p * 4),
        *((name, c_uint32) for name in ("first_lease", "name_server")),
        ("rest", c_void_p * 7),
    )


def _in_addr(address: IPv4Address) -> int:
    return int.from_bytes(address.packed, "little")


class Slirp:
    def __init__(
        self,
        network: IPv4Network,
        host: IPv4Address,
        name_server: IPv4Address,
        guest: IPv4Address,
        send: Callable[[bytes], object],
    ) -> None:
        """`host` stands for the host's loopback. DHCP gives the other addresses out."""
        try:
            self._library = ctypes.CDLL("libslirp.so.0")
        except OSError:
            raise UnderwatchError(
                "this host lacks libslirp: on Debian, `apt install libslirp0`"
            ) from None

        def on_frame(frame: int, size: int, _: object) -> int:
            send(ctypes.string_at(frame, size))
            return size

        ignored = _Ignored(lambda: 0)  # Only IPv6 needs timers.
        clock = _Clock(lambda _: time.monotonic_ns())
        self._callbacks = _Callbacks(_Send(on_frame), ignored, clock, (ignored,) * 6)
        addresses = map(_in_addr, (network.network_address, network.netmask, host))
        config = _Config(1, 0, True, *addresses)
        config.first_lease, config.name_server = _in_addr(guest), _in_addr(name_server)
        self._library.slirp_new.restype = POINTER(c_void_p)
        self._self = self._library.slirp_new(
            ctypes.byref(config), ctypes.byref(self._callbacks), None
        )
        self._guest = guest
        self._wanted: dict[int, int] = {}
        self._found: dict[int, int] = {}
        self._add_poll, self._get_events = _AddPoll(self._want), _GetEvents(self._tell)

    def forward(self, host_port: int, guest_port: int) -> bool:
        loopback, guest = (c_uint32(_in_addr(each)) for each in (_LOOPBACK, self._guest))
        add = self._library.slirp_add_hostfwd
        return bool(add(self._self, False, loopback, host_port, guest, guest_port) == 0)

    def take(self, frame: bytes) -> None:
        self._library.slirp_input(self._self, frame, len(frame))

    def wait(self, others: dict[int, int]) -> dict[int, int]:
        """Polls its own descriptors with these, does what is due, and gives the events of all."""
        self._wanted, timeout = dict(others), c_uint32(_LONGEST_WAIT)
        self._library.slirp_pollfds_fill(self._self, ctypes.byref(timeout), self._add_poll, None)
        poll = select.poll()
        for descriptor, events in self._wanted.items():
            poll.register(descriptor, events)
        self._found = dict(poll.poll(timeout.value))
        self._library.slirp_pollfds_poll(self._self, False, self._get_events, None)
        return self._found

    def close(self) -> None:
        self._library.slirp_cleanup(self._self)

    def _want(self, descriptor: int, events: int, _: object) -> int:
        self._wanted[descriptor] = sum(each for at, each in enumerate(_EVENTS) if events >> at & 1)
        return descriptor

    def _tell(self, descriptor: int, _: object) -> int:
        events = self._found.get(descriptor, 0)
        return sum(1 << at for at, each in enumerate(_EVENTS) if events & each)
