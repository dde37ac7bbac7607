"""The emulated machine, without the hypervisor: other tests take it for the truth."""

import re
import time

import pytest

from underwatch import Machine

pytestmark = pytest.mark.xdist_group("emulator")

MICROCODE_TRIGGER = 0x79


@pytest.fixture(scope="module")
def machine():
    # A rate of 0 has Linux find the TSC's by itself, whatever else its command line says.
    options = {"cpus": 2, "baud": 115200, "strict_msrs": True, "append": "tsc_early_khz=0"}
    with Machine(native=True, **options) as machine:
        yield machine


def sh(machine, script):
    return machine.exec(["sh", "-c", script], check=True, timeout=120).text


def guest_seconds(machine, script):
    lines = sh(machine, f"cat /proc/uptime; {script}; cat /proc/uptime").splitlines()
    return float(lines[-1].split()[0]) - float(lines[0].split()[0])


def complaints(machine):
    return re.findall(r".*(?:MSR access|Call Trace|ACPI.*(?:Error|Warn)).*", sh(machine, "dmesg"))


def test_linux_misses_no_msr_and_accepts_the_acpi_tables(machine):
    assert complaints(machine) == []
    assert sh(machine, "cat /sys/devices/system/cpu/online") == "0-1\n"
    assert "mem" in sh(machine, "cat /sys/power/state").split()


def test_linux_learns_the_tscs_rate_from_cpuid_and_trusts_it_on_both_cpus(machine):
    assert "tsc: Detected 200.000 MHz" in sh(machine, "dmesg")
    assert "tsc_known_freq" in sh(machine, "cat /proc/cpuinfo")
    assert sh(machine, "cat /sys/bus/clocksource/devices/*/current_clocksource") == "tsc\n"


def test_idle_time_is_skipped(machine):
    began = time.monotonic()
    assert guest_seconds(machine, "sleep 300") == pytest.approx(300, abs=1)
    assert time.monotonic() - began < 30


def test_a_second_busy_cpu_does_not_slow_the_first(machine):
    work = "sh -c 'i=0; while [ $i -lt 3000 ]; do i=$((i+1)); done'"
    alone = guest_seconds(machine, f"taskset 1 {work}")
    together = guest_seconds(machine, f"taskset 1 {work} & taskset 2 {work}; wait")
    assert together == pytest.approx(alone, rel=0.15)


def test_the_link_takes_ten_bit_times_a_byte(machine):
    send = "head -c 115200 /dev/zero > /dev/ttyS1"
    sh(machine, "stty -F /dev/ttyS1 raw 115200")
    assert guest_seconds(machine, send) == pytest.approx(10, abs=0.1)


def test_a_microcode_write_can_be_read_back(machine):
    msr = "/dev/cpu/1/msr"
    write = f"printf 01234567 | dd of={msr} bs=8 seek={MICROCODE_TRIGGER} oflag=seek_bytes"
    read = f"dd if={msr} bs=8 count=1 skip={MICROCODE_TRIGGER} iflag=skip_bytes"
    assert sh(machine, f"modprobe msr; {write} conv=notrunc; {read}") == "01234567"


@pytest.mark.full
def test_the_largest_machine_has_all_its_cpus_and_memory_and_5_level_paging():
    options = {"cpus": 8, "memory": 5120, "cpu_model": "sapphire_rapids", "strict_msrs": True}
    with Machine(native=True, **options) as machine:
        assert complaints(machine) == []
        assert sh(machine, "grep -c '^flags.* la57' /proc/cpuinfo") == "8\n"
        assert "100000000-17fffffff : System RAM" in sh(machine, "cat /proc/iomem")


@pytest.mark.full
def test_the_network_card_sends_only_while_it_is_a_bus_master():
    """The ring is at address 0, which Linux leaves alone. See Intel's 8254x manual."""
    script = r"""
        cd /sys/bus/pci/devices/0000:00:02.0
        base=$(head -c 18 resource)
        command() { printf "\\$1" | dd of=config bs=1 seek=4 conv=notrunc 2> /dev/null; }
        length=$((base + 0x3808)) head=$((base + 0x3810)) tail=$((base + 0x3818))
        command 3
        devmem $length 32 128; devmem $((base + 0x400)) 32 2; devmem $tail 32 1
        devmem $head; command 7; devmem $head
    """
    with Machine(native=True, network_card=True) as machine:
        assert sh(machine, script).split() == ["0x00000000", "0x00000001"]
