"""Gives the `trust` service its manifest, and tells it what it must know of Linux."""

import hashlib
import struct
from collections import defaultdict
from collections.abc import Mapping

from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.linux.kernel import Kernel
from underwatch.orders.table import enumeration
from underwatch.probes import Probes
from underwatch.trust.manifest import Manifest
from underwatch.units import PAGE_SIZE

NAME = "trust"
_DIGESTS_AT_ONCE = 128
_MAX_NAME = 64
_MOST_VDSO_PAGES = 16
_NO_KIND = 256

_SITES = {
    "wake": "__sysvec_x86_platform_ipi",
    "stream_poll": "tcp_poll",
    "datagram_poll": "udp_poll",
    "bind": "inet_bind",
    "listen": "inet_listen",
    "stream_connect": "inet_stream_connect",
    "datagram_connect": "inet_dgram_connect",
    "accept": "inet_accept",
    "name": "inet_getname",
    "send": "inet_sendmsg",
    "receive": "inet_recvmsg",
    "shut_down": "inet_shutdown",
    "get_option": "security_socket_getsockopt",
    "control": "inet_ioctl",
    "release": "inet_release",
}
_MEMBERS = {
    "task_flags": "task_struct.thread_info.flags",
    "task_memory": "task_struct.mm",
    "task_pid": "task_struct.tgid",
    "socket_sock": "socket.sk",
    "socket_type": "socket.type",
    "socket_file": "socket.file",
    "socket_queue": "socket.wq.wait",
    "sock_family": "sock.__sk_common.skc_family",
    "sock_protocol": "sock.sk_protocol",
    "sock_network": "sock.__sk_common.skc_net",
    "sock_error": "sock.sk_err",
    "sock_send_timeout": "sock.sk_sndtimeo",
    "sock_receive_timeout": "sock.sk_rcvtimeo",
    "message_name": "msghdr.msg_name",
    "message_name_size": "msghdr.msg_namelen",
    "message_flags": "msghdr.msg_flags",
    "iterator_kind": "msghdr.msg_iter.iter_type",
    "iterator_start": "msghdr.msg_iter.kvec",
    "iterator_offset": "msghdr.msg_iter.iov_offset",
    "iterator_segments": "msghdr.msg_iter.nr_segs",
    "iterator_left": "msghdr.msg_iter.count",
    "poll_function": "poll_table_struct._qproc",
}


def arm_trust(guest: Guest, manifest: Manifest, probes: Probes) -> None:
    """Processes that are trusted under this very manifest stay so."""
    kernel = probes.kernel
    identity = int.from_bytes(hashlib.sha256(manifest.spell().encode()).digest()[:8])
    state = guest.order("trust_manifest", identity=identity)
    if not state["has_card"]:
        raise UnderwatchError("the hypervisor has no network card: set `network` in its settings")
    if not state["has_fences"]:
        raise UnderwatchError("programs can be trusted only on Intel's processors: drop --trust")
    if not state["is_loaded"]:
        _load(guest, manifest, _vdso(kernel))
    _follow_processes(probes)
    _shield(probes)
    sites = {name: kernel.entry_of(kernel.symbols[each]) for name, each in _SITES.items()}
    if old := kernel.symbols.get("inet_sendpage"):
        sites["send_page"] = kernel.entry_of(old)
    places = {name: kernel.memory.translate(each).physical for name, each in sites.items()}
    helpers = {
        name: kernel.symbols["__wake_up" if name == "wake_up" else name]
        for name in enumeration("socket_helper")
    }
    guest.order(
        "arm_trust",
        sites=_in_order("socket_site", sites),
        places=_in_order("socket_site", places),
        helpers=_in_order("socket_helper", helpers),
        facts=_in_order("socket_fact", _facts(kernel)),
        text=kernel.text_physical,
        text_size=kernel.symbols["_etext"] - kernel.symbols["_text"],
    )


def _in_order(names: str, values: Mapping[str, int]) -> bytes:
    return b"".join(values.get(name, 0).to_bytes(8, "little") for name in enumeration(names))


def _facts(kernel: Kernel) -> dict[str, int]:
    types, symbols = kernel.types, kernel.symbols
    facts = {name: types.offset(*path.split(".", 1)) for name, path in _MEMBERS.items()}
    if (current := symbols.get("current_task")) is None:
        current = symbols["pcpu_hot"] + types.offset("pcpu_hot", "current_task")
    kinds = dict(types["iter_type"].enumerators)
    facts |= {"current": current, "one_buffer": kinds.get("ITER_UBUF", _NO_KIND)}
    facts["many_buffers"] = kinds["ITER_IOVEC"]
    if types.has("proto_accept_arg", "flags"):
        facts |= {
            "accept_has_structure": 1,
            "accept_flags": types.offset("proto_accept_arg", "flags"),
        }
    return facts


def _vdso(kernel: Kernel) -> list[bytes]:
    """The kernel patches this library as it boots, so no file has it."""
    image = kernel.symbols["vdso_image_64"]
    data, size = (
        int.from_bytes(
            kernel.memory.read(image + kernel.types.offset("vdso_image", name), 8), "little"
        )
        for name in ("data", "size")
    )
    pages = range(data, data + min(size, _MOST_VDSO_PAGES * PAGE_SIZE), PAGE_SIZE)
    return [hashlib.sha256(kernel.memory.read(page, PAGE_SIZE)).digest() for page in pages]


def _load(guest: Guest, manifest: Manifest, vdso: list[bytes]) -> None:
    def send(programs: int, first_place: int, digests: list[bytes]) -> None:
        for at in range(0, len(digests), _DIGESTS_AT_ONCE):
            place, part = first_place and first_place + at, digests[at : at + _DIGESTS_AT_ONCE]
            guest.order("trust_pages", programs=programs, place=place, digests=b"".join(part))

    users: dict[str, int] = defaultdict(int)
    for index, program in enumerate(manifest.programs):
        limits = (
            (int(each.network.network_address), int(each.network.netmask), *each[2:])
            for each in program.destinations or ()
        )
        guest.order(
            "trust_program",
            name=program.name.encode(errors="replace")[:_MAX_NAME],
            entry=program.entry,
            runs=b"".join(struct.pack("<II", run.start, len(run)) for run in program.runs),
            limited=program.destinations is not None,
            destinations=b"".join(struct.pack("<IIHH", *each) for each in limits),
        )
        for run in program.runs:
            send(1 << index, run.start + 1, [program.pages[page] for page in run])
        send(1 << index, 0, program.code + vdso)
        for name in program.libraries:
            users[name] |= 1 << index
    for name, programs in users.items():
        send(programs, 0, manifest.libraries[name])


def _follow_processes(probes: Probes) -> None:
    probes.add("wake_up_new_task", when='consult("trust_fork", p.mm.pgd, p.tgid)')
    vector = "address_of(current.mm.saved_auxv[0])"
    probes.add(
        "finalize_exec", when=f'consult("trust_exec", {vector}, pid | (current.ptrace != 0) << 32)'
    )


def _shield(probes: Probes) -> None:
    def refuse(function: str, when: str, deed: str, show: str = "") -> None:
        probes.add(
            function,
            when=when,
            show=show,
            returns="-EPERM",
            alert=NAME,
            detail=f"refused to {deed}",
        )

    def is_shielded(task: str) -> str:
        return f'consult("is_shielded", {task}.mm.pgd)'

    # Whoever opens the memory of a process in the midst of its exec keeps it open afterwards.
    probes.define(PTRACE_MODE_ATTACH=2)
    is_starting = "child.in_execve and not child.ptrace"
    reaches = f"mode & PTRACE_MODE_ATTACH and ({is_starting} or {is_shielded('child')})"
    deed = "trace a trusted process or reach its memory"
    refuse("security_ptrace_access_check", reaches, deed, "target=child.tgid")
    refuse("security_ptrace_traceme", is_shielded("current"), deed, "target=pid")
    refuse("do_coredump", is_shielded("current"), "dump a trusted process's core")
    if "open_kcore" in probes.kernel.symbols:
        refuse("open_kcore", "1", "open /proc/kcore, which has the memory of trusted processes")
