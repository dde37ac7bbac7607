"""A set of sectors or blocks that may be far too large to list."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable


class Runs:
    def __init__(self, runs: Iterable[range]) -> None:
        """They must be sorted, and may overlap."""
        self.runs: list[range] = []
        for run in filter(None, runs):
            if self.runs and run.start <= self.runs[-1].stop:
                last = self.runs.pop()
                run = range(last.start, max(last.stop, run.stop))
            self.runs.append(run)

    def touches(self, span: range) -> bool:
        found = self._find(span)
        return bool(found.start < found.stop)

    def within(self, span: range) -> list[range]:
        runs = self.runs[self._find(span)]
        return [range(max(run.start, span.start), min(run.stop, span.stop)) for run in runs]

    def remove(self, span: range) -> None:
        found = self._find(span)
        if runs := self.runs[found]:
            ends = range(runs[0].start, span.start), range(span.stop, runs[-1].stop)
            self.runs[found] = filter(None, ends)

    def _find(self, span: range) -> slice:
        if not span:
            return slice(0, 0)
        first = bisect_right(self.runs, span.start, key=lambda run: run.stop)
        return slice(first, bisect_left(self.runs, span.stop, key=lambda run: run.start))


def covering(span: range, unit: int) -> range:
    """The larger units that `span` has a part in."""
    return range(span.start // unit, -(-span.stop // unit))
