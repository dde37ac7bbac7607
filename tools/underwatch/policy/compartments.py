"""The hooks of the `compartments` service. They keep its roster, and refuse by it, with no host."""

from collections.abc import Iterable

from underwatch.guest import Guest
from underwatch.policy import paths
from underwatch.probes import Hit, Probes

NAME = "compartments"
PROGRAMS = "compartments' programs"
LAUNCHER = "/usr/local/bin/uw"
_ALERT = "compartment"

_CONSTANTS = {
    "UW_PRCTL_ENTER": 0x55570003,  # As in introspect/compartments/entry.h.
    "AF_UNIX": 1,
    "S_ISVTX": 0o1000,
    "PTRACE_MODE_ATTACH": 2,
    "PTRACE_MODE_NOAUDIT": 4,
    "CAP_OPT_NOAUDIT": 2,
    "TMPFS_MAGIC": 0x01021994,
    "MQUEUE_MAGIC": 0x19800202,
}
_PRIVILEGES = {
    "load kernel code": {"SYS_MODULE": 16, "BPF": 39, "PERFMON": 38},
    "give raw access to memory or ports": {"SYS_RAWIO": 17},
    "restart the machine or load another kernel": {"SYS_BOOT": 22},
    "change mounts, namespaces or the machine": {"SYS_ADMIN": 21},
}
_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 8, 15, 0x8901, 0x8902
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C


def _device(major: int, minor: int) -> int:
    return major << 20 | minor


# null, zero, full, random and urandom; tty and ptmx. Pseudo-terminals have the major 136.
_HARMLESS = (*(_device(1, minor) for minor in (3, 5, 7, 8, 9)), _device(5, 0), _device(5, 2))

# Each kind of System V object, as the kernel's hooks call it, and its call for control.
_SYSTEM_V = {"msg_queue": "msgctl", "shm": "shmctl", "sem": "semctl"}


def arm_compartments(guest: Guest) -> None:
    with guest.probes(NAME) as probes, probes.replacing():
        guest.order("arm_compartments", launcher=f"#!{LAUNCHER} --confine\n".encode())
        _define(probes)
        _follow_tasks(probes)
        _separate_processes(probes)
        _separate_system_v(probes)
        _separate_posix(probes)
        _separate_sockets(probes)
        _protect_machine(probes)
        _launch(probes, "bprm.file.f_inode.i_mode & S_ISVTX")
        _let_enter(probes)  # Last, so that no member is ever without the rules.


def confine_programs(probes: Probes, programs: Iterable[str]) -> None:
    """From now on these files start in a compartment, under whatever name they are run."""

    def identify(hit: Hit) -> list[paths.Identity]:
        paths.check_root_is_mounted(hit)
        found = []
        for program in programs:
            with paths.look_up(hit, program) as file:
                found.append(paths.identify(hit, file.dentry))
        return found

    _define(probes)
    probes.table("programs").replace(dict.fromkeys(probes.run(identify), 1))
    _launch(probes, f"programs[{paths.identity('bprm.file.f_inode')}]")


def _define(probes: Probes) -> None:
    probes.define(**paths.FLAGS, **_CONSTANTS, mine=_owner("current"))
    # An overlay works for a member with the rights of whoever mounted it.
    probes.define(acts_itself="current.cred == current.real_cred")


def _owner(thing: str) -> str:
    return f'consult("owner", {thing})'


def _is_listed(compartment: str, inode: str) -> str:
    return f'consult("lists", {inode}.i_sb.s_dev << 32 | {compartment}, {inode}.i_ino)'


def _reaches(compartment: str, dentry: str) -> str:
    inodes = f"{dentry}.d_inode", f"{dentry}.d_parent.d_inode"
    return f"({' or '.join(_is_listed(compartment, inode) for inode in inodes)})"


def _refuse(probes: Probes, function: str, when: str, deed: str, show: str = "") -> None:
    probes.add(
        function,
        when=when,
        show=", ".join(filter(None, ["compartment=compartment(current)", show])),
        returns="-EPERM",
        alert=_ALERT,
        detail=f"refused to {deed}",
    )


def _separate(
    probes: Probes, function: str, thing: str, deed: str, when: str = "1", show: str = ""
) -> None:
    """Refuses if the thing is not on the running task's side of the border."""
    show = ", ".join(filter(None, [f"owner=compartment({thing})", show]))
    crosses = f"{thing} and {_owner(thing)} != mine and ({when})"
    _refuse(probes, function, crosses, f"{deed} across a border", show)


def _adopt(probes: Probes, function: str, thing: str, when: str = "1") -> None:
    """A new thing belongs where its maker does. If that cannot be noted, it is not made."""
    probes.add(
        function,
        when=f'({when}) and consult("assign", {thing}, mine) == 0',
        show="compartment=compartment(current)",
        returns="-ENOMEM",
        alert=_ALERT,
        detail="refused a new task or object, since the compartment has too many",
    )


def _release(probes: Probes, function: str, thing: str) -> None:
    probes.add(function, when=f'consult("assign", {thing}, 0) == 0')


def _follow_tasks(probes: Probes) -> None:
    """A task is noted before any other can see it."""
    _release(probes, "security_task_free", "task")
    _adopt(probes, "security_task_alloc", "task")
    announce = 'consult("announce", current, pid)'
    probes.add("schedule_tail", when=f"tid == pid and not current.vfork_done and {announce}")
    probes.add("finalize_exec", when=announce)


def _let_enter(probes: Probes) -> None:
    asks = "option == UW_PRCTL_ENTER"
    is_root = 'current.cred.euid.val == 0 and current.cred.user_ns == symbol("init_user_ns")'
    _refuse(probes, "security_task_prctl", f"{asks} and mine", "enter another compartment")
    _refuse(probes, "security_task_prctl", f"{asks} and not ({is_root})", "let a user enter")
    enter = 'consult("enter", current, arg1) + consult("announce", current, pid)'
    probes.add("security_task_prctl", when=asks, returns=enter)


def _separate_processes(probes: Probes) -> None:
    # Init must be able to shut the machine down, and `uw box run` to pass a signal on.
    is_keeper = "not mine and (pid == 1 or p.real_parent.tgid == pid)"
    target = "target=p.tgid"
    _separate(probes, "security_task_kill", "p", "send a signal", f"not ({is_keeper})", target)
    for setting in ("setrlimit", "setnice", "setscheduler", "setioprio", "movememory"):
        _separate(probes, f"security_task_{setting}", "p", "adjust a process", "mine", target)

    # From outside, one may look as `ps` and `lsof` do. With NOAUDIT, /proc only blanks a field.
    reaches_in = "not mode & PTRACE_MODE_NOAUDIT and (mine or mode & PTRACE_MODE_ATTACH)"
    deed = "trace a process or reach its memory"
    _separate(
        probes, "security_ptrace_access_check", "child", deed, reaches_in, "target=child.tgid"
    )
    _separate(probes, "security_ptrace_traceme", "parent", deed, show="target=parent.tgid")

    # A file signals its owner later, in anyone's context, so it is the naming that is refused.
    names_others = "mine and current.thread_pid.level == 0"
    deed = "have a file signal another process"
    by_fcntl = f"cmd == {_F_SETOWN} and arg not in (0, pid) or cmd == {_F_SETOWN_EX}"
    _refuse(probes, "security_file_fcntl", f"({by_fcntl}) and {names_others}", deed)
    _refuse(probes, "sock_ioctl", f"cmd in ({_FIOSETOWN}, {_SIOCSPGRP}) and {names_others}", deed)
    _refuse(
        probes, "tty_ioctl", f"cmd in ({_TIOCSTI}, {_TIOCLINUX}) and mine", "type into a terminal"
    )


def _separate_system_v(probes: Probes) -> None:
    deed, first = "use a System V object", 'cast("struct kern_ipc_perm *", arg0)'
    for kind, control in _SYSTEM_V.items():
        _release(probes, f"security_{kind}_free", "arg0")
        _adopt(probes, f"security_{kind}_alloc", "arg0")
        _separate(probes, f"security_{kind}_{control}", "arg0", deed, show=f"id={first}.id")
    _separate(probes, "security_ipc_permission", "ipcp", deed, show="id=ipcp.id")


def _separate_posix(probes: Probes) -> None:
    """Shared memory and semaphores are the files in /dev/shm. Queues are files too."""

    def is_object(inode: str) -> str:
        system = f"{inode}.i_sb"
        first_mount = f'container_of({system}.s_mounts.next, "struct mount", "mnt_instance")'
        is_shm = f'{first_mount}.mnt_mountpoint.d_name.name == "shm"'
        return (
            f"({system}.s_magic == MQUEUE_MAGIC or {system}.s_magic == TMPFS_MAGIC and {is_shm})"
            f" and {inode}.i_mode & S_IFMT == S_IFREG"
        )

    for function in ("shmem_evict_inode", "mqueue_evict_inode"):
        _release(probes, function, "inode")
    _adopt(probes, "security_inode_init_security", "inode", is_object("inode"))
    _adopt(probes, "mqueue_create_attr:return", "dentry.d_inode", "retval == 0")

    deed, opened = "use a POSIX object", "file.f_path.dentry"
    is_served = f"not {_owner('file.f_inode')} and {_reaches('mine', opened)}"
    when = f"{is_object('file.f_inode')} and not ({is_served})"
    _separate(probes, "security_file_open", "file.f_inode", deed, when, f"path({opened})")
    for function, dentry in (
        ("mqueue_unlink", "dentry"),
        ("shmem_unlink", "dentry"),
        ("shmem_setattr", "dentry"),
        ("shmem_rename2", "old_dentry"),
        ("shmem_rename2", "new_dentry"),
    ):
        inode = f"{dentry}.d_inode"
        _separate(probes, function, inode, deed, is_object(inode), f"path({dentry})")


def _separate_sockets(probes: Probes) -> None:
    def unix(sock: str) -> str:
        return f'cast("struct unix_sock *", {sock})'

    def serves(sock: str, compartment: str) -> str:
        return f"not {_owner(sock)} and {_reaches(compartment, f'{unix(sock)}.path.dentry')}"

    _release(probes, "unix_sock_destructor", "sk")
    _adopt(probes, "security_socket_post_create", "sock.sk", "family == AF_UNIX")

    deed = "reach a Unix socket"
    when, show = f"not ({serves('other', 'mine')})", f"path({unix('other')}.path)"
    _separate(probes, "security_unix_stream_connect", "other", deed, when, show)
    allowed = (
        f"{unix('sock.sk')}.peer == other.sk",  # It has been judged, or was inherited.
        serves("other.sk", "mine"),
        f"not mine and {serves('sock.sk', _owner('other.sk'))}",  # A service's answer.
    )
    when, show = f"not ({' or '.join(allowed)})", f"path({unix('other.sk')}.path)"
    _separate(probes, "security_unix_may_send", "other.sk", deed, when, show)


def _protect_machine(probes: Probes) -> None:
    def forbid(function: str, when: str, deed: str, show: str = "") -> None:
        _refuse(probes, function, f"({when}) and mine", deed, show)

    for deed, capabilities in _PRIVILEGES.items():
        wanted = f"cap in {[*capabilities.values()]} and not opts & CAP_OPT_NOAUDIT"
        when = f'{wanted} and acts_itself and ns == symbol("init_user_ns")'
        forbid("security_capable", when, deed)
    forbid("security_bpf", "1", "load kernel code")
    forbid("security_kernel_module_request", "acts_itself", "load kernel code", "module=kmod_name")
    for function in ("__x64_sys_setns", "__ia32_sys_setns"):
        if function in probes.kernel.symbols:
            forbid(function, "1", "leave the namespaces")
    if "exportfs_decode_fh_raw" in probes.kernel.symbols:
        forbid("exportfs_decode_fh_raw", "acts_itself", "open a file by its handle")

    # Several settings name a program that the kernel runs outside. Others lift the limits.
    forbid("proc_sys_write", "1", "change the kernel's settings", "path(iocb.ki_filp)")
    forbid("kernfs_fop_write_iter", "1", "change the kernel's settings", "path(iocb.ki_filp)")
    forbid("kernfs_fop_mmap", "1", "give raw access to memory or ports", "path(file)")
    if "write_sysrq_trigger" in probes.kernel.symbols:
        forbid("write_sysrq_trigger", "1", "change the kernel's settings", "path(file)")

    kind, number = "file.f_inode.i_mode & S_IFMT", "file.f_inode.i_rdev"
    is_harmless = f"{number} in {_HARMLESS} or {number} >> 20 == 136"
    is_raw = f"{kind} == S_IFBLK or {kind} == S_IFCHR and not ({is_harmless})"
    forbid("security_file_open", is_raw, "open a disk or a device", "path(file)")


def _launch(probes: Probes, when: str) -> None:
    """The kernel has just read the file's first bytes. It is shown those of a script for `uw`."""
    probes.add(
        "security_bprm_check",
        when=f'({when}) and not mine and not consult("launch", bprm.buf)',
        show="path(bprm.file)",
        returns="-EPERM",
        alert=_ALERT,
        detail="refused to start an untrusted program, for want of a compartment",
    )
