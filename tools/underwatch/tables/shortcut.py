"""Lets C take the ordinary frames, straight into columns, and the decoder all that is not."""

import pyarrow as pa

from underwatch.log.boots import LONG_GAP_US, Boot
from underwatch.log.decoder import Decoder
from underwatch.log.event import MICROSECONDS, Event, raw_bytes
from underwatch.log.frame import Identity
from underwatch.log.schema import schema
from underwatch.log.values import RESERVED_FIELDS
from underwatch.log.wire import END, number
from underwatch.tables import native
from underwatch.tables.columns import TEXT
from underwatch.tables.rows import POSITION

_LARGEST = 1 << 57  # Of the numbers that C takes over. As microseconds, that is the year 6536.


class Shortcut:
    def __init__(self) -> None:
        self._scan_frames = native.scan_frames()
        self._scan = native.Scan(
            max_rows=native.MAX_ROWS,
            max_bytes=native.MAX_BYTES,
            max_strings=native.MAX_STRINGS,
            reserved_names=",".join(["", *RESERVED_FIELDS, ""]).encode(),
            long_gap=LONG_GAP_US,
        )
        self._types = {
            number: event_type
            for number, event_type in schema().types.items()
            if number < native.MAX_TYPES and native.is_native(event_type)
        }
        self._stores: dict[int, native.Store] = {}
        self._identity: Identity | None = None
        self._boots: dict[tuple[str, str], int] = {}
        self._renew()

    @property
    def position(self) -> int:
        """How many events there have been, by either way."""
        return int(self._scan.position)

    def feed(self, decoder: Decoder, block: bytes) -> list[Event]:
        """Returns the decoder's events."""
        if not self._scan_frames:
            return self.number(decoder.feed(block))
        events: list[Event] = []
        at = 0
        while at < len(block):
            if boot := decoder.steady_boot:
                at = self._take(decoder, boot, block, at)
            end = block.find(END, at) + 1 or len(block)
            events += self.number(decoder.feed(block[at:end]))
            at = end
        return events

    def number(self, events: list[Event]) -> list[Event]:
        for position, event in enumerate(events, self.position):
            event[POSITION] = position
        self._scan.position += len(events)
        return events

    def take_tables(self) -> list[pa.Table]:
        machines, boots = (
            pa.array([key[part] for key in self._boots], TEXT).dictionary_encode()
            for part in (0, 1)
        )
        tables = [store.to_table(machines, boots) for store in self._stores.values() if store.rows]
        self._renew()
        return tables

    def _renew(self) -> None:
        self._identity, self._boots = None, {}
        for type_id, event_type in self._types.items():
            if type_id not in self._stores or self._stores[type_id].rows:
                self._stores[type_id] = native.Store(event_type, self._scan.tables[type_id])

    def _take(self, decoder: Decoder, boot: Boot, block: bytes, start: int) -> int:
        scan, clock = self._scan, decoder.clock
        largest = max(boot.seq, boot.time_us, boot.missing, boot.identity.clock * MICROSECONDS)
        if largest > _LARGEST or not (clock is None or 0 < clock <= _LARGEST):
            return start
        if boot.identity is not self._identity:
            self._introduce(boot)
        scan.seq, scan.time, scan.missing = boot.seq, boot.time_us, boot.missing
        scan.clock, scan.is_recording = clock or 0, decoder.is_recording
        before = scan.position
        end = int(self._scan_frames(scan, block, start, len(block)))
        if end > start:
            boot.seq, boot.time_us, boot.missing = scan.seq, scan.time, scan.missing
            decoder.pass_over(end - start, scan.position - before, scan.clock or None)
        return end

    def _introduce(self, boot: Boot) -> None:
        scan, identity = self._scan, boot.identity
        machine = raw_bytes(identity.machine)
        numbers = (identity.version, int(identity.boot, 16), identity.clock, identity.dropped)
        scan.identity = encoded = b"".join(map(number, (*numbers, len(machine)))) + machine
        scan.identity_size, scan.tag = len(encoded), int.from_bytes(boot.tag, "little")
        scan.boot = self._boots.setdefault((identity.machine, identity.boot), len(self._boots))
        scan.boot_clock = identity.clock * MICROSECONDS
        self._identity = identity
