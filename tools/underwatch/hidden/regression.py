"""Which address spaces explain the CPU time that the guest's report leaves out.

That time is regressed on each space's own. A hidden space has a slope of 1. An innocent one has 0,
unless the kernel works on its borrowed page tables: then it has up to its share of kernel time.

A `vfork` child spins in its parent's space, and takes that time with it if it is gone by the next
report. So a few spins prove nothing in censuses during which a space started.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, stats

from underwatch.log.event import Event

THRESHOLD = 1e-5
LEAST_SAMPLES = 40

_SPARE_SAMPLES = 10
_MAX_COLUMNS = 200
_WILD_SLOPE = 5
_HIDDEN_SLOPES = (0.5, 1.5)
_LEAST_USER_SHARE = 0.05
_SURE = 5  # standard errors
_DOUBT = 1e-4  # That a space had less user time than its samples are taken to show.

# In seconds.
_USER_SAMPLE_PERIOD = 0.1
_LEAST_TIME = 0.005  # For a space to have a column of its own.
_LEAST_NOISE = 50e-6
_MANY_SPINS = 1.0  # Five patches at the least, and about ten. Some would catch the parent itself.
_RIDGE = 100e-6

Array = NDArray[np.float64]


class Culprit(NamedTuple):
    p_value: float
    space: int
    slope: float
    cpu_time: float
    was_inflated: bool


class _Fit(NamedTuple):
    slopes: Array
    errors: Array


def identify(
    censuses: Sequence[Event], suspects: Collection[int], with_starts: Collection[int] = ()
) -> list[Culprit] | None:
    """The suspects that are hidden, the surest first. None if there are too few censuses yet.

    `with_starts` has the numbers of the censuses during which a space started.
    """
    totals: dict[int, float] = defaultdict(float)
    for census in censuses:
        for row in census.ran:
            totals[row["space"]] += row["cpu_time"]
    busiest = sorted(totals, key=totals.__getitem__, reverse=True)[:_MAX_COLUMNS]
    spaces = [space for space in busiest if totals[space] >= _LEAST_TIME]
    if len(censuses) < LEAST_SAMPLES:
        return None
    table = _tabulate(censuses, spaces)
    reported = np.array([census.reported_time for census in censuses])
    starts = _sound_starts(table[0].sum(axis=1), reported)
    if starts.size < len(spaces) + _SPARE_SAMPLES:
        return None
    times, spins, sightings = np.add.reduceat(table, starts, axis=1)
    unreported = times.sum(axis=1) - np.add.reduceat(reported, starts)
    is_calm = np.logical_and.reduceat([each.number not in with_starts for each in censuses], starts)
    kept = np.flatnonzero(_is_plausible(_fit(times, unreported)))
    if not kept.size:
        return []
    slopes, errors = _fit(times[:, kept], unreported)

    culprits = []
    for at, slope, error in zip(kept, slopes, errors, strict=True):
        if at == len(spaces) or (space := spaces[at]) not in suspects:
            continue
        is_own = is_calm | (spins[:, at] == 0) | (spins[:, at].sum() >= _MANY_SPINS)
        user_share = _user_share(times[:, at], spins[:, at] * is_own, sightings[:, at] * is_own)
        innocent = max(1 - user_share, _HIDDEN_SLOPES[0])
        p_value = float(stats.t.sf((slope - innocent) / error, starts.size - kept.size))
        if p_value < THRESHOLD and slope < _HIDDEN_SLOPES[1] and user_share >= _LEAST_USER_SHARE:
            inflated = bool(spins[:, at].any())
            culprits.append(Culprit(p_value, space, float(slope), totals[space], inflated))
    return sorted(culprits)


def _tabulate(censuses: Sequence[Event], spaces: list[int]) -> Array:
    """CPU times, spin times and user samples, by census and space. All other spaces come last."""
    columns = {space: at for at, space in enumerate(spaces)}
    table = np.zeros((len(censuses), len(spaces) + 1, 3))
    for line, census in zip(table, censuses, strict=True):
        line[-1, 0] = census.other_time
        for row in census.ran:
            use = row["cpu_time"], row["spin_time"], row["user_samples"]
            line[columns.get(row["space"], -1)] += use
    return table.transpose(2, 0, 1)


def _sound_starts(used: Array, reported: Array) -> NDArray[np.intp]:
    """The censuses that need not be joined to the one before.

    If the reporter is held up between reading its list and handing it in, that census lacks time
    which the next has too much. Their sum is right.
    """
    excess = reported - used * np.median(reported / np.maximum(used, _LEAST_NOISE))
    usual = max(stats.median_abs_deviation(excess, scale="normal"), _LEAST_NOISE)
    return np.flatnonzero((excess < _SURE * usual) | (np.arange(excess.size) == 0))


def _fit(times: Array, unreported: Array) -> _Fit:
    """Least squares. The ridge gives spaces that always run together an error too large to pass."""
    count, columns = times.shape
    inverse = linalg.pinvh(times.T @ times + _RIDGE**2 * np.eye(columns), atol=0, rtol=0)
    weights = inverse @ times.T
    slopes = weights @ unreported
    residuals = unreported - times @ slopes
    noise = max(np.sqrt(residuals @ residuals / (count - columns)), _LEAST_NOISE)
    usual = noise * np.sqrt(np.abs(np.diag(inverse)))

    # The second estimate (HC3) leaves each census out in turn, so that no single one can convict.
    leverages = np.einsum("ij,ji->i", times, weights)
    left_out = residuals / np.maximum(1 - leverages, np.finfo(float).eps)
    return _Fit(slopes, np.maximum(usual, np.linalg.norm(weights * left_out, axis=1)))


def _is_plausible(fit: _Fit) -> NDArray[np.bool_]:
    """Dropping a space that might be the hidden one would put its time on another."""
    is_wild = (fit.slopes < 0) | (fit.slopes > _WILD_SLOPE)
    return ~(is_wild & (np.abs(fit.slopes - 1) > _SURE * fit.errors))


def _user_share(times: Array, spins: Array, sightings: Array) -> float:
    """A lower bound on the share of user time, with censuses weighed as least squares does."""
    count = sightings.sum()
    trust = stats.chi2.ppf(_DOUBT, 2 * count) / (2 * count) if count else 0
    user_time = max(times @ spins, times @ sightings * _USER_SAMPLE_PERIOD * trust)
    return float(user_time / (times @ times))
