"""The benchmarks' targets that are cheap to measure and repeat exactly."""

import pytest

from tests.bench import costs
from tests.boot.guest import PROGRAMS, machine_with_programs, of_type, sh
from underwatch.orders.services import SERVICES

pytestmark = pytest.mark.xdist_group("costs")


class TestWithProcesses:
    @pytest.fixture(scope="class")
    @staticmethod
    def machine():
        with costs.machine_to_measure() as machine:
            yield machine

    def test_a_cpuid_round_trip_is_short(self, machine):
        assert 1 < costs.cpuid_ticks(machine) <= costs.MAX_CPUID_TICKS

    def test_system_calls_under_isolation_hardly_exit(self, machine):
        assert 0 < costs.exits_for_system_calls(machine) <= costs.MAX_EXITS_FOR_CALLS

    def test_a_fork_and_exec_exits_for_four_switches_and_five_writes(self, machine):
        """The kernel's own root is the fourth. Each root is cleared twice, and one is added to."""
        before = machine.status()["exits"]
        sh(machine, f"{PROGRAMS}/strain forks 200")
        after = machine.status()["exits"]
        each = {name: (after[name] - before[name]) / 200 for name in ("cr3", "memory", "step")}
        assert each == pytest.approx({"cr3": 4, "memory": 5, "step": 0}, abs=0.3)

    def test_the_smallest_pool_reserves_little(self, machine):
        assert machine.wait_for("boot").pool < costs.reserved_bytes(machine) <= costs.MAX_RESERVED


def test_all_services_can_be_on_together():
    with machine_with_programs(enable=[name for name in SERVICES if name != "trust"]) as machine:
        machine.order("service", name="trust", on=True)
        assert set(machine.order("status")["on"]) == SERVICES.keys()


def test_services_add_no_exit_when_they_are_off():
    with machine_with_programs(cpus=2, disable="processes") as machine:
        sh(machine, f"{PROGRAMS}/spawn fork-exec 20 100")
    exits = of_type(machine.events, "stats")[-1].exits
    assert exits["cpuid"] > 0
    assert [
        exits[reason] for reason in ("cr3", "halt", "wake", "memory", "step", "breakpoint")
    ] == [0] * 6
    assert not of_type(machine.events, "process.start", "process.exit")
