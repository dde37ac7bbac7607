"""Whether more address spaces live than the guest reports processes, and how many more."""

import itertools
import statistics
from collections import deque
from typing import NamedTuple

from underwatch.errors import UnderwatchError

DEFAULT_WINDOW = 600  # censuses
DEFAULT_THRESHOLD = 2e-6
RECENT = 40
_MAX_WINDOW = 100_000


class Detection(NamedTuple):
    hidden: int
    p_value: float
    samples: int
    """Of the window in which the test fired."""
    age: int
    """For how many censuses that many seem to have been hidden."""


class Detector:
    """A long clean past would drown a new difference, so shorter windows are tested too."""

    def __init__(self, window: int = DEFAULT_WINDOW, threshold: float = DEFAULT_THRESHOLD) -> None:
        if not RECENT <= window <= _MAX_WINDOW:
            raise UnderwatchError(f"--window is {window}: give {RECENT} to {_MAX_WINDOW} censuses")
        if not 0 < threshold < 1:
            raise UnderwatchError(f"--threshold is {threshold:g}: give a p-value between 0 and 1")
        self._threshold = threshold
        self._windows = sorted({RECENT, min(4 * RECENT, window), window})
        self._differences: deque[int] = deque(maxlen=window)  # The newest first.
        self.hidden = 0

    def add(self, difference: int) -> Detection | None:
        """Takes spaces less processes. Returns a detection if more are now hidden than before."""
        self._differences.appendleft(difference)
        recent = sorted(self._latest(RECENT))
        # The estimate falls only on a clear sign, so that noise does not repeat the alarm.
        self.hidden = max(0, min(self.hidden, recent[len(recent) * 3 // 4]))
        # The test ignores ties, and so would fire on a process that is often caught in mid-exit.
        estimate = statistics.median_low(recent)
        if estimate <= self.hidden:
            return None
        for size in self._windows:
            if (p_value := self._test(window := self._latest(size))) < self._threshold:
                self.hidden = estimate
                return Detection(estimate, p_value, len(window), self._age(estimate))
        return None

    def discount(self) -> None:
        """One that was hidden no longer is."""
        self.hidden = max(0, self.hidden - 1)
        self._differences.clear()

    def _latest(self, count: int) -> list[int]:
        return list(itertools.islice(self._differences, count))

    def _test(self, window: list[int]) -> float:
        """The one-sided Wilcoxon signed-rank test, against what is known to be hidden."""
        from scipy.stats import wilcoxon

        excess = [difference - self.hidden for difference in window]
        return float(wilcoxon(excess, alternative="greater", method="approx").pvalue)

    def _age(self, level: int) -> int:
        sums = list(itertools.accumulate(each - level + 0.5 for each in self._differences))
        return sums.index(max(sums)) + 1
