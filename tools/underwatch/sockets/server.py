"""Serves a link's owner to other programs. No client can make another wait, but for its turn."""

import queue
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from underwatch.errors import UnderwatchError
from underwatch.orders.errors import LinkError
from underwatch.owner.client import Client
from underwatch.owner.owner import Owner
from underwatch.paths import AnyPath
from underwatch.sockets import messages, places
from underwatch.sockets.messages import Message

_MAX_REQUEST = 4 << 20
_MAX_UNREAD = 64 << 20
_MAX_OPEN_REQUESTS = 256
_CLOSING_PATIENCE = 2.0  # seconds
_QUIET = 0.05

Request = Callable[..., Any]
"""Takes the `Call`, and then the request's arguments."""


class Call:
    """A request under way. As a check, it raises once its client no longer wants the answer."""

    def __init__(self, id: int, send: Callable[[Message], None]) -> None:
        self.id, self._send = id, send
        self.is_cancelled = False

    def __call__(self) -> None:
        if self.is_cancelled:
            raise LinkError("the request was called off")

    def stream(self, name: str, data: bytes) -> None:
        self._send({"id": self.id, "stream": name, "data": data})


class _Session:
    """One connection, with a thread that reads it, one that writes it and one for each request."""

    def __init__(self, connection: socket.socket, client: Client, more: Mapping[str, Request]):
        self._connection, self._client = connection, client
        self._requests = {**client.requests, **more}
        self._calls: dict[int, Call] = {}
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._unread = 0
        self._counting = threading.Lock()
        self._last_active = 0.0
        self._writer = _thread(self._write)

    @property
    def is_idle(self) -> bool:
        return not self._calls and time.monotonic() - self._last_active > _QUIET

    def serve(self) -> None:
        try:
            for message in messages.receive(self._connection, _MAX_REQUEST):
                if not self._take(message):
                    break
        finally:
            for call in self._calls.copy().values():
                call.is_cancelled = True
            self._client.close()
            self._hang_up()
            self._writer.join()
            self._connection.close()

    def close(self, patience: float) -> None:
        self._send({"bye": True})
        self._outbox.put(b"")
        self._writer.join(patience)
        self._hang_up()

    def _take(self, message: Message) -> bool:
        """False for what no client of ours sends."""
        id = message.get("cancel", message.get("id"))
        if not isinstance(id, int):
            return False
        if "cancel" in message:
            if call := self._calls.get(id):
                call.is_cancelled = True
        elif id in self._calls or len(self._calls) >= _MAX_OPEN_REQUESTS:
            return False
        else:
            call = self._calls[id] = Call(id, self._send)
            _thread(lambda: self._answer(call, message))
        return True

    def _answer(self, call: Call, message: Message) -> None:
        try:
            result = self._requests[message["request"]](call, **message["arguments"])
            self._send({"id": call.id, "result": result})
        except Exception as error:  # It is the client's to see, and no reason for us to end.
            if not isinstance(error, UnderwatchError):
                error = LinkError(f"the request failed ({error!r}): use one release on both sides")
            self._send({"id": call.id, "error": messages.pack_error(error)})
        finally:
            self._last_active = time.monotonic()
            del self._calls[call.id]

    def _send(self, message: Message) -> None:
        """Never waits. A client that has left too much unread is dropped."""
        line = messages.encode(message)
        with self._counting:
            self._unread += len(line)
        if self._unread > _MAX_UNREAD:
            self._hang_up()
        else:
            self._outbox.put(line)

    def _write(self) -> None:
        with suppress(OSError):
            while line := self._outbox.get():
                self._connection.sendall(line, socket.MSG_NOSIGNAL)
                with self._counting:
                    self._unread -= len(line)

    def _hang_up(self) -> None:
        self._outbox.put(b"")
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)


class Server:
    """`more` are the requests beyond those of `Client`. `path` is checked at once."""

    def __init__(self, owner: Owner, path: AnyPath | None, more: Mapping[str, Request]) -> None:
        self._owner, self._more = owner, more
        self._chosen = None if path is None else Path(path).absolute()
        self._listeners: list[places.Listener] = []
        self._sessions: set[_Session] = set()
        self._publishing = threading.Lock()
        self._is_withdrawn = False
        if self._chosen:
            places.check_free(self._chosen)

    @property
    def path(self) -> Path | None:
        return self._chosen or next((listener.path for listener in self._listeners), None)

    def publish(self, warn: Callable[[str], object]) -> None:
        """Makes the sockets. The user's is last, since scripts wait for it."""
        try:
            self._listen(places.new_runtime_path())
        except (UnderwatchError, OSError) as error:
            warn(f"commands will find this machine only by --socket: {error}")
        if self._chosen:
            self._listen(self._chosen)

    def withdraw(self) -> None:
        """Takes no new clients."""
        with self._publishing:
            self._is_withdrawn = True
            while self._listeners:
                self._listeners.pop().close()

    def close(self) -> None:
        """Gives clients a moment to fetch their last answers and events."""
        self.withdraw()
        deadline = time.monotonic() + _CLOSING_PATIENCE
        while time.monotonic() < deadline and not all(s.is_idle for s in self._sessions.copy()):
            time.sleep(_QUIET)
        for session in self._sessions.copy():
            session.close(max(_QUIET, deadline - time.monotonic()))

    def _listen(self, path: Path) -> None:
        with self._publishing:
            if not self._is_withdrawn:
                self._listeners.append(listener := places.Listener(path))
                _thread(lambda: self._accept(listener.socket))

    def _accept(self, listener: socket.socket) -> None:
        while not self._is_withdrawn:
            try:
                connection, _ = listener.accept()
            except OSError:  # We are closing, or out of descriptors for now.
                time.sleep(_QUIET)
            else:
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        session = _Session(connection, Client(self._owner), self._more)
        self._sessions.add(session)
        try:
            session.serve()
        finally:
            self._sessions.discard(session)


def _thread(job: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=job, name="underwatch socket", daemon=True)
    thread.start()
    return thread
