"""A guest whose link another program owns."""

import itertools
import os
import queue
import socket as sockets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from underwatch.commands import Argument, Capture, CommandError, Result, Sink, pack_arguments
from underwatch.guest import Guest
from underwatch.log.event import Event
from underwatch.orders.errors import LinkError
from underwatch.paths import AnyPath
from underwatch.sockets import messages, places
from underwatch.sockets.messages import Message

_CLOSING_PATIENCE = 2  # seconds


class Connection(Guest):
    """What `connect` returns. Closing it ends its pauses, probes and commands."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.socket = path
        try:
            self._connection = places.dial(path)
        except OSError as error:
            raise LinkError(
                f"no machine answers at {path} ({error.strerror or error}): "
                "start one with `underwatch run --socket` or `attach --socket`"
            ) from error
        self._ids = itertools.count(1)
        self._sending = threading.Lock()
        self._inboxes: dict[int, queue.SimpleQueue[Message | None]] = {}
        self._ended_in_order = False
        self._reader = threading.Thread(target=self._read, name="underwatch socket", daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """The owner hangs up once it has let go of what this client held, which is soon."""
        self._ended_in_order = True
        with self._connection, suppress(OSError):
            self._connection.shutdown(sockets.SHUT_WR)
            self._reader.join(_CLOSING_PATIENCE)
            self._connection.shutdown(sockets.SHUT_RDWR)

    def exec(
        self,
        argv: Sequence[Argument],
        *,
        timeout: float | None = None,
        check: bool = False,
        stdout: Sink | None = None,
        stderr: Sink | None = None,
    ) -> Result:
        """As `Machine.exec`. Only an emulated machine takes commands."""
        pack_arguments(argv)
        self._check_not_pausing()
        output = Capture(stdout, stderr)
        arguments = {"argv": [os.fsencode(argument) for argument in argv], "timeout": timeout}
        result = output.result(self._request("exec", arguments, output.take))
        if check and result.status != 0:
            raise CommandError(argv, result)
        return result

    def stop(self) -> None:
        """As `Machine.stop`, for an emulated machine."""
        self._call("stop")

    def _call(self, request: str, /, **arguments: Any) -> Any:
        return self._request(request, arguments, lambda name, data: None)

    def _news(self, position: int, timeout: float | None) -> tuple[list[Event], int]:
        try:
            return super()._news(position, timeout)
        except LinkError:
            if self._ended_in_order:
                return [], position
            raise

    def _request(
        self, request: str, arguments: Message, on_stream: Callable[[str, bytes], object]
    ) -> Any:
        id = next(self._ids)
        inbox = self._inboxes[id] = queue.SimpleQueue()
        try:
            self._send({"id": id, "request": request, "arguments": arguments})
            while (message := inbox.get()) and "stream" in message:
                on_stream(message["stream"], message["data"])
        except BaseException:
            with suppress(LinkError):
                self._send({"cancel": id})
            raise
        finally:
            del self._inboxes[id]
        if not message:
            raise self._lost()
        if "error" in message:
            raise messages.unpack_error(message["error"])
        return message["result"]

    def _send(self, message: Message) -> None:
        line = messages.encode(message)
        try:
            with self._sending:
                self._connection.sendall(line, sockets.MSG_NOSIGNAL)
        except OSError as error:
            raise self._lost() from error

    def _lost(self) -> LinkError:
        return LinkError(f"the connection to {self.socket} has ended: is the machine still up?")

    def _read(self) -> None:
        for message in messages.receive(self._connection):
            self._ended_in_order |= "bye" in message
            if inbox := self._inboxes.get(message.get("id", 0)):
                inbox.put(message)
        with suppress(OSError):  # So that a later request fails as it is sent.
            self._connection.shutdown(sockets.SHUT_RDWR)
        for inbox in self._inboxes.copy().values():
            inbox.put(None)


def connect(socket: AnyPath | None = None) -> Connection:
    """Joins the machine at `socket`, else at UNDERWATCH_SOCKET, else the only running one."""
    return Connection(places.default_path() if socket is None else Path(socket))
