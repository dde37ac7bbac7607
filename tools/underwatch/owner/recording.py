"""Records a real machine from the other end of its cable."""

import collections
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from underwatch.errors import UnderwatchError
from underwatch.log.changes import host_alert, missing_heartbeat
from underwatch.log.event import Event, Notice, NoticeHandler, counted, wall_text
from underwatch.log.port import POLL_INTERVAL, Port, PortGoneError
from underwatch.log.recorder import Recorder
from underwatch.log.secure_port import SecurePort, open_port

if TYPE_CHECKING:
    from underwatch.owner.owner import Owner
    from underwatch.paging.pager import Pager

DEFAULT_BAUD = 115200
# In seconds: two heartbeats are missing, and the page is out before the third is due.
DEFAULT_SILENCE = 2.5
_MAX_UNREAD = 50_000


class Recording:
    """Iterating yields the events as they come. The answers to orders go to `owner`.

    A thread of its own reads the port, so a slow consumer costs the log nothing.
    """

    def __init__(
        self,
        name: str,
        baud: int,
        make_recorder: Callable[[NoticeHandler], Recorder],
        silence: float,
        on_notice: NoticeHandler,
        owner: "Owner",
        pager: "Pager",
    ) -> None:
        self._owner, self._pager = owner, pager
        self._name, self._baud, self._silence, self._on_notice = name, baud, silence, on_notice
        self._changed = threading.Condition()
        self._unread: collections.deque[Event | Notice] = collections.deque(maxlen=_MAX_UNREAD)
        self._overrun = 0
        self._finished = False
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        self._port: Port | SecurePort | None = open_port(name, baud)
        self._last_event: Event | None = None
        pager.start(lambda text: self.notify(Notice("machine", text)))
        try:
            self._recorder = make_recorder(self.notify)
        except BaseException:
            self._port.close()
            pager.close()
            raise
        self._thread = threading.Thread(target=self._run, name="underwatch attach", daemon=True)

    @property
    def head(self) -> str | None:
        return self._recorder.head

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
        self._last_event = events[-1] if events else self._last_event
        self._pager.hear(events)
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
            self._page_failure(error)
        finally:
            self._stopping.set()
            if self._port:
                self._port.close()
            self._owner.link.close(str(self._failure or "the recording has ended: attach again"))
            self._owner.history.end()
            self._pager.close()
            with self._changed:
                self._finished = True
                self._changed.notify_all()

    def _page_failure(self, error: Exception) -> None:
        """The log cannot take this alert."""
        last = self._last_event or Event(machine="", boot="", seq=0, time=0.0)
        place = {name: last[name] for name in ("machine", "boot", "seq", "time")}
        alert = host_alert("recording.failed", str(error), "critical", origin="host")
        self._pager.hear([{**place, "wall": wall_text(time.time_ns() // 1000), "cpu": 0, **alert}])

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
        if not self._recorder.frames:
            advice = "boot the machine, or check the cable and --baud"
            self.notify(Notice("link", f"{state}: {advice}"))
        alert = missing_heartbeat(f"no heartbeat for {self._silence:g} s: {state}")
        self._publish(self._recorder.add(alert))

    def _read(self) -> bytes:
        if self._port is None:
            self._stopping.wait(POLL_INTERVAL)
            return b""
        try:
            return self._port.read()
        except PortGoneError:
            self._port.close()
            self._port = None
            self.notify(Notice("link", f"{self._name} is gone: waiting for it to return"))
            threading.Thread(target=self._reopen, name="underwatch attach", daemon=True).start()
            return b""

    def _reopen(self) -> None:
        """A host that is down takes seconds to refuse, and the alert cannot wait for that."""
        while not self._stopping.wait(POLL_INTERVAL):
            try:
                port = open_port(self._name, self._baud)
            except UnderwatchError:
                continue
            self.notify(Notice("link", f"{self._name} is back"))
            self._port = port
            if self._stopping.is_set():
                port.close()
            return
