"""A serial port, or anything else that pyserial can open, read without losing bytes."""

import contextlib
import errno
import io
import os
import select
import termios

import serial

from underwatch.errors import UnderwatchError
from underwatch.log.speed import seconds_for

POLL_INTERVAL = 0.1  # seconds
_READ_SIZE = 65536
_DRIVER_BUFFER = 4096

_REMEDIES = {
    errno.ENOENT: "it does not exist: check the name and the cable",
    errno.EACCES: "permission denied: join the group that owns it, often dialout",
    errno.EAGAIN: "another program is reading it: stop that one first",
    errno.EBUSY: "another program is reading it: stop that one first",
    errno.EISDIR: "it is a folder: name a serial device or a pyserial URL",
    errno.ENOTTY: "it is no serial port: read a file with `underwatch events`",
}


class PortGoneError(Exception):
    pass


class Port:
    def __init__(self, name: str, baud: int) -> None:
        self._write_patience = 1 + seconds_for(_DRIVER_BUFFER, baud)
        try:
            self._serial = serial.serial_for_url(name, baud, exclusive=True, do_not_open=True)
            # Opening would discard what has arrived, such as all that a server sends at once.
            for method in ("reset_input_buffer", "_reset_input_buffer"):
                setattr(self._serial, method, lambda: None)
            self._serial.timeout = 0
            self._serial.open()
        except (OSError, ValueError, OverflowError, termios.error) as error:
            raise UnderwatchError(f"cannot open {name}: {_explain(error)}") from error
        try:
            self._descriptor: int | None = self._serial.fileno()
        except io.UnsupportedOperation:
            self._descriptor = None
            self._serial.timeout = POLL_INTERVAL

    def read(self) -> bytes:
        """What has arrived, after a short wait if nothing has.

        It never waits for more, since pyserial drops a partial read when the port vanishes.
        """
        try:
            if self._descriptor is None:
                return self._serial.read(max(1, self._serial.in_waiting))
            select.select([self._descriptor], [], [], POLL_INTERVAL)
            return self._serial.read(_READ_SIZE)
        except OSError as error:
            raise PortGoneError from error

    def write(self, data: bytes) -> None:
        """What a port that is gone or stuck does not take is lost, as on a bad cable."""
        # pyserial raises any of these if the reading thread has just closed the port.
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
            if self._descriptor is None:
                self._serial.write(data)
                return
            while data and select.select([], [self._serial], [], self._write_patience)[1]:
                data = data[os.write(self._descriptor, data) :]

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._serial.close()


def _explain(error: Exception) -> str:
    cause = error.__context__ or error  # pyserial wraps the error that has the number
    number = cause.args[0] if cause.args else None
    if number in _REMEDIES:
        return _REMEDIES[number]
    reason = cause.strerror if isinstance(cause, OSError) and cause.strerror else error
    return f"{reason}: check the name and --baud"
