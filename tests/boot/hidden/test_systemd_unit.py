"""The reporter's unit under the real systemd, installed as in docs/reporter.md."""

import pytest

from tests.boot.guest import of_type, sh
from tests.boot.hidden.scene import watched_machine
from underwatch.paths import data_file

# Only a namespace can have another process 1 here. Its /proc lacks the rest of the guest.
START = """
killall uw; rm /usr/local/bin/uw; cp /bin/uw /usr/local/bin/  # In place of a link to it.
mkdir -p /run /etc/systemd/system; cp /uw-report.service /etc/systemd/system/
echo 'root:x:0:0::/root:/bin/sh' > /etc/passwd; mount -t cgroup2 none /sys/fs/cgroup
container=test setsid unshare --pid --fork --mount-proc /lib/systemd/systemd \\
    --unit=uw-report.service > /tmp/systemd 2>&1 &
sleep 20
"""


@pytest.mark.full
def test_the_reporter_runs_unprivileged_in_its_sandbox_and_comes_back_when_killed():
    unit = data_file("uw-report.service")
    with watched_machine(package="systemd", copy=[(unit, "/uw-report.service")]) as machine:
        sh(machine, START)
        for _ in range(2):
            status = sh(machine, "cat /proc/$(pidof uw)/status")
            fields = dict(line.split(":\t", 1) for line in status.splitlines() if ":\t" in line)
            assert int(fields["Uid"].split()[0]) != 0
            assert (int(fields["CapBnd"], 16), fields["Seccomp"]) == (0, "2")
            rows = {row["name"]: row["pid"] for row in machine.reported().processes}
            assert (rows["systemd"], rows["uw"]) == (1, int(fields["NSpid"].split()[-1]))
            sh(machine, "killall -KILL uw; sleep 5")
        assert not of_type(machine.events, "alert")
