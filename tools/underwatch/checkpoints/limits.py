"""Keeps a damaged or hostile disk from costing more than a few warnings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from underwatch.orders.errors import LinkError

# A step is an entry, an extent or the like: some microseconds, and at most about 100 bytes kept.
MAX_STEPS = 10_000_000
MAX_WARNINGS = 20


class DamageError(Exception):
    """What is on the disk makes no sense."""


class ExhaustedError(Exception):
    """The budget is spent."""


class Budget:
    def __init__(self) -> None:
        self._left = MAX_STEPS

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise ExhaustedError


class Warnings:
    """Those about one subject, each given once."""

    def __init__(self, subject: str, warn: Callable[[str], object]) -> None:
        self._subject, self._warn = subject, warn
        self._given: set[str] = set()

    def give(self, problem: str, *, always: bool = False) -> None:
        if problem in self._given or (len(self._given) > MAX_WARNINGS and not always):
            return
        self._given.add(problem)
        if len(self._given) > MAX_WARNINGS and not always:
            problem = "has more problems, which are not shown"
        self._warn(f"{self._subject}: {problem}")

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Leaves the block, with a warning, if it fails."""
        try:
            yield
        except (LinkError, ExhaustedError):
            raise
        except Exception as error:  # On bad input, ext4 raises errors of every kind.
            reason = " ".join(str(error).split()) or type(error).__name__
            self.give(f"cannot read {what} ({reason})")
