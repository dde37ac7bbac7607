"""The targets for a compartment's start and size. `make bench` has the compile."""

import pytest

from tests.bench import compartment_costs as costs
from tests.boot.guest import machine_with_programs


@pytest.mark.full
@pytest.mark.bochs
def test_compartments_start_quickly_and_a_hundred_run_in_little_memory():
    with machine_with_programs(enable="compartments") as machine:
        assert 0 < costs.seconds_to_start(machine) < costs.MAX_START_SECONDS
        size, running = costs.bytes_for_each(machine)
    assert (0 < size < costs.MAX_BYTES, running) == (True, costs.CROWD)
