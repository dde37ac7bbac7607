"""Keeps a program and its descendants to a policy, and undoes what they did if they break it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from underwatch.checkpoints import Checkpoint
from underwatch.errors import UnderwatchError
from underwatch.log.event import escaped_text
from underwatch.policy import paths
from underwatch.policy.paths import identity
from underwatch.probes import Hit, Probe, Probes
from underwatch.text import suggest

NAME = "sandbox"
REACTIONS = ("rollback", "offer")
_READ, _WRITE = 1, 2
_SIGKILL, _FMODE_EXEC = 9, 0x20
_MAX_EXECUTABLE = (1 << 31) - 1
_MAX_SYSTEM_CALLS = 1024
_TIMEOUT = 600
_MANUAL_NAMES = {f"new{name}": name for name in ("stat", "fstat", "lstat", "uname")}
_MANUAL_NAMES |= {"umount": "umount2", "sendfile64": "sendfile"}


@dataclass(frozen=True)
class Rules:
    """None allows all."""

    program: str
    executables: frozenset[str]
    read: tuple[str, ...] | None = None
    write: tuple[str, ...] | None = None
    calls: tuple[str, ...] | None = None
    deny_calls: tuple[str, ...] = ()
    on_violation: str = "rollback"
    network: bool = False


class Sandbox:
    """Instances that run at the same time share one checkpoint, from the first's start."""

    def __init__(self, probes: Probes, rules: Rules) -> None:
        self._probes, self._rules = probes, rules
        self._checkpoint: Checkpoint | None = None
        self._start = 0  # The number of the hit at which the checkpoint was taken.
        self._is_violated = False
        self._while_active: list[Probe] = []
        self._numbers = _system_calls(probes)
        for name in (*(rules.calls or ()), *rules.deny_calls):
            if name not in self._numbers:
                remedy = suggest(name, self._numbers)
                raise UnderwatchError(f"the guest's kernel has no system call `{name}`: {remedy}")
        program, rights = probes.run(self._find_files)
        denied = {self._numbers[name] for name in rules.deny_calls}
        allowed = {self._numbers[name] for name in rules.calls or ()} - denied
        probes.define(**paths.FLAGS)
        probes.table("programs").replace({program: 1})
        probes.table("rights").replace(rights)
        probes.table("calls").replace(dict.fromkeys(denied if rules.calls is None else allowed, 1))
        self._members = probes.family("members", on_exit=self._on_exit)
        self._confine_files()
        if self._members.read():  # They were started under an earlier host.
            self._confine_calls()
        is_ours = f"members[pid] or programs[{identity('bprm.file.f_inode')}]"
        self._watch("security_bprm_check", is_ours, self._on_exec)

    def _find_files(self, hit: Hit) -> tuple[paths.Identity, dict[paths.Identity, int]]:
        def identify(path: str) -> paths.Identity:
            with paths.look_up(hit, path) as found:
                return paths.identify(hit, found.dentry)

        paths.check_root_is_mounted(hit)
        rights = dict.fromkeys(map(identify, self._rules.read or ()), _READ)
        rights |= dict.fromkeys(map(identify, self._rules.write or ()), _READ | _WRITE)
        return identify(self._rules.program), rights

    def _watch(self, function: str, when: str, callback: Callable[[Hit], None]) -> Probe:
        return self._probes.add(function, callback, when=when, timeout=_TIMEOUT, otherwise="-EPERM")

    def _forbid(self, function: str, when: str, deed: str, file: str = "") -> Probe:
        violate = partial(self._violate, deed=deed, file=file)
        return self._watch(function, f"members[current.tgid] and ({when})", violate)

    def _confine_files(self) -> None:
        rules, rights = self._rules, "within(file.f_path.dentry, rights)"
        if rules.read is not None:
            when = (
                f"not file.f_flags & {_FMODE_EXEC} and file.f_mode & 1 and not {rights} & {_READ}"
            )
            self._forbid("security_file_open", when, "read", "file")
        if rules.write is not None:
            when = f"file.f_mode & FMODE_WRITE and not {rights} & {_WRITE}"
            self._forbid("security_file_open", when, "write", "file")
            for function, dentry, deed in paths.CHANGES + paths.REMOVALS + paths.CREATIONS:
                if function in self._probes.kernel.symbols or function not in paths.NEWER:
                    self._forbid(function, f"not within({dentry}, rights) & {_WRITE}", deed, dentry)

    def _confine_calls(self) -> None:
        """Every process pays for these, so they are there only while an instance runs."""
        rules = self._rules
        if not self._while_active and (rules.calls is not None or rules.deny_calls):
            when = "calls[nr]" if rules.calls is None else "not calls[nr]"
            self._while_active = [self._forbid("x64_sys_call", when, "call")]
            for other in ("ia32_sys_call", "x32_sys_call"):
                if other in self._probes.kernel.symbols:
                    self._while_active.append(self._forbid(other, "1", "make a 32-bit call"))

    def _on_exec(self, hit: Hit) -> None:
        pid, members = hit["pid"], self._members.read()
        if hit.number == self._start and self._has_checkpoint():
            hit.returns("-EPERM")  # A rollback has brought back the start of it all.
            self._end()
            return
        is_allowed = (digest := _sha256(hit)) in self._rules.executables
        if pid in members:
            if not is_allowed or self._is_violated:
                self._violate(hit, f"run, with the SHA-256 {digest},", "bprm.file")
        elif not is_allowed or (self._is_violated and self._has_checkpoint()):
            hit.returns("-EPERM")
            reason = "a violation awaits its rollback" if is_allowed else f"its SHA-256 is {digest}"
            self._probes.alert(NAME, f"{self._rules.program} was not started, since {reason}")
        else:
            if not self._has_checkpoint():
                self._start, self._is_violated = hit.number, False
                self._checkpoint = hit.guest.checkpoint(network=self._rules.network)
            self._members[pid] = 1
            self._confine_calls()

    def _on_exit(self, hit: Hit) -> None:
        if not self._members.read() and not self._is_violated:
            self._end()

    def _violate(self, hit: Hit, deed: str, file: str = "") -> None:
        hit.returns("-EPERM")
        if file:
            deed += f" {escaped_text(hit[f'path({file})'] or b'?')}"
        elif deed == "call":
            names, number = {each: name for name, each in self._numbers.items()}, hit["nr"]
            deed += f" {names.get(number, number)}"
        culprit = f"{escaped_text(hit['comm'] or b'?')} (pid {hit['pid']})"
        checkpoint = self._checkpoint if self._has_checkpoint() else None
        rolls_back = checkpoint and self._rules.on_violation == "rollback" and self._is_newest()
        offer = "; `underwatch rollback` undoes its work" if checkpoint else ""
        outcome = "rolled back" if rolls_back else f"killed{offer}"
        self._probes.alert(NAME, f"{outcome}: {culprit} tried to {deed}")
        self._is_violated = True
        if checkpoint and rolls_back:
            hit.roll_back(checkpoint)
        for pid in [key for key in self._members.read() if isinstance(key, int)]:
            task = hit.call("find_pid_ns", pid, hit['symbol("init_pid_ns")'])
            hit.call("kill_pid", task, _SIGKILL, 1)

    def _has_checkpoint(self) -> bool:
        """The user may have ended it."""
        open = [each["number"] for each in self._probes.guest.checkpoints().open]
        return self._checkpoint is not None and self._checkpoint.number in open

    def _is_newest(self) -> bool:
        newest = self._probes.guest.checkpoints().open[-1]["number"]
        return self._checkpoint is not None and self._checkpoint.number == newest

    def _end(self) -> None:
        """One under a later checkpoint stays open, for the user to end."""
        if self._checkpoint and self._has_checkpoint() and self._is_newest():
            self._checkpoint.commit(warn=lambda text: None)
        self._checkpoint, self._is_violated = None, False
        while self._while_active:
            self._while_active.pop().lift()


def _sha256(hit: Hit) -> str:
    """Nobody can write to a file that is being executed, so these are the bytes that will run."""
    buffer = bytearray(8)
    size = hit.call("kernel_read_file", hit["bprm.file"], 0, buffer, _MAX_EXECUTABLE, 0, 0)
    if size < 0:
        return "unknown"
    address = int.from_bytes(buffer, "little")
    try:
        return hit.memory(address).hash(address, size).hex()
    finally:
        hit.call("vfree", address)


def _system_calls(probes: Probes) -> dict[str, int]:
    """By the kernel's own table, with the names of the manual where those differ."""
    kernel, numbers = probes.kernel, dict[str, int]()
    names: dict[int, list[str]] = {}
    for symbol in kernel.symbols:
        if symbol.name.startswith("__x64_sys_"):
            names.setdefault(symbol.address, []).append(symbol.name.removeprefix("__x64_sys_"))
    table = kernel.memory.read(kernel.symbols["sys_call_table"], 8 * _MAX_SYSTEM_CALLS)
    for number in range(_MAX_SYSTEM_CALLS):
        if not (found := names.get(int.from_bytes(table[8 * number :][:8], "little"))):
            break
        for name in found:
            numbers.setdefault(_MANUAL_NAMES.get(name, name), number)
    return numbers
