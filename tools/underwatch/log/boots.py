"""Tells boots apart, and accounts for every sequence number of each."""

from dataclasses import dataclass

from underwatch.log.event import MICROSECONDS, Event, Notice, NoticeHandler, counted, wall_text
from underwatch.log.frame import Frame, Identity

# Heartbeats come each second, so over a longer gap the machine may have booted again unseen.
LONG_GAP_US = 2 * MICROSECONDS
_MAX_HELD = 50_000


@dataclass
class Boot:
    tag: bytes
    identity: Identity
    seq: int
    time_us: int
    confirmed: bool = False
    missing: int = 0  # sequence numbers not seen since the last identity


class Boots:
    """Most frames carry only a short tag of their boot. After joining a boot, events are held
    back until a frame gives its full identity, so that all of them can bear it."""

    def __init__(self, on_notice: NoticeHandler) -> None:
        self._on_notice = on_notice
        self._boot: Boot | None = None
        self._ready: list[Event] = []
        self._held: list[Event] = []

    @property
    def seen_any(self) -> bool:
        return self._boot is not None

    @property
    def holding(self) -> bool:
        return bool(self._held)

    @property
    def settled(self) -> Boot | None:
        """The current boot, if its identity is known and none of its events is waiting."""
        boot = self._boot
        return boot if boot and boot.confirmed and not (self._held or self._ready) else None

    def follow(self, frame: Frame) -> None:
        """Takes note of a frame, whether or not it will give an event."""
        boot = self._boot
        if boot is None or not _continues(boot, frame):
            boot = self._begin(frame)
        elif gap := frame.seq - boot.seq - 1:
            boot.missing += gap
            if frame.time_us - boot.time_us > LONG_GAP_US:
                boot.confirmed = False
        boot.seq, boot.time_us = frame.seq, frame.time_us
        if frame.identity:
            self._identify(boot, frame.identity)

    def new_event(self, kind: str, cpu: int, wall: str | None) -> Event:
        """An event with the common fields, at the place of the last frame."""
        boot = self._boot or _unidentified(b"", 0, 0)
        identity = boot.identity
        return Event(
            machine=identity.machine,
            boot=identity.boot,
            seq=boot.seq,
            time=boot.time_us / MICROSECONDS,
            wall=wall,
            cpu=cpu,
            type=kind,
        )

    def add(self, event: Event) -> None:
        if self._boot and self._boot.confirmed:
            self._pass_on(event)
            return
        self._held.append(event)
        if len(self._held) >= _MAX_HELD:
            self.release()

    def release(self) -> None:
        """Passes on the held events, with as much as is known of their boot."""
        for event in self._held:
            if self._boot:
                event.update(machine=self._boot.identity.machine, boot=self._boot.identity.boot)
            self._pass_on(event)
        self._held = []

    def take(self) -> list[Event]:
        events, self._ready = self._ready, []
        return events

    def end_boot(self) -> None:
        self.release()
        if self._boot and self._boot.missing:
            self._report(
                f"{counted(self._boot.missing, 'event')} missing before seq {self._boot.seq}, "
                "and the log does not say whether by overflow or on the way"
            )
            self._boot.missing = 0

    def _pass_on(self, event: Event) -> None:
        if event["wall"] is None:
            clock = self._boot.identity.clock if self._boot else 0
            event["wall"] = wall_text(clock * MICROSECONDS + round(event["time"] * MICROSECONDS))
        self._ready.append(event)

    def _begin(self, frame: Frame) -> Boot:
        self.end_boot()
        self._boot = _unidentified(frame.tag, frame.seq, frame.time_us)
        if frame.seq:
            self._report(f"joined a boot at seq {frame.seq}, without its earlier events")
        return self._boot

    def _identify(self, boot: Boot, identity: Identity) -> None:
        known = boot.identity
        if known.version and known.boot != identity.boot:
            self._report("joined a boot after its start, without its earlier events")
        elif (damaged := boot.missing - (identity.dropped - known.dropped)) > 0:
            self._report(
                f"{counted(damaged, 'event')} before seq {boot.seq} left the hypervisor "
                "and did not arrive intact"
            )
        boot.identity, boot.confirmed, boot.missing = identity, True, 0
        self.release()

    def _report(self, text: str) -> None:
        self._on_notice(Notice("damage", text))


def _unidentified(tag: bytes, seq: int, time_us: int) -> Boot:
    identity = Identity(version=0, boot=tag[::-1].hex(), clock=0, dropped=0, machine="")
    return Boot(tag, identity, seq, time_us)


def _continues(boot: Boot, frame: Frame) -> bool:
    if frame.tag != boot.tag or frame.seq <= boot.seq or frame.time_us < boot.time_us:
        return False
    return not (frame.identity and boot.confirmed and frame.identity.boot != boot.identity.boot)
