"""A PCI card with a 16550 in memory. QEMU has none, but its proxy device forwards to this."""

import socket
import struct
import threading

HEADER, CONFIG, BAR = struct.Struct("<i4xQ"), struct.Struct("<IIi"), struct.Struct("<QQI")
REPLY, CONFIG_WRITE, CONFIG_READ, BAR_WRITE, BAR_READ, RESET = 1, 2, 3, 4, 5, 7
BAR_SIZE, FIRST_BAR, COMMAND = 0x1000, 0x10, 0x04
DATA, IDENTITY, LINE_CONTROL, MODEM_CONTROL, LINE_STATUS, SCRATCH = 0, 2, 3, 4, 5, 7


class MappedCard:
    """It answers only accesses of one width, which is also the distance between its registers."""

    def __init__(self, width):
        self.sent = bytearray()
        self.registers = bytearray(8)
        self._width = width
        self._config = bytearray(struct.pack("<HH4xB3s244x", 0x1B36, 0x7FFF, 1, b"\2\0\7"))
        self._socket, self.far_end = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def address(self):
        return int.from_bytes(self._config[FIRST_BAR : FIRST_BAR + 4], "little")

    def close(self):
        """After QEMU has ended."""
        self.far_end.close()
        self._thread.join()
        self._socket.close()

    def _serve(self):
        while header := self._socket.recv(HEADER.size, socket.MSG_WAITALL):
            command, size = HEADER.unpack(header)
            body = self._socket.recv(size, socket.MSG_WAITALL) if size else b""
            if command in (CONFIG_WRITE, CONFIG_READ):
                value = self._configure(command == CONFIG_WRITE, *CONFIG.unpack(body))
            elif command in (BAR_WRITE, BAR_READ):
                value = self._access(command == BAR_WRITE, *BAR.unpack_from(body))
            elif command == RESET:
                value = 0
            else:
                continue
            self._socket.sendall(HEADER.pack(REPLY, 8) + value.to_bytes(8, "little"))

    def _configure(self, writes, offset, value, size):
        if writes and offset in (COMMAND, FIRST_BAR):
            value &= -BAR_SIZE if offset == FIRST_BAR else 0x7
            self._config[offset : offset + size] = value.to_bytes(size, "little")
        return int.from_bytes(self._config[offset : offset + size], "little")

    def _access(self, writes, address, value, size):
        number, rest = divmod(address % BAR_SIZE, self._width)
        if rest or size != self._width or number >= len(self.registers):
            return 0
        if not writes:
            fixed = {IDENTITY: 0xC1 if self.registers[IDENTITY] & 1 else 1, LINE_STATUS: 0x60}
            return fixed.get(number, self.registers[number])
        is_diverted = self.registers[LINE_CONTROL] & 0x80 or self.registers[MODEM_CONTROL] & 0x10
        if number == DATA and not is_diverted:
            self.sent.append(value & 0xFF)
        self.registers[number] = value & 0xFF
        return 0
