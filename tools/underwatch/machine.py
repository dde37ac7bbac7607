"""An emulated machine, with the hypervisor under its guest."""

import re
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from underwatch.commands import Argument, CommandError, Result, Sink
from underwatch.emulator.assembly import Assembly
from underwatch.emulator.cache import Progress
from underwatch.emulator.hardware import Ending
from underwatch.emulator.monitor import Monitor
from underwatch.emulator.observer import Observer
from underwatch.emulator.options import Options, Plan
from underwatch.emulator.run_record import RunRecord
from underwatch.emulator.shutdown import LAST_WORDS, STOPPED, Shutdown
from underwatch.errors import MachineError, UnderwatchError
from underwatch.log import Event, Notice
from underwatch.orders.errors import LinkError
from underwatch.orders.link import Link
from underwatch.orders.pace import Pace
from underwatch.orders.turns import Check, never
from underwatch.owner.client import Client, LocalGuest
from underwatch.owner.owner import Owner
from underwatch.paths import AnyPath
from underwatch.sockets.server import Call, Request, Server

BOOT_TIMEOUT = 600  # Seconds, for a machine without a timeout of its own.
REPORTER = ("/bin/uw", "report", "--background")


class Machine(LocalGuest):
    """Takes the options of `underwatch run` as keyword arguments; docs/running.md lists them.

    `on_event` and `on_notice` are called from another thread, and the machine waits for them.
    """

    def __init__(
        self,
        *,
        on_event: Callable[[Event], object] | None = None,
        on_notice: Callable[[Notice], object] | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> None:
        self._plan = Plan(Options(**options))
        self._progress = progress or (lambda step: None)
        self._monitor = Monitor()
        self._observer = Observer(self._monitor, on_event, on_notice)
        self._record = RunRecord(self._plan)
        self._resources = ExitStack()
        self._assembly: Assembly | None = None
        self._stopped = False
        self._stopping = threading.Lock()
        self._stop_failure: UnderwatchError | None = None
        self._owner = self._make_owner()
        commands: dict[str, Request] = {
            "exec": self._exec_for_client,
            "stop": lambda call: self._halt(),
        }
        self._server = Server(self._owner, self._plan.options.socket, commands)
        super().__init__(Client(self._owner))

    def _make_owner(self) -> Owner:
        options = self._plan.options
        link = Link(self._send_order, Pace.of_emulator(options.baud), self._check_link)
        if self._plan.lends_link:
            link.close("the link is lent to a cable: give orders at its other end")
        owner = Owner(link, self._observer.history, self._observer.warn)
        owner.prepares_at_boot = not self._plan.has_agent  # The agent tells when the kernel is up.
        owner.services.max_arguments = options.max_arguments
        owner.enforcer.policy = self._plan.policy
        if self._plan.has_agent:
            owner.services.start_reporter = self._start_reporter
        return owner

    def _start_reporter(self, check: Check = never) -> None:
        result = self._running.agent.run(REPORTER, None, None, None, check)
        if result.status != 0:
            raise CommandError(REPORTER, result)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.stop()
        except UnderwatchError as later:
            if error is None:
                raise
            self._observer.warn(str(later))

    def start(self) -> Self:
        """Boots, and returns once the services are active and the guest takes commands."""
        if self._assembly or self._stopped:
            raise UnderwatchError("a Machine starts only once: make another")
        try:
            self._resources.callback(self._observer.history.end)
            self._record.survey(self._progress)
            self._assembly = assembly = Assembly(
                self._plan,
                self._monitor,
                self._observer,
                self._owner,
                self._resources,
                self._progress,
            )
            self._resources.callback(
                lambda: self._record.end(assembly.recorder, self._monitor.failure)
            )
            self._resources.callback(self._owner.close, STOPPED, 0)
            if self._plan.has_agent:
                self._observer.interval.agent = assembly.agent
                assembly.transfer.on_collected = self._record.collected
            self._wait_for_boot()
            self._record.begin(assembly.recorder)
            self._resources.callback(self._server.withdraw)
            self._server.publish(self._observer.warn)
        except BaseException as error:
            self._stopped = True
            if self._monitor.failure:  # One port has told of it, and the other may be about to.
                self._monitor.linger(lambda: False, LAST_WORDS)
            self._resources.close()
            if isinstance(error, OSError):
                raise MachineError(f"cannot prepare the machine: {error}") from error
            raise
        return self

    def _wait_for_boot(self) -> None:
        options, observer = self._plan.options, self._observer
        timeout = None if options.timeout else BOOT_TIMEOUT
        if not options.native and not self._plan.link_is_ethernet:
            goal = "the hypervisor started"
            self._monitor.wait(lambda: observer.watched or observer.unwatched, goal, timeout)
        if self._plan.has_agent:
            goal = "the guest came up; --console FILE shows how far it got"
            self._monitor.wait(lambda: self._running.agent.boots, goal, timeout)
            observer.guest_is_up = True
        if not self._plan.lends_link:
            services = self._owner.services
            services.progress = self._progress
            services.await_names(never, 0 if self._plan.has_agent else BOOT_TIMEOUT)
            services.progress = None
            self._owner.start()
        elif self._plan.has_agent and "hidden" in self._plan.services:
            self._start_reporter()

    def stop(self) -> None:
        """Collects files, powers the guest off and drains the log.

        Raises if the machine failed and no call has said so yet.
        """
        try:
            self._halt()
        except UnderwatchError:
            self._stop_failure = None
            raise
        finally:
            self._server.close()
        failure, self._stop_failure = self._stop_failure, None
        if failure:
            raise failure

    def _halt(self) -> None:
        """A client may do this too. Its failure is then kept for `stop`."""
        with self._stopping:
            if self._stopped or not self._assembly:
                return
            self._stopped = True
            self._server.withdraw()
            monitor = self._monitor
            try:
                with self._resources:
                    Shutdown(self._plan, self._assembly, monitor, self._observer, self._owner).run()
                if not monitor.failure_is_known:
                    monitor.raise_failure()
            except UnderwatchError as error:
                self._stop_failure = error
                raise

    @property
    def socket(self) -> Path | None:
        """Where `connect` reaches this machine while it runs."""
        return self._server.path

    def device(self, disk: int, partition: int | None = None) -> str:
        """The default guest's name for a disk, counted from 0, or for a partition of it."""
        return self._plan.controller.device(disk, partition)

    @property
    def head(self) -> str | None:
        """The head of the log's hash chain. After `stop` it stands for the whole log."""
        return self._assembly.recorder.head if self._assembly else None

    def wait(self, timeout: float | None = None) -> Ending:
        """Waits for the machine to end by itself, and returns "power-off" or "reset"."""
        self._wait(lambda: self._monitor.ending, "the guest powered off", timeout)
        self._monitor.raise_failure()
        assert self._monitor.ending
        return self._monitor.ending

    def exec(
        self,
        argv: Sequence[Argument],
        *,
        timeout: float | None = None,
        check: bool = False,
        stdout: Sink | None = None,
        stderr: Sink | None = None,
    ) -> Result:
        """Runs a command as root. Output is captured, or else passed to a callback as it comes.

        After a timeout the command's process group is killed, and the machine stays usable.
        """
        run = partial(self._ready_guest().agent.run, argv, timeout)
        result = self._record.command(argv, stdout, stderr, run)
        if check and result.status != 0:
            raise CommandError(argv, result)
        return result

    def read_file(self, path: str, *, timeout: float | None = None) -> bytes:
        """The content of a file in the guest, one in /proc or /sys too."""
        return self._ready_guest().transfer.read_file(path, timeout)

    def collect(self, source: str, target: AnyPath, *, timeout: float | None = None) -> None:
        """Takes a file or folder out of the guest now, as `--collect` does at the end."""
        self._ready_guest().transfer.collect(source, str(target), timeout, self._observer.warn)

    def send_frame(self, frame: bytes) -> None:
        """Puts an Ethernet frame on the machine's network cable, whatever it holds."""
        if not (gateway := self._running.gateway):
            raise UnderwatchError("this machine has no network: add --expose")
        gateway.send(frame)

    def reboot(self, timeout: float | None = BOOT_TIMEOUT) -> None:
        """Restarts the guest in order, and returns once it takes commands again."""
        if not self._plan.options.restart:
            raise UnderwatchError("a reset ends this machine: make it with restart=True")
        agent = self._ready_guest().agent
        boots = agent.boots
        agent.reboot()
        interval = self._observer.interval
        self._wait(
            lambda: agent.boots > boots or (interval.is_open and interval.obstacle),
            "the guest came up again",
            timeout,
        )
        self._ready_guest()

    def wait_for(self, type: str, *, timeout: float | None = None, **fields: object) -> Event:
        """The first event, past or to come, of this type and with these fields."""
        position = 0
        found: list[Event] = []

        def search() -> list[Event]:
            nonlocal position
            fresh, position = self._observer.history.since(position), self._observer.history.count
            wanted = {"type": type, **fields}.items()
            found.extend(event for event in fresh if wanted <= event.items())
            return found

        self._wait(search, f"a {type} event came", timeout)
        self._monitor.failure_is_known |= type == "panic"
        return found[0]

    @property
    def console(self) -> str:
        """The last mebibyte of the console. It is the guest's text, and unsafe in a terminal."""
        with self._monitor.changed:
            return self._observer.console.text

    def wait_for_console(self, pattern: str, *, timeout: float | None = None) -> re.Match[str]:
        """The first match, past or to come, of a regular expression on the console."""
        found: list[re.Match[str]] = []

        def search() -> list[re.Match[str]]:
            if match := re.search(pattern, self.console):
                found.append(match)
            return found

        self._wait(search, f"the console showed {pattern!r}", timeout)
        return found[0]

    @property
    def link_text(self) -> str:
        """The lines of plain text on the hypervisor's link, such as the loader's."""
        with self._monitor.changed:
            return "".join(re.findall(r"(?<![ -~])[ -~]+\n", self._observer.link.text))

    def _news(self, position: int, timeout: float | None) -> tuple[list[Event], int]:
        monitor, history = self._monitor, self._observer.history
        self._wait(
            lambda: history.count > position or monitor.ending, "another event came", timeout
        )
        with monitor.changed:
            fresh, position = history.since(position), history.count
        if not fresh:
            monitor.raise_failure()
        return fresh, position

    def _send_order(self, data: bytes) -> None:
        if link := self._running.link:
            link.send(data)

    def _check_link(self) -> None:
        _ = self._running
        if self._plan.options.native and not self._observer.watched:
            raise LinkError("this machine has no hypervisor to take orders: drop --native")
        if self._observer.unwatched:
            raise LinkError("the machine booted unwatched: mend what the loader reported")
        self._monitor.check("the order was answered")

    def _exec_for_client(self, call: Call, argv: list[bytes], timeout: float | None) -> int:
        stdout, stderr = (partial(call.stream, name) for name in ("stdout", "stderr"))
        run = partial(self._ready_guest(call).agent.run, argv, timeout, check=call)
        return self._record.command(argv, stdout, stderr, run).status

    def _wait(self, done: Callable[[], object], goal: str, timeout: float | None) -> None:
        _ = self._running
        self._monitor.wait(done, goal, timeout)

    @property
    def _running(self) -> Assembly:
        if not self._assembly:
            raise UnderwatchError("the machine has not started: call start(), or use `with`")
        return self._assembly

    def _ready_guest(self, check: Check = never) -> Assembly:
        """A pause that another client or thread will end is no obstacle: the command waits."""
        if not self._plan.has_agent:
            raise UnderwatchError("only the default guest takes commands: drop --boot-disk")
        self._check_not_pausing()
        if self._owner.claims.kept.paused:
            raise UnderwatchError("the guest is paused: run `underwatch resume` first")
        if obstacle := self._observer.interval.obstacle:
            raise MachineError(obstacle)
        if self._owner.enforcer.is_due:  # No command may start ahead of the policy.
            self._owner.services.await_names(check, 0)
        with suppress(UnderwatchError):  # The owner's own thread reports that.
            self._owner.services.prepare(check)
        return self._running
