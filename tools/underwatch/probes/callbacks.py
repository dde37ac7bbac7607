"""Takes the hypervisor's questions to callbacks, and their answers back.

Each hit has a thread, since a call that sleeps lets other hits come. Only one runs at a time.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.orders.errors import LinkError, OrderError
from underwatch.orders.table import Fields
from underwatch.probes.errors import UndoneError
from underwatch.probes.hit import Caller, Hit, pack_registers

_POLL_INTERVAL = 1.0  # Seconds. An event ends the wait sooner, unless noise eats it.
_UNDONE = "the hit is over: it was rolled back, or took longer than its probe's timeout"


class Handler(NamedTuple):
    make_hit: Callable[[Fields, Caller], Hit]
    callback: Callable[[Hit], object]
    otherwise: int | None


class Callbacks:
    def __init__(self, guest: Guest, on_error: Callable[[BaseException], object]) -> None:
        self._handlers: dict[int, Handler] = {}
        self._guest, self._on_error = guest, on_error
        self._turn = threading.Lock()
        # Held from each order about a question until `_open` agrees with it.
        self._changed = threading.Condition()
        self._open: dict[int, Fields | None] = {}  # None while the guest makes a call.
        self._listener: threading.Thread | None = None
        self._is_closed = False

    def serve(self, probe: int, handler: Handler) -> None:
        """`probe` is the hypervisor's number. It may have been hit already."""
        self._handlers[probe] = handler
        self._listener = self._listener or _start(self._listen)
        self._look()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _look(self) -> None:
        with self._changed:
            after = 0
            while not self._is_closed and (question := self._question(after))["number"]:
                after = question["number"]
                is_new = after not in self._open
                if handler := self._handlers.get(question["probe"]):
                    self._open[after] = question
                    if is_new:
                        _start(partial(self._serve, handler, question))
            self._changed.notify_all()

    def _question(self, after: int) -> Fields:
        return self._guest.order("question", after=after)

    def _listen(self) -> None:
        """It outlasts a link that stalls, or each hit would hold the guest until its timeout."""
        position = None
        while not self._is_closed:
            try:
                position = self._guest._await_event("probe.hold", position, _POLL_INTERVAL)
                self._look()
            except UnderwatchError as error:
                if type(error) is LinkError:
                    time.sleep(_POLL_INTERVAL)
                elif not self._is_closed:
                    self.close()
                    self._on_error(error)

    def _serve(self, handler: Handler, question: Fields) -> None:
        number = question["number"]
        hit = handler.make_hit(question, partial(self._call, number))
        untouched = pack_registers(hit.registers)
        has_waited = not self._turn.acquire(blocking=False) and self._turn.acquire()
        self._guest._pausing_threads.append(threading.current_thread())
        try:
            if has_waited and self._question(number - 1)["number"] != number:
                raise UndoneError(_UNDONE)
            handler.callback(hit)
            self._finish(number, hit.refusal, pack_registers(hit.registers))
        except UndoneError:
            with self._changed:
                del self._open[number]  # If it is open again, it gets a new thread.
        except Exception as error:
            if not self._is_closed:
                self._on_error(error)
            self._finish(number, handler.otherwise, untouched)
        finally:
            self._guest._pausing_threads.remove(threading.current_thread())
            self._turn.release()

    def _finish(self, number: int, refusal: int | None, registers: bytes) -> None:
        with self._changed:
            del self._open[number]
            with suppress(UndoneError, LinkError):
                reply = "proceed" if refusal is None else "refuse"
                self._decide(number, reply, refusal or 0, registers, b"")

    def _call(self, number: int, registers: bytes, data: bytes) -> Fields:
        with self._changed:
            calls = self._decide(number, "call", 0, registers, data)
            self._open[number] = None
        self._turn.release()
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._open[number] or self._is_closed)
                question = self._open[number]
        finally:
            self._turn.acquire()
        if not question or question["calls"] != calls + 1:
            raise UndoneError(_UNDONE)
        return question

    def _decide(self, number: int, reply: str, value: int, registers: bytes, data: bytes) -> int:
        fields = {"reply": reply, "value": value, "registers": registers, "data": data}
        try:
            return int(self._guest.order("decide", number=number, **fields)["calls"])
        except OrderError as error:
            if error.outcome == "bad_value":
                raise UndoneError(_UNDONE) from None
            raise


def _start(job: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=job, name="underwatch probes", daemon=True)
    thread.start()
    return thread
