"""Records a real machine from the other end of its cable."""

import collections
import threading
import time
from collections.abc import Iterable, Iterator
from os import PathLike
from typing import TYPE_CHECKING

from underwatch.errors import UnderwatchError
from underwatch.log.event import Event, Notice, NoticeHandler, counted
from underwatch.log.port import POLL_INTERVAL, Port, PortGoneError
from underwatch.log.recorder import Recorder

if TYPE_CHECKING:
    from underwatch.orders.owner import Owner

DEFAULT_BAUD = 115200
DEFAULT_SILENCE = 3.0  # seconds, which is three heartbeats
_MAX_UNREAD = 50_000


class Recording:
    """Iterating yields the events as they come. The answers to orders go to `owner`.

    A thread of its own reads the port, so a slow consumer costs the log nothing.
    """

    def __init__(
        self,
        name: str,
        baud: int,
        log: str | PathLike[str] | None,
        force: bool,
        silence: float,
        on_notice: NoticeHandler,
        owner: "Owner",
    ) -> None:
        self._owner = owner
        self._name, self._baud, self._silence, self._on_notice = name, baud, silence, on_notice
        self._changed = threading.Condition()
        self._unread: collections.deque[Event | Notice] = collections.deque(maxlen=_MAX_UNREAD)
        self._overrun = 0
        self._finished = False
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        self._port: Port | None = Port(name, baud)
        try:
            self._recorder = Recorder(
                log, force=force, append=True, on_notice=self.notify, analysis=owner.hunt
            )
        except BaseException:
            self._port.close()
            raise
        self._thread = threading.Thread(target=self._run, name="underwatch attach", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def send(self, data: bytes) -> None:
        if port := self._port:
            port.write(data)

    def notify(self, notice: Notice) -> None:
        self._queue([notice])

    def __iter__(self) -> Iterator[Event]:
        """Ends after `close`, once every event has been yielded."""
        while (item := self._next()) is not None:
            if isinstance(item, Notice):
                self._on_notice(item)
            else:
                yield item

    def close(self) -> None:
        """Stops recording. Raises the error that stopped it earlier, if no iteration has."""
        self._stopping.set()
        self._thread.join()
        self._raise_failure()

    def _next(self) -> Event | Notice | None:
        with self._changed:
            self._changed.wait_for(lambda: self._unread or self._finished)
            if self._overrun:
                count, self._overrun = counted(self._overrun, "event"), 0
                return Notice("link", f"the reader fell behind by {count}: see the log for them")
            if self._unread:
                return self._unread.popleft()
        self._raise_failure()
        return None

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _publish(self, events: list[Event]) -> None:
        self._owner.hear(events)
        self._owner.history.add(events)
        self._queue(events)

    def _queue(self, items: Iterable[Event | Notice]) -> None:
        with self._changed:
            for item in items:
                self._overrun += len(self._unread) == _MAX_UNREAD
                self._unread.append(item)
            self._changed.notify_all()

    def _run(self) -> None:
        try:
            with self._recorder:
                self._record()
                self._publish(self._recorder.feed(self._owner.link.flush()))
                self._publish(self._recorder.close())
        except Exception as error:
            self._failure = error
        finally:
            if self._port:
                self._port.close()
            self._owner.link.close(str(self._failure or "the recording has ended: attach again"))
            self._owner.history.end()
            with self._changed:
                self._finished = True
                self._changed.notify_all()

    def _record(self) -> None:
        # Any frame counts as a sign of life, since a heartbeat may be queued behind many others.
        last_heard, silent, noise = time.monotonic(), False, False
        while not self._stopping.is_set():
            frames = self._recorder.frames
            data = self._read()
            self._publish(self._recorder.feed(self._owner.link.feed(data)))
            noise |= bool(data)
            if self._recorder.frames > frames:
                if silent:
                    self.notify(Notice("link", "events are arriving"))
                last_heard, silent, noise = time.monotonic(), False, False
            elif not silent and time.monotonic() - last_heard > self._silence:
                silent = True
                self._report_silence(noise)
        if self._port:
            self._publish(self._recorder.feed(self._owner.link.feed(self._read())))

    def _report_silence(self, noise: bool) -> None:
        if self._port is None:
            state = f"{self._name} is gone"
        elif noise:
            state = f"{self._name} delivers bytes but no events"
        else:
            state = f"{self._name} is silent"
        if self._recorder.frames:
            detail = f"no heartbeat for {self._silence:g} s: {state}"
            alert = {"type": "alert", "kind": "heartbeat.missing", "detail": detail}
            self._publish(self._recorder.add({**alert, "severity": "high"}))
        else:
            advice = "boot the machine, or check the cable and --baud"
            self.notify(Notice("link", f"{state}: {advice}"))

    def _read(self) -> bytes:
        if self._port is None:
            try:
                self._port = Port(self._name, self._baud)
            except UnderwatchError:
                self._stopping.wait(POLL_INTERVAL)
                return b""
            self.notify(Notice("link", f"{self._name} is back"))
        try:
            return self._port.read()
        except PortGoneError:
            self._port.close()
            self._port = None
            self.notify(Notice("link", f"{self._name} is gone: waiting for it to return"))
            self._stopping.wait(POLL_INTERVAL)
            return b""
