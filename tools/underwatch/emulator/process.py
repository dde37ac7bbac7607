"""The emulator's process, and the threads that carry its serial ports."""

import os
import queue
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from underwatch import host
from underwatch.emulator.hardware import Emulator, Ending
from underwatch.emulator.monitor import Monitor
from underwatch.errors import MachineError

READ_SIZE = 1 << 16
OUTPUT_KEPT = 1 << 16
LOG_LIMIT = 1 << 26
BATCHING_PAUSE = 0.002


class Channel:
    """A byte stream to and from the emulator, which waits whenever `receive` falls behind."""

    def __init__(self, receive: Callable[[bytes], object], monitor: Monitor) -> None:
        self.is_urgent: Callable[[], bool] = lambda: False
        """Whether someone waits for what comes next, so that it must not be batched."""
        self._near_end, self.far_end = socket.socketpair()
        self._receive = receive
        self._monitor = monitor
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)

    def start(self) -> None:
        self.far_end.close()
        self._reader.start()
        threading.Thread(target=self._write, daemon=True).start()

    def send(self, data: bytes) -> None:
        """Never waits, since a guest may never read."""
        self._outbox.put(data)

    def join(self) -> None:
        self._reader.join()

    def close(self) -> None:
        self._outbox.put(b"")
        self._near_end.close()
        self.far_end.close()

    def _write(self) -> None:
        with suppress(OSError):
            while data := self._outbox.get():
                self._near_end.sendall(data, socket.MSG_NOSIGNAL)

    def _read(self) -> None:
        with suppress(OSError):
            while data := self._near_end.recv(READ_SIZE):
                try:
                    self._receive(data)
                except Exception as error:  # A full disk, say, or a fault in the user's callback.
                    failure = MachineError(f"cannot pass on the machine's output: {error}")
                    failure.__cause__ = error
                    self._monitor.fail(failure)
                if len(data) < READ_SIZE and not self.is_urgent():
                    time.sleep(BATCHING_PAUSE)


class EmulatorProcess:
    """Tells the monitor of its end, once all that it sent has been handled."""

    def __init__(
        self,
        emulator: Emulator,
        command: Sequence[str],
        folder: Path,
        channels: Sequence[Channel],
        monitor: Monitor,
        network: socket.socket | None = None,
    ) -> None:
        self._emulator = emulator
        self._monitor = monitor
        self._killed = False
        self._output = b""
        self._log = (folder / "emulator.log").open("wb", buffering=0)
        self._log_room = LOG_LIMIT
        output = Channel(self._take_output, monitor)
        self._channels = [*channels, output]
        ends = [network, *(channel.far_end for channel in channels)]
        started: queue.SimpleQueue[subprocess.Popen[bytes] | OSError] = queue.SimpleQueue()

        # The kernel kills the emulator when the thread that started it ends, so this thread does
        # nothing else. The shell covers our dying before that was arranged.
        guard = f'[ $PPID = {os.getpid()} ] && exec "$@"'
        command = [host.program("setpriv"), "--pdeathsig=KILL", "sh", "-c", guard, "sh", *command]

        def supervise() -> None:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output.far_end.fileno(),
                    stderr=subprocess.STDOUT,
                    pass_fds=[end.fileno() for end in ends if end],
                    start_new_session=True,  # Ctrl-C is for us, who then stop the guest in order.
                )
            except OSError as error:
                started.put(error)
                return
            for channel in self._channels:
                channel.start()
            started.put(process)
            self._finish(process.wait())

        threading.Thread(target=supervise, daemon=True).start()
        if isinstance(outcome := started.get(), OSError):
            raise MachineError(f"cannot start the emulator: {outcome}")
        self._process, self.pid = outcome, outcome.pid

    @property
    def is_suspended(self) -> bool:
        with suppress(ChildProcessError):
            options = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
            return os.waitid(os.P_PID, self.pid, options) is not None
        return False

    def kill(self) -> None:
        self._killed = self._process.returncode is None
        self._process.kill()
        self._process.wait()

    def _take_output(self, data: bytes) -> None:
        """A guest can make the emulator complain without end, so both copies are bounded."""
        self._output = (self._output + data)[-OUTPUT_KEPT:]
        self._log_room -= self._log.write(data[: self._log_room])

    def _finish(self, status: int) -> None:
        ending = Ending.STOPPED
        for channel in self._channels:
            channel.join()
            channel.close()
        self._log.close()
        try:
            if not (self._killed and status < 0):
                ending = self._emulator.ending(status, self._output.decode(errors="replace"))
        except MachineError as error:
            self._monitor.fail(error)
        self._monitor.end(ending)
