"""Listens on loopback, and gives the guest to one GDB at a time."""

import os
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from underwatch.debug.debugger import Debugger
from underwatch.debug.gdb.packets import INTERRUPT, Channel, HungUpError
from underwatch.debug.gdb.session import Session, Symbols
from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.linux.errors import KernelError, KernelNotFoundError, WrongImageError
from underwatch.orders.errors import LinkError
from underwatch.paths import AnyPath

HOST = "127.0.0.1"
MAX_PORT = 65535
_HEARTBEAT = 0.5  # Seconds between looks at whether the machine is still there.
_GRACE = 2  # Seconds for which a new GDB waits, in case the last one's end is on its way.
_FIRST_PACKET_TIMEOUT = 30


class GdbServer:
    """Serves from other threads until closed. The guest runs whenever no GDB holds it.

    With `symbols`, GDB is handed those of the guest's kernel, if that is a Linux that we can read.
    """

    def __init__(
        self,
        guest: Guest,
        *,
        port: int = 0,
        symbols: bool = True,
        vmlinuz: AnyPath | None = None,
        progress: Callable[[str], None] | None = None,
        on_message: Callable[[str], object] | None = None,
    ) -> None:
        self._guest, self._wants_symbols, self._vmlinuz = guest, symbols, vmlinuz
        self._say = on_message or (lambda message: None)
        self._symbols: Symbols | None = None
        self._boot_of_symbols: str | None = None
        self._turn = threading.Lock()
        self._is_leaving = False
        self._closing = threading.Event()
        self._error: UnderwatchError | None = None
        self._listener = _listen(port)
        self.host: str = HOST
        self.port: int = self._listener.getsockname()[1]
        try:
            self._find_symbols(progress or (lambda step: None))
        except BaseException:
            self._listener.close()
            raise
        self._thread = threading.Thread(target=self._accept, name="gdbserver", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def command(self) -> str:
        """What to type into a shell."""
        return f"gdb -ex 'target remote {HOST}:{self.port}'"

    def wait(self) -> None:
        """Returns once it is closed, and raises if the machine has gone."""
        self._closing.wait()
        if self._error:
            raise self._error

    def close(self) -> None:
        """Hangs up on GDB, removes its probes and lets the guest run."""
        self._closing.set()
        self._thread.join()

    def _accept(self) -> None:
        visitors: dict[threading.Thread, socket.socket] = {}
        with self._listener:
            while not self._closing.is_set():
                if select.select([self._listener], [], [], _HEARTBEAT)[0]:
                    with suppress(OSError):
                        connection, _ = self._listener.accept()
                        thread = threading.Thread(
                            target=self._visit, args=[connection], daemon=True
                        )
                        visitors[thread] = connection
                        thread.start()
                visitors = {thread: visitors[thread] for thread in visitors if thread.is_alive()}
                self._check_machine()
        for thread, connection in visitors.items():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _check_machine(self) -> None:
        try:
            _ = self._guest.info
        except UnderwatchError as error:
            self._error = error
            self._closing.set()

    def _visit(self, connection: socket.socket) -> None:
        """Until its first packet a connection is no GDB, and holds neither guest nor server."""
        with connection, suppress(HungUpError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            channel = Channel(connection)
            while (packet := channel.receive(_FIRST_PACKET_TIMEOUT)) == INTERRUPT:
                pass
            if packet is None:
                return
            with channel.keeping_alive():
                while not (has_turn := self._turn.acquire(timeout=_GRACE)) and self._is_leaving:
                    pass
            if not has_turn:
                self._say("warning: turned a second GDB away")
                channel.send(b"E.another GDB is attached: detach that one first")
                return
            try:
                self._serve(channel, packet)
            finally:
                self._turn.release()

    def _serve(self, channel: Channel, packet: bytes) -> None:
        debugger = Debugger(self._guest)
        try:
            with channel.keeping_alive():
                self._find_symbols(lambda step: None)
                debugger.pause()
            self._say("GDB is attached")
            Session(channel, debugger, self._symbols, self._warn).run(packet)
        except UnderwatchError as error:
            self._warn(str(error))
        finally:
            self._is_leaving = True
            self._release(debugger)
            self._is_leaving = False

    def _release(self, debugger: Debugger) -> None:
        """Our client lives on, so the link's owner will not do this for us."""
        while True:
            with suppress(LinkError):
                debugger.close()
                self._say("GDB has left")
                return
            if self._closing.wait(_HEARTBEAT):
                return

    def _find_symbols(self, progress: Callable[[str], None]) -> None:
        """Once for each boot, but again for each GDB while no kernel runs yet."""
        from underwatch.interop.vmlinux import vmlinux

        if not self._wants_symbols or (boot := self._guest.info.boot) == self._boot_of_symbols:
            return
        self._symbols = None
        try:
            kernel = self._guest.kernel(self._vmlinuz, progress)
            progress("writing the symbols for GDB")
            image = vmlinux(kernel.symbols.slid(0), kernel.types, kernel.build_id)
            self._symbols = Symbols(image, kernel.symbols["_text"])
        except WrongImageError:
            raise
        except KernelError as error:
            self._warn(f"GDB gets no symbols, because {error}")
            if isinstance(error, KernelNotFoundError):
                return
        self._boot_of_symbols = boot

    def _warn(self, message: str) -> None:
        self._say(f"warning: {message}")


def _listen(port: int) -> socket.socket:
    if not 0 <= port <= MAX_PORT:
        raise UnderwatchError(f"there is no port {port}: give 1 to {MAX_PORT}, or 0 for any")
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise UnderwatchError(
            f"cannot listen on port {port} ({os.strerror(error.errno or 0)}): "
            "give another with --port, or 0 for any"
        ) from None
