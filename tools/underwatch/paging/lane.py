"""The pages of one kind that wait for one receiver, and their rate limit."""

from collections import deque
from math import inf

from underwatch.log.changes import host_alert
from underwatch.log.event import COMMON_FIELDS, counted
from underwatch.paging.receiver import Page

WINDOW = 60.0  # seconds
LONGEST_QUEUE = 100


class Lane:
    """Lets `rate` alerts through in each window, and sums up the rest at its end."""

    def __init__(self, rate: int) -> None:
        self.pages: deque[Page] = deque()
        self.failures = 0  # of the first page
        self.turn = -inf
        """When the first page may be tried. The lane whose turn is oldest goes next."""
        self._rate = rate
        self._window_end = -inf
        self._passed = self._suppressed = 0
        self._last_suppressed: Page = {}

    @property
    def summary_due(self) -> float:
        """No summary joins a full queue, so that a dead receiver costs no memory."""
        return self._window_end if self._suppressed and len(self.pages) < LONGEST_QUEUE else inf

    def is_spent(self, now: float) -> bool:
        return not (self.pages or self._suppressed) and now >= self._window_end

    def add_alert(self, alert: Page, now: float) -> None:
        if now >= self.summary_due:
            self.sum_up()
        if now >= self._window_end:
            self._window_end, self._passed = now + WINDOW, 0
        if self._passed < self._rate and len(self.pages) < LONGEST_QUEUE:
            self._passed += 1
            self.pages.append(alert)
        else:
            self._suppressed += 1
            self._last_suppressed = alert

    def add_head(self, head: Page) -> None:
        """A head vouches for all before it, so a newer one can take its place."""
        if len(self.pages) >= LONGEST_QUEUE:
            self.pages.pop()
        self.pages.append(head)

    def sum_up(self) -> None:
        if count := self._suppressed:
            last, self._suppressed = self._last_suppressed, 0
            of = last.get("kind", last["type"])
            detail = f"{counted(count, 'more alert')} of the kind {of} came than could be paged"
            alert = host_alert("alerts.suppressed", detail, last["severity"], count=count, of=of)
            common = {name: last.get(name) for name in COMMON_FIELDS}
            self.pages.append(common | alert | {"last": last, "origin": "host"})
