"""Runs commands in the default guest, through its agent. Nothing that it sends is trusted."""

import itertools
from collections.abc import Callable, Sequence

from underwatch.commands import Argument, Capture, Result, Sink, pack_arguments
from underwatch.commands import CommandError as CommandError
from underwatch.emulator.agent_wire import Decoder, Kind, Message, encode
from underwatch.emulator.monitor import Monitor
from underwatch.errors import MachineError
from underwatch.orders.turns import Check, never


class _Job:
    def __init__(self, stdout: Sink | None, stderr: Sink | None) -> None:
        self._output = Capture(stdout, stderr)
        self.outcome: Result | Exception | None = None

    def take(self, message: Message) -> None:
        if message.kind is Kind.STATUS:
            self.outcome = self._output.result(message.payload[0])
        elif message.kind is Kind.GONE:
            self.outcome = MachineError("a rollback undid the command before it ended")
        else:
            self._output.take(message.kind.name.lower(), message.payload)


class Agent:
    def __init__(
        self, send: Sink, monitor: Monitor, on_ready: Callable[[], object] = never
    ) -> None:
        self._send = send
        self._on_ready = on_ready
        self._monitor = monitor
        self._decoder = Decoder()
        self._numbers = itertools.count(1)
        self._jobs: dict[int, _Job] = {}
        self._is_catching_up = False
        self.boots = 0
        self.is_in_interval = False
        """A rollback can cut a message, and its event may come after the pieces."""

    def receive(self, data: bytes) -> None:
        for message in self._decoder.feed(data):
            if message is None:
                if not (self.is_in_interval or self._is_catching_up):
                    self.fail_all("the guest garbled its agent's messages: leave /dev/ttyS3 alone")
            elif message == Message(Kind.GONE):
                self._is_catching_up = False
            elif message.kind is Kind.READY:
                self.fail_all("the guest restarted before the command ended")
                self.boots += 1
                self._on_ready()
            elif (job := self._jobs.get(message.job)) and job.outcome is None:
                try:
                    job.take(message)
                except Exception as error:  # It belongs to the thread that waits for the job.
                    job.outcome = error
        with self._monitor.changed:
            self._monitor.changed.notify_all()

    def catch_up(self) -> None:
        """After a rollback. A command from before the checkpoint goes on, and any other fails."""
        self._is_catching_up = True
        for job in (*self._jobs.copy(), 0):  # There is no job 0, so that one is always answered.
            self._send(encode(Message(Kind.ASK, job)))

    def fail_all(self, reason: str) -> None:
        for job in self._jobs.copy().values():
            job.outcome = job.outcome or MachineError(reason)

    def run(
        self,
        argv: Sequence[Argument],
        timeout: float | None = None,
        stdout: Sink | None = None,
        stderr: Sink | None = None,
        check: Check = never,
    ) -> Result:
        """Whatever cuts the wait short also kills the command."""
        request = Message(Kind.RUN, next(self._numbers), pack_arguments(argv))
        job = self._jobs[request.job] = _Job(stdout, stderr)
        try:
            self._send(encode(request))
            self._monitor.wait(lambda: job.outcome or check(), "the command ended", timeout)
        finally:
            del self._jobs[request.job]
            if not isinstance(job.outcome, Result):
                self._send(encode(Message(Kind.KILL, request.job)))
        if isinstance(job.outcome, Exception):
            raise job.outcome
        assert job.outcome
        return job.outcome

    def power_off(self) -> None:
        self._send(encode(Message(Kind.POWER_OFF)))

    def reboot(self) -> None:
        self._send(encode(Message(Kind.REBOOT)))
