"""A real machine at the other end of a cable: recorded, and open to orders."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

from underwatch.errors import UnderwatchError
from underwatch.log.event import Event, Notice, NoticeHandler, warn
from underwatch.log.history import History
from underwatch.log.recorder import DEFAULT_HEAD_INTERVAL, Recorder, check_head_interval
from underwatch.log.rotation import choose_rotation
from underwatch.log.secure_port import SCHEME
from underwatch.orders.link import Link
from underwatch.orders.pace import MAX_LEASE, Pace
from underwatch.orders.services import (
    DEFAULT_MAX_ARGUMENTS,
    Files,
    Names,
    check_max_arguments,
    choose_services,
)
from underwatch.owner.client import Client, LocalGuest
from underwatch.owner.enforcer import choose_policy
from underwatch.owner.owner import Owner
from underwatch.owner.recording import DEFAULT_BAUD, DEFAULT_SILENCE, Recording
from underwatch.paging.pager import DEFAULT_ALERT_RATE, Pager
from underwatch.paths import AnyPath
from underwatch.sockets.server import Server

_MIN_LEASE = 2  # seconds, which is two heartbeats
_CLOSING_PATIENCE = 5
_ETHERNET_BAUD = 100_000_000


class Attachment(LocalGuest):
    """What `attach` returns. Iterating yields the events as they come, and ends after `close`."""

    def __init__(self, recording: Recording, owner: Owner, server: Server) -> None:
        super().__init__(Client(owner))
        self._recording, self._owner, self._server = recording, owner, server

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Event]:
        return iter(self._recording)

    @property
    def socket(self) -> Path | None:
        """Where `connect` reaches this machine, once its hypervisor has been heard."""
        return self._server.path

    @property
    def head(self) -> str | None:
        """The head of the log's hash chain. After `close` it stands for the whole recording."""
        return self._recording.head

    def close(self) -> None:
        """Lets the guest go and stops recording. Raises the error that stopped that earlier."""
        self._server.withdraw()
        try:
            self._owner.close("the attachment is closed: attach again", _CLOSING_PATIENCE)
        finally:
            try:
                self._recording.close()
            finally:
                self._server.close()


def attach(
    port: AnyPath,
    *,
    baud: int = DEFAULT_BAUD,
    log: AnyPath | None = None,
    force: bool = False,
    silence: float = DEFAULT_SILENCE,
    socket: AnyPath | None = None,
    enable: Names = (),
    disable: Names = (),
    kernel: AnyPath | None = None,
    max_arguments: int = DEFAULT_MAX_ARGUMENTS,
    lease: float | None = None,
    inflation: bool = True,
    policy: AnyPath | None = None,
    trace: Names = (),
    trust: Files = (),
    rotate: str | int | None = None,
    keep: int | None = None,
    on_alert: str | Sequence[str] | None = None,
    syslog: AnyPath | None = None,
    webhook: str | None = None,
    alert_rate: int = DEFAULT_ALERT_RATE,
    head_file: AnyPath | None = None,
    head_interval: float = DEFAULT_HEAD_INTERVAL,
    on_notice: NoticeHandler | None = None,
) -> Attachment:
    """Starts to record a device or a pyserial URL, and goes on until it is closed.

    Takes the options of `underwatch attach`; docs/recording.md lists them. Notices reach
    `on_notice` while the caller iterates.
    """
    _check(baud, silence, lease, kernel)
    wanted, rules = choose_services(enable, disable), choose_policy(policy, trace, trust)
    check_head_interval(head_interval)
    if (rotation := choose_rotation(rotate, keep)) and log is None:
        raise UnderwatchError("--rotate divides a log: give --log too")
    pager = Pager(
        on_alert=on_alert,
        syslog=syslog,
        webhook=webhook,
        alert_rate=alert_rate,
        head_file=head_file,
        log=log,
    )

    def make_recorder(notify: NoticeHandler) -> Recorder:
        return Recorder(
            log,
            force=force,
            append=True,
            on_notice=notify,
            analysis=owner.hunt,
            rotation=rotation,
            on_head=pager.head_taker,
            head_interval=head_interval,
        )

    def say(text: str) -> None:
        recording.notify(Notice("machine", text))

    def report(step: str) -> None:
        if (name := step.partition(":")[0]) not in steps:
            steps.add(name)
            recording.notify(Notice("link", step))

    steps: set[str] = set()
    baud = _ETHERNET_BAUD if str(port).lower().startswith(SCHEME) else baud
    link = Link(lambda data: recording.send(data), Pace.of_cable(baud, lease))
    owner = Owner(link, History(), say)
    owner.kernel_hint = None if kernel is None else str(Path(kernel).absolute())
    owner.services.wanted, owner.services.progress = wanted, report
    owner.services.max_arguments = check_max_arguments(max_arguments)
    owner.hunt.may_inflate = inflation
    owner.enforcer.policy = rules
    server = Server(owner, socket, {"exec": _refuse, "stop": _refuse})
    recording = Recording(str(port), baud, make_recorder, silence, on_notice or warn, owner, pager)

    def publish() -> None:
        owner.prepared.wait()
        try:
            server.publish(say)
        except UnderwatchError as error:
            say(str(error))

    recording.start()
    owner.start()
    threading.Thread(target=publish, name="underwatch attach", daemon=True).start()
    return Attachment(recording, owner, server)


def _check(baud: int, silence: float, lease: float | None, kernel: AnyPath | None) -> None:
    if baud <= 0:
        raise UnderwatchError(f"{baud} is no speed: give --baud the one in underwatch.conf")
    if not silence > 0:
        raise UnderwatchError(f"--silence is {silence:g}: give a number of seconds above 0")
    if lease is not None and not _MIN_LEASE <= lease <= MAX_LEASE:
        raise UnderwatchError(f"--lease is {lease:g}: give {_MIN_LEASE} to {MAX_LEASE} seconds")
    if kernel is not None and not Path(kernel).is_file():
        raise UnderwatchError(f"--kernel: there is no {kernel}: name the machine's vmlinuz file")


def _refuse(*_: object, **__: Any) -> NoReturn:
    raise UnderwatchError("only a machine of `underwatch run` can do that: use this one's console")
