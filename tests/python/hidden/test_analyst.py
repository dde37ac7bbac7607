"""The statistics, on made-up censuses that hold the traps. tests/boot/hidden/ has real guests."""

import math
import random

import pytest

from underwatch import Event, UnderwatchError, find_hidden, read_reports
from underwatch.hidden.analyst import MAX_ROUNDS, MAX_SAMPLES, Analyst


def event(type, boot="a", number=0, **fields):
    common = {
        "machine": "",
        "boot": boot,
        "seq": number,
        "time": float(number),
        "wall": "",
        "cpu": 1,
    }
    return Event(common, type=type, number=number, **fields)


class Guest:
    def __init__(self):
        self.random = random.Random(1)
        self.analyst = Analyst()
        self.number = 0

    def census(self, difference, uses=(), spinners=()):
        """Each use is a space, its CPU time, its user time and the time reported for it."""
        self.number += 1
        ran = [
            {"space": space, "cpu_time": time, "user_samples": self.sightings(user)}
            | {"spin_time": time * (space in spinners)}
            for space, time, user, _ in uses
            if time
        ]
        reported = sum(use[3] for use in uses) + self.random.gauss(0, 1e-4)
        counts = {"spaces": 20 + difference, "processes": 20}
        times = {"reported_time": reported, "other_time": 0.0, "ran": ran}
        return self.analyst.hear(event("census", number=self.number, **counts, **times))

    def sightings(self, user_time):
        return math.floor(user_time / 0.1 + self.random.random())

    def busy(self, space, *, hidden=False):
        time = self.random.uniform(0, 0.3)
        return space, time, time, 0 if hidden else time

    def run(self, count, difference, uses=tuple):
        return [found for _ in range(count) for found in self.census(difference(), uses())]

    def mismatch(self, space, *views, **task):
        fields = {"ppid": 0, "uid": 0, "name": "", "exe": "", **task}
        return self.analyst.hear(
            event("census.mismatch", space=space, missing_from=list(views), **fields)
        )


@pytest.fixture
def guest():
    return Guest()


def named(findings):
    return [each.space for each in findings if each.type == "hidden.identified"]


def test_equal_differences_give_the_p_value_of_the_normal_law_at_the_papers_threshold(guest):
    guest.run(600, lambda: 0)
    (found,) = guest.run(100, lambda: 3)
    # With all ranks tied z is the root of their number, and 22 is the least that passes 2e-6.
    assert (found.type, found.count, found.seq, found.severity) == (
        "hidden.detected",
        3,
        622,
        "high",
    )
    assert found.p_value == pytest.approx(math.erfc(math.sqrt(22 / 2)) / 2)


def test_a_process_often_caught_in_its_exit_is_no_alarm(guest):
    assert guest.run(3000, lambda: int(guest.random.random() < 0.2)) == []


def test_noise_neither_hides_a_process_nor_repeats_the_alarm(guest):
    assert guest.run(1000, lambda: round(guest.random.gauss(0, 1.5))) == []
    findings = guest.run(1000, lambda: round(guest.random.gauss(1, 1.5)))
    assert [found.count for found in findings] == [1]
    assert findings[0].seq <= 1000 + findings[0].samples < 1600


def test_the_alarm_comes_again_for_more_and_after_a_clean_spell(guest):
    levels = [1, 3, 0, 1]
    findings = [found for level in levels for found in guest.run(50, lambda level=level: level)]
    assert [found.count for found in findings] == [1, 3, 1]


def test_a_process_that_was_visible_for_long_is_identified_once_it_hides(guest):
    guest.run(900, lambda: 0, lambda: [guest.busy(1), guest.busy(2)])
    findings = guest.run(60, lambda: 1, lambda: [guest.busy(1), guest.busy(2, hidden=True)])
    assert named(findings) == [2]
    assert guest.analyst.inflation_round is None


@pytest.mark.parametrize("user_share", [0, 0.01, 0.1, 0.3])
def test_a_process_on_whose_tables_the_kernel_works_is_not_named(guest, user_share):
    def uses():
        time = guest.random.uniform(0, 0.8)
        return [(1, time, time * user_share, time * user_share), guest.busy(2)]

    assert named(guest.run(1000, lambda: 1, uses)) == []


def test_of_two_that_run_in_step_neither_is_named(guest):
    def uses():
        _, time, _, _ = use = guest.busy(1)
        close = time + guest.random.gauss(0, 1e-6)
        return [use, (2, close, close, 0)]

    assert named(guest.run(300, lambda: 1, uses)) == []


def test_a_report_that_was_held_up_does_not_drown_the_culprit(guest):
    def uses(late):
        times = [guest.random.uniform(0.015, 0.025) for _ in range(20)]
        return [
            (at + 1, time, 3 * time, (time + late) * (at != 0)) for at, time in enumerate(times)
        ]

    delays = [0] * 10 + [-0.01, 0.01] + [0] * 48
    assert named([found for late in delays for found in guest.census(1, uses(late))]) == [1]


def test_one_odd_census_convicts_nobody(guest):
    findings = guest.run(50, lambda: 1, lambda: [guest.busy(1)])
    findings += guest.census(1, [guest.busy(1), (2, 3.0, 3.0, 0)])
    assert named(findings + guest.run(200, lambda: 1, lambda: [guest.busy(1)])) == []


@pytest.mark.parametrize(
    ("starts", "spins", "is_named"), [(False, 3, True), (True, 9, False), (True, 10, True)]
)
def test_a_few_spins_beside_starts_may_be_those_of_vfork_children(guest, starts, spins, is_named):
    findings = guest.run(60, lambda: 1, lambda: [guest.busy(1)])
    for _ in range(spins):
        if starts:
            guest.analyst.hear(event("process.start", space=guest.number))
        findings += guest.census(1, [guest.busy(1), (2, 0.105, 0.105, 0)], spinners=[2])
        findings += guest.run(10, lambda: 1, lambda: [guest.busy(1)])
    assert named(findings) == [2] * is_named


def test_inflation_is_the_last_resort_and_is_given_up(guest):
    rounds = []
    for _ in range((MAX_ROUNDS + 1) * MAX_SAMPLES):
        guest.census(1, [(1, 1e-6, 0, 1e-6)])
        rounds.append(guest.analyst.inflation_round)
    assert set(rounds[:50]) == set(rounds[-500:]) == {None}
    assert len(set(rounds) - {None}) == MAX_ROUNDS


def test_the_exit_of_the_culprit_closes_the_case(guest):
    assert named(guest.run(60, lambda: 1, lambda: [guest.busy(1, hidden=True)])) == [1]
    guest.analyst.hear(event("process.exit", space=1))
    for _ in range(100):
        assert guest.census(0, [guest.busy(2)]) == []
        assert guest.analyst.inflation_round is None
    assert guest.analyst.findings == []


def test_a_process_that_a_view_names_is_told_once_for_each_view_and_needs_no_inflation(guest):
    (first,) = guest.mismatch(7, "report", pid=40, name="x")
    assert (first.space, first.pid, first.name, first.missing_from) == (7, 40, "x", ["report"])
    assert guest.mismatch(7, "report", pid=40) == []
    assert named(guest.mismatch(7, "tasks", "report", pid=40)) == [7]
    assert "uid" not in guest.mismatch(8, "tasks")[0]
    guest.run(200, lambda: 1, lambda: [guest.busy(1)])
    assert guest.analyst.inflation_round is None


def test_boots_are_not_mixed():
    fields = {"spaces": 2, "processes": 1, "ran": []}
    boots = [event("census", boot, number, **fields) for boot in "abc" for number in range(15)]
    assert list(find_hidden(boots)) == []
    assert len(list(find_hidden(boots, threshold=1e-3))) == 3


@pytest.mark.parametrize("option", [{"window": 5}, {"threshold": 0}, {"threshold": math.nan}])
def test_a_bad_option_is_named(option):
    with pytest.raises(UnderwatchError, match=f"--{next(iter(option))}"):
        find_hidden([], **option)


def test_a_list_with_a_lost_part_is_withheld_until_a_whole_one_comes():
    def part(number, part, listed, gone=(), *, whole=False, last=True):
        rows = {"listed": [{"pid": pid} for pid in listed], "gone": [{"pid": pid} for pid in gone]}
        return event("census.list", number=number, part=part, whole=whole, last=last, **rows)

    events = [
        part(1, 0, [9]),
        *(part(2, 0, [1], whole=True, last=False), part(2, 1, [2], whole=True)),
        part(3, 0, [3], [1]),
        *(part(4, 1, [4]), part(5, 0, [5])),
        *(part(5, 0, [6], whole=True), part(6, 0, [])),
    ]
    reports = [
        (each.number, [row["pid"] for row in each.processes]) for each in read_reports(events)
    ]
    assert reports == [(2, [1, 2]), (3, [2, 3]), (5, [6]), (6, [6])]


@pytest.mark.parametrize("quiet", [900, 920, 940])
def test_a_process_that_wakes_late_is_named_soon_after_it_spins(guest, quiet):
    assert named(guest.run(quiet, lambda: 1, lambda: [guest.busy(1)])) == []
    woken = []
    for _ in range(10):
        time = guest.random.uniform(0.05, 0.3)
        woken += guest.census(1, [guest.busy(1), (2, time, time, 0)], spinners=[2])
    assert named(woken) == [2]
