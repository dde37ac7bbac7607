"""The time and memory of the commands that read logs, each in a process of its own."""

import json
import os
import statistics
import subprocess
import time
from typing import NamedTuple

from tests.bench import big_log
from tests.python.log.encoder import UNDERWATCH

SMALL, LARGE = 1_000_000, 10_000_000
MAX_GROWTH = 12  # For ten times the events, with room for the host's noise.
MAX_MEGABYTES = 500
MAX_SHARE_OF_JSON = 1 / 5
MAX_REPORT_MEGABYTES = 20
SQL = """select name, count(*), sum(cpu_time)
from process_exec join process_exit using (boot, space) group by name"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cost_of(*arguments, stdout=subprocess.DEVNULL):
    start = time.monotonic()
    process = subprocess.Popen([UNDERWATCH, *arguments], stdout=stdout)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, arguments
    return Cost(time.monotonic() - start, usage.ru_maxrss * 1024 / 1e6)


def steady_cost_of(*arguments):
    """The median time and the highest peak of three runs, for a command of a few seconds."""
    seconds, megabytes = zip(*(cost_of(*arguments) for _ in range(3)), strict=True)
    return Cost(statistics.median(seconds), max(megabytes))


def seconds_to_load(lines):
    """Keeps no event, which spares Python the time that it would take to hold them."""
    start = time.monotonic()
    with lines.open() as file:
        for line in file:
            json.loads(line)
    return time.monotonic() - start


def measure(folder, count):
    """The costs by command, the seconds that `json` takes, and the report's megabytes."""
    log, lines, report = (folder / f"{count}.{end}" for end in ("uwlog", "jsonl", "html"))
    big_log.write(log, count)
    with lines.open("wb") as file:
        costs = {"events": cost_of("events", log, stdout=file)}
    loading = seconds_to_load(lines)
    lines.unlink()
    costs["parquet"] = steady_cost_of("export", log, "--force", "-o", log.with_suffix(".parquet"))
    costs["query"] = steady_cost_of("query", log, SQL)
    costs["report"] = steady_cost_of("report", log, "--force", "-o", report)
    for format in ("csv", "ocsf", "perfetto"):
        costs[format] = cost_of("export", log, "--format", format, "-o", "-")
    return costs, loading, report.stat().st_size / 1e6
