"""Ready-made probes, which show the files and the connections that programs use."""

from collections.abc import Iterable

from underwatch.errors import UnderwatchError
from underwatch.orders.services import split_names
from underwatch.policy.paths import FLAGS
from underwatch.probes import Probes
from underwatch.text import suggest

_AF_INET, _AF_INET6 = 2, 10


def _files(probes: Probes) -> None:
    probes.define(**FLAGS)
    # Only the first write after each opening is shown. A `struct file` is soon used again.
    probes.table("written", learned=True)
    probes.add("security_file_free", when="file.f_mode & FMODE_WRITE and written.remove(file)")
    access = 'access=choice(file.f_mode & 3, "none", "read", "write", "read-write")'
    probes.add(f"security_file_open(path(file), {access})", name="file.open")
    first = "not written.add(iocb.ki_filp)"
    probes.add("generic_write_checks(path(iocb.ki_filp))", when=first, name="file.write")
    shared = "flags & 1 and prot & 2 and file and not written.add(file)"
    probes.add("security_mmap_file(path(file))", when=shared, name="file.write")
    for name, function, fetches in (
        ("write", "vfs_fallocate", "path(file)"),
        ("truncate", "security_path_truncate", "path(path)"),
        ("create", "security_path_mknod", "path(dir, dentry)"),
        ("create", "security_path_mkdir", "path(dir, dentry)"),
        ("create", "security_path_symlink", "path(dir, dentry), target=old_name"),
        (
            "create",
            "security_path_link",
            "path(new_dir, new_dentry), target=path(new_dir, old_dentry)",
        ),
        ("chmod", "security_path_chmod", "path(path), mode"),
        ("chown", "security_path_chown", "path(path), owner=uid.val, group=gid.val"),
        (
            "rename",
            "security_path_rename",
            "path(old_dir, old_dentry), to=path(new_dir, new_dentry)",
        ),
        ("remove", "security_path_unlink", "path(dir, dentry)"),
        ("remove", "security_path_rmdir", "path(dir, dentry)"),
    ):
        probes.add(function, show=fetches, name=f"file.{name}")
    if "security_file_truncate" in probes.kernel.symbols:  # Since Linux 6.2, for open files.
        probes.add("security_file_truncate(path(file))", name="file.truncate")


def _net(probes: Probes) -> None:
    for family, given, own, peer in (
        (_AF_INET, 'at("struct sockaddr_in", {}).sin', "skc_rcv_saddr", "skc_daddr"),
        (_AF_INET6, 'at("struct sockaddr_in6", {}).sin6', "skc_v6_rcv_saddr", "skc_v6_daddr"),
    ):

        def shown(socket: str, host: str, port: str) -> str:
            protocol = f"choice({socket}.sk.sk_type, '', 'stream', 'datagram', 'raw')"
            return f"socket={protocol}, host=ip({host}), port={port}"

        to, common = given.format("address"), "{}.sk.__sk_common"
        probes.add(
            "security_socket_connect",
            when=f"address.sa_family == {family}",
            show=shown("sock", f"{to}_addr", f"port({to}_port)"),
            name="net.connect",
        )
        to = given.format("msg.msg_name")
        probes.add(
            "security_socket_sendmsg",
            when=f"msg.msg_name and {to}_family == {family}",
            show=shown("sock", f"{to}_addr", f"port({to}_port)") + ", size",
            name="net.send",
        )
        sock, new = common.format("sock"), common.format("newsock")
        probes.add(
            "security_socket_listen",
            when=f"{sock}.skc_family == {family}",
            show=shown("sock", f"{sock}.{own}", f"{sock}.skc_num"),
            name="net.listen",
        )
        probes.add(
            "inet_accept:return",
            when=f"retval == 0 and {new}.skc_family == {family}",
            show=shown("newsock", f"{new}.{peer}", f"port({new}.skc_dport)")
            + f", local_port={new}.skc_num",
            name="net.accept",
        )


TRACES = {"files": _files, "net": _net}


def check_traces(names: Iterable[str]) -> list[str]:
    for name in (names := split_names(names)):
        if name not in TRACES:
            raise UnderwatchError(f"`{name}` cannot be traced: {suggest(name, TRACES)}")
    return list(dict.fromkeys(names))
