"""Turns the events of the `hidden` service into findings, live or from a log alike."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from underwatch.hidden.detection import DEFAULT_THRESHOLD, DEFAULT_WINDOW, Detector
from underwatch.log.event import COMMON_FIELDS, Event

MAX_SAMPLES = 1000  # For one regression, and for one round of inflation.
MAX_ROUNDS = 4
_FITS_BEFORE_INFLATION = 4
_LEAST_BETWEEN_FITS = 5
_FRESH_CENSUSES = 30  # For so long after a space first spins, the fits come as often as they may.
_TASK_FIELDS = ("pid", "ppid", "uid", "name", "exe")


def find_hidden(
    events: Iterable[Event], *, window: int = DEFAULT_WINDOW, threshold: float = DEFAULT_THRESHOLD
) -> Iterator[Event]:
    """Works the `hidden.*` events out anew, from all the events of a log."""
    analyst = Analyst(window, threshold)
    return (finding for event in events for finding in analyst.hear(event))


class Analyst:
    """One thread calls `hear`. Any may read `is_awake`, `findings` and `inflation_round`."""

    def __init__(self, window: int = DEFAULT_WINDOW, threshold: float = DEFAULT_THRESHOLD) -> None:
        self._window, self._threshold = window, threshold
        self._case = self._make_case()
        self._boot: str | None = None
        self.is_awake = False
        """Whether the service is known to be on."""

    @property
    def findings(self) -> list[Event]:
        """Those that still stand."""
        case = self._case
        standing = [case.detected, *case.identified.copy().values()]
        return [finding for finding in standing if finding]

    @property
    def inflation_round(self) -> int | None:
        """A number for the round of inflation that is called for, if any is."""
        return self._case.inflation_round

    def hear(self, event: Event) -> list[Event]:
        match event.type:
            case "boot" | "services":
                self.is_awake = "hidden" in event.get("services", ())
                if event.type == "boot" or not self.is_awake:
                    self._case = self._make_case()
            case "rollback":
                self._case = self._make_case()
            case "census":
                return self._case_for(event).count(event)
            case "census.mismatch":
                return self._case_for(event).name(event)
            case "process.start":
                self._case.note_start()
            case "process.exit":
                self._case.forget(event.space)
        return []

    def _make_case(self) -> "_Case":
        return _Case(Detector(self._window, self._threshold))

    def _case_for(self, event: Event) -> "_Case":
        self.is_awake = True
        if event.boot != self._boot:
            self._boot, self._case = event.boot, self._make_case()
        return self._case


class _Case:
    """All that is known while the service stays on in one boot."""

    def __init__(self, detector: Detector) -> None:
        self.detected: Event | None = None
        self.identified: dict[int, Event] = {}
        self._detector = detector
        self._censuses: deque[Event] = deque(maxlen=MAX_SAMPLES)
        self._with_starts: deque[int] = deque(maxlen=MAX_SAMPLES)  # Numbers of censuses.
        self._has_seen_start = False  # Since the last census.
        self._living: set[int] = set()  # Of the spaces that have run.
        self._number = 0
        self._begin_search()

    def _begin_search(self) -> None:
        self._next_fit = self._failed_fits = 0
        self._inflating_since: int | None = None
        self._have_spun: set[int] = set()
        self._fresh_until = 0

    @property
    def inflation_round(self) -> int | None:
        if (since := self._inflating_since) is None:
            return None
        rounds = (self._number - since) // MAX_SAMPLES
        return since + rounds * MAX_SAMPLES if rounds < MAX_ROUNDS else None

    def count(self, census: Event) -> list[Event]:
        findings = []
        self._number = census.number
        if self._has_seen_start:
            self._with_starts.append(census.number)
            self._has_seen_start = False
        self._living.update(row["space"] for row in census.ran)
        if census.ran:  # The first has only the times since boot.
            self._censuses.append(census)
        if found := self._detector.add(census.spaces - census.processes):
            self.detected = _finding(
                census, "detected", count=found.hidden, p_value=found.p_value, samples=found.samples
            )
            findings.append(self.detected)
            # In earlier censuses the culprit's time was still reported.
            while len(self._censuses) >= max(found.age, 1):
                self._censuses.popleft()
            self._begin_search()
        elif self.detected and not self._detector.hidden:
            self.detected = None
            self.identified = {
                space: finding
                for space, finding in self.identified.items()
                if "missing_from" in finding
            }
        self._hurry_for_new_spins(census)
        if self._unexplained() > 0 and census.number >= self._next_fit:
            findings += self._regress(census)
        if self._unexplained() <= 0:
            self._begin_search()
        return findings

    def name(self, mismatch: Event) -> list[Event]:
        known, views = self.identified.get(mismatch.space), mismatch.missing_from
        if known and set(views) <= set(known.get("missing_from", ())):
            if not views:
                self._release(mismatch.space)
            return []
        if not views:
            return []
        task = {name: mismatch[name] for name in _TASK_FIELDS} if "pid" in mismatch else {}
        self.identified[mismatch.space] = _finding(
            mismatch,
            "identified",
            space=mismatch.space,
            method="cross-view",
            missing_from=views,
            **task,
            source="guest kernel",
        )
        return [self.identified[mismatch.space]]

    def note_start(self) -> None:
        self._has_seen_start = True

    def forget(self, space: int) -> None:
        self._living.discard(space)
        self._have_spun.discard(space)
        self._release(space)

    def _release(self, space: int) -> None:
        if (finding := self.identified.pop(space, None)) and _is_unreported(finding):
            self._detector.discount()

    def _hurry_for_new_spins(self, census: Event) -> None:
        """A process that seldom wakes gives all its evidence at once."""
        if new := {row["space"] for row in census.ran if row["spin_time"]} - self._have_spun:
            self._have_spun |= new
            self._fresh_until = census.number + _FRESH_CENSUSES
        if census.number <= self._fresh_until:
            self._next_fit = min(self._next_fit, census.number + _LEAST_BETWEEN_FITS)

    def _unexplained(self) -> int:
        return self._detector.hidden - sum(map(_is_unreported, self.identified.values()))

    def _regress(self, census: Event) -> list[Event]:
        from underwatch.hidden.regression import identify

        samples = len(self._censuses)
        self._next_fit = census.number + max(_LEAST_BETWEEN_FITS, samples // 20)
        named = {space for space, finding in self.identified.items() if _is_unreported(finding)}
        culprits = identify(self._censuses, self._living - named, set(self._with_starts))
        if culprits is None:
            return []
        self._failed_fits = 0 if culprits else self._failed_fits + 1
        if self._failed_fits >= _FITS_BEFORE_INFLATION and self._inflating_since is None:
            self._inflating_since = census.number
        found = {
            culprit.space: _finding(
                census,
                "identified",
                space=culprit.space,
                method="inflation" if culprit.was_inflated else "regression",
                p_value=culprit.p_value,
                slope=round(culprit.slope, 4),
                cpu_time=round(culprit.cpu_time, 6),
                samples=samples,
            )
            for culprit in culprits[: self._unexplained()]
        }
        self.identified |= found
        return list(found.values())


def _is_unreported(finding: Event) -> bool:
    return "report" in finding.get("missing_from", ["report"])


def _finding(evidence: Event, kind: str, **fields: Any) -> Event:
    common = {name: evidence[name] for name in COMMON_FIELDS}
    return Event(common, cpu=0, type=f"hidden.{kind}", **fields, severity="high", origin="host")
