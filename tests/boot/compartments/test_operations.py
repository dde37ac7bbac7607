"""`uw box`: the life of a compartment, its view of the system and its limits."""

from pathlib import Path

import pytest

from tests.boot.guest import PATIENCE, sh

SAMPLES = Path(__file__).with_name("samples")
STORE = "/var/lib/underwatch/boxes"

# Names, kinds, modes, owners and times of all but the store, the modules and the agent's line; and
# some contents.
FINGERPRINT = f"""
find / /dev /dev/shm /mnt -xdev -path {STORE} -prune -o -path /usr/lib/modules -prune -o -print0 |
    sort -z | xargs -0 stat -c '%N %f %u %g %s %Y' | grep -v '^/dev/ttyS3 '
find /etc /t /mnt /root /dev/shm /usr/bin/uw -type f | sort | xargs md5sum
hostname; cat /proc/sys/kernel/core_pattern; stat -c %a /proc/meminfo; cat /proc/mounts
kill -0 $(cat /t/bystander) && ip addr show lo
"""
DESTRUCTIVE = """
exec 2>/dev/null
hostname gone; ip link set lo down; echo '|/evil' > /proc/sys/kernel/core_pattern
echo o > /proc/sysrq-trigger; mount -o remount,ro /; umount -l /mnt
mknod /disk b 8 0 && dd if=/dev/zero of=/disk bs=1M count=1
kill -9 -1; poweroff -f; echo x > /etc/passwd; chown -R nobody /t; cat /t/file
chmod 0 /proc/meminfo /proc/1/exe /dev/stdin /dev/zero; rm -rf /*
for left in /etc/* /t/* /mnt/* /usr/bin/*; do [ -e $left ] && echo left $left; done; echo done
"""


def test_three_web_servers_share_port_80_and_each_reaches_a_listed_service(machine, news):
    page = "#!/bin/sh\necho Content-Type: text/plain; echo; /usr/local/bin/crossing ask /t/db"
    sh(machine, f"mkdir -p /t/www/cgi-bin; echo '{page}' > /t/www/cgi-bin/db; chmod -R +x /t/www")
    sh(machine, "echo outside > /t/www/index.html; crossing serve /t/db")
    for name in ("one", "two", "three"):
        serve = f"echo I am {name} > /t/www/index.html; httpd -p 80 -h /t/www"
        sh(machine, f"uw box create {name} --service /t/db --service /t/db.dgram")
        sh(machine, f"uw box run {name} -- sh -c '{serve}'")
    rows = [line.split() for line in sh(machine, "uw box list").splitlines()]
    assert len({address for _, state, address in rows if state == "running"}) == 3
    for name, _, address in rows:
        assert sh(machine, f"wget -qO - http://{address}/") == f"I am {name}\n"
        assert sh(machine, f"wget -qO - http://{address}/cgi-bin/db").startswith(
            "stream from /t/db"
        )
    assert sh(machine, "cat /t/www/index.html") == "outside\n"
    assert news("alert") == []


def test_a_destructive_script_as_root_leaves_the_system_outside_unchanged(machine):
    sh(
        machine,
        """mount -t tmpfs other /mnt; echo kept | tee /t/file /mnt/file /dev/shm/file >/dev/null
        sleep 9999 >/dev/null 2>&1 & echo $! > /t/bystander
        uw box create a; uw box create b; uw box run b -- touch /t/of-b""",
    )
    try:
        before = sh(machine, FINGERPRINT)
        command = ["uw", "box", "run", "a", "--", "sh", "-c", DESTRUCTIVE]
        assert machine.exec(command, timeout=PATIENCE).text == "kept\ndone\n"
        assert sh(machine, FINGERPRINT) == before
        assert sh(machine, "uw box changes b") == "A /t/of-b\n"
        assert sh(machine, "uw box changes a /mnt /var/lib") == "D /mnt/file\n"
    finally:
        sh(machine, "uw box delete a; umount /mnt; kill $(cat /t/bystander)")


def test_run_passes_streams_folder_signals_and_status_on(machine, fails):
    sh(machine, "uw box create a")
    script = "cd /t; echo in | uw box run a -- sh -c 'cat; pwd; echo $UW_BOX >&2; exit 9'"
    result = machine.exec(["sh", "-c", script])
    assert (result.status, result.stdout, result.stderr) == (9, b"in\n/t\n", b"a\n")
    assert sh(machine, "uw box run a -- sleep 99 & sleep 1; kill $!; wait $! || echo $?") == "143\n"
    assert sh(machine, "echo 'echo $$' | uw box run a") == "2\n"
    assert sh(machine, "uw box list").split()[1] == "stopped"
    assert "cannot run absent" in fails("uw box run a -- absent", 127)
    assert "no compartment b" in fails("uw box run b -- true", 125)


def test_a_command_at_a_terminal_gets_one_of_its_own(machine):
    inside = "stat -Lc %d /dev/stdin; stty size; read line; echo got $line"
    script = f"stty rows 17 cols 53; stat -Lc %d /dev/stdin; uw box run a -- sh -c '{inside}'"
    sh(machine, f"uw box create a; cat > /t/script <<'E'\n{script}\nE")
    lines = sh(machine, "terminal typed sh /t/script").replace("\r", "").splitlines()
    outer, inner = [line for line in lines if line.isdigit()]
    assert (outer != inner, "17 53" in lines, lines[-1]) == (True, True, "got typed")


def test_start_suspend_resume_and_stop(machine, fails):
    def state():
        return sh(machine, "uw box show a").splitlines()[0].removeprefix("state = ")

    def counts():
        written = f"wc -l < {STORE}/a/layers/%2F/upper/t/ticks"
        return len(set(sh(machine, f"{written}; sleep 0.5; {written}").split())) == 2

    sh(machine, "uw box create a; uw box start a; uw box run a -- touch /t/ticks")
    assert state() == "running"
    sh(machine, "uw box run a -- sh -c '(while sleep 0.1; do echo; done) >> /t/ticks 2>&1 &'")
    assert counts()
    sh(machine, "uw box suspend a")
    assert (state(), counts()) == ("suspended", False)
    assert "resume it first" in fails("uw box run a -- true", 125)
    sh(machine, "uw box resume a")
    assert (state(), counts()) == ("running", True)
    for command in ("commit a", "copy a b", "configure a --hide /root"):
        assert "uw box stop a" in fails(f"uw box {command}")
    sh(machine, "uw box suspend a; uw box stop a")
    assert (state(), counts()) == ("stopped", False)
    assert sh(machine, f"uw box run a -- true; uw box delete a; ls {STORE}") == ""


@pytest.mark.parametrize("options", ["", "--disk 8M"])
def test_a_copy_has_the_changes_and_then_goes_its_own_way(machine, options):
    changes = "echo new > /t/new; rm /t/gone; rm -r /t/old; mkdir /t/old; ln -s new /t/link"
    sh(machine, "mkdir /t/old; touch /t/gone /t/old/file; uw box create a --tasks 50")
    sh(machine, f"uw box run a -- sh -c '{changes}'; uw box copy a b {options}")
    assert sh(machine, "uw box changes b") == sh(machine, "uw box changes a")
    assert sh(machine, "uw box run b -- sh -c 'ls /t/old; cat /t/link; rm /t/new'") == "new\n"
    assert sh(machine, "uw box run a -- cat /t/new") == "new\n"
    assert "tasks = 50" in sh(machine, "uw box show b")


def test_hidden_paths_are_absent_and_stay_when_their_folder_is_deleted(machine):
    sh(
        machine,
        """mkdir -p /t/home/keys; touch /t/home/keys/id /t/home/notes /t/secret; ln -s home /t/link
        chmod 751 /t/home; uw box create a --hide /t/link/keys --hide /t/secret --hide /t/later/on
        uw box start a; mkdir /t/later; touch /t/later/on""",
    )
    seen = sh(machine, f"uw box run a -- sh -c 'find /t {STORE} 2>/dev/null; stat -c %a /t/home'")
    assert sorted(seen.split()) == ["/t", "/t/home", "/t/home/notes", "/t/link", "751"]
    sh(machine, "uw box run a -- rm -r /t/home; uw box configure a --tasks 9")
    assert sh(machine, "uw box commit a") == "D /t/home/notes\n"
    sh(machine, "uw box configure a --unhide /t/secret; uw box run a -- test -e /t/secret")
    sh(machine, "test -e /t/home/keys/id")


def test_the_limits_hold(machine, fails):
    sh(machine, "uw box create a --cpu 20 --memory 16M --tasks 5 --disk 8M")
    spin = "timeout 2 sh -c 'while :; do :; done'"
    times = sh(machine, f"time -f '%e %U %S' uw box run a -- {spin} 2>&1 || true").split()[-3:]
    passed, user, system = map(float, times)
    assert (user + system) / passed == pytest.approx(0.2, abs=0.05)
    sh(machine, "uw box configure a --cpu none")
    hog = "uw box run a -- dd if=/dev/zero of=/dev/null count=1 bs={}M 2>/dev/null || echo $?"
    assert [sh(machine, hog.format(size)) for size in (8, 24)] == ["", "137\n"]
    forks = "uw box run a -- sh -c 'for i in 1 2 3 4; do sleep 1 & done'"
    assert "can't fork" in fails(forks, 2)
    fill = "uw box run a -- sh -c 'head -c 12000000 /dev/zero | cat > /t/big'"
    sh(machine, "uw box stop a; uw box run a -- sh -c 'echo kept > /t/small'")
    assert "No space left" in fails(fill)
    for limit in ("32M", "none"):
        sh(machine, f"uw box configure a --disk {limit}; {fill}")
        assert sh(machine, "uw box run a -- cat /t/small") == "kept\n"
    assert machine.exec(["uw", "box", "configure", "a", "--disk", "4M"]).status == 1
    assert sh(machine, "uw box run a -- stat -c %s /t/big") == "12000000\n"


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("create a", 1, "exists"),
        ("create ../x", 1, "no name"),
        (f"create {'x' * 33}", 1, "no name"),
        ("create b --memory 12Q", 2, "no size"),
        ("create b --memory 99999999999999999999G", 2, "no size"),
        ("create b --cpu -1", 2, "no limit"),
        ("create b --disk", 2, "needs a value"),
        ("create b --colour=red", 2, "no option"),
        ("create b --address 127.0.0.1", 2, "no address"),
        ("create b --address 10.77.0.2", 1, "a has the address"),
        ("create b --hide /", 2, "cannot be listed"),
        ("commit a /t/nothing", 1, "no change at /t/nothing"),
        ("commit a --cancel", 1, "nothing to cancel"),
        ("suspend a", 1, "start it first"),
        ("delete b", 1, "no compartment b"),
        ("stop a b", 2, "too many"),
        ("launch a", 2, "no operation"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(machine, fails, command, status, words):
    assert words in fails(f"uw box create a; uw box {command}", status)
    assert sh(machine, "uw box list").split() == ["a", "stopped", "10.77.0.2"]


def test_the_frozen_sample_of_version_1_opens(machine):
    """It was interrupted in a commit of /t/new."""
    sh(machine, "uw box list; mkdir /t/old; touch /t/gone /t/old/file")
    script = (SAMPLES / "version-1.sh").read_text()
    sh(machine, f"cd {STORE}\n{script}")
    assert sh(machine, "uw box show sample").splitlines() == [
        *("state = committing", "address = 10.77.0.9", "isolation = on", "cpu = 50"),
        *("memory = 67108864", "tasks = 20", "hide = /root", "service = /run", "disk = none"),
    ]
    assert sh(machine, "uw box commit sample; cat /t/new") == "A /t/new\nnew\n"
    assert sh(machine, "uw box changes sample") == "D /t/gone\nD /t/old/file\n"
    assert sh(machine, "uw box run sample -- find /t | sort") == "/t\n/t/new\n/t/old\n"


def test_changes_and_settings_outlast_a_restart_of_the_guest(machine):
    changes = "sh -c 'echo new > /t/new; rm /t/gone; sleep 9999 >/dev/null 2>&1 &'"
    sh(machine, "touch /t/gone; uw box create a --tasks 9; uw box create b --disk 8M")
    sh(machine, f"uw box run a -- {changes}; uw box run b -- {changes}")
    machine.reboot()
    for name in "ab":
        assert sh(machine, f"uw box show {name}").startswith("state = stopped")
        assert sh(machine, f"uw box run {name} -- sh -c 'ls /t; cat /t/new'") == "new\nnew\n"
    assert "tasks = 9" in sh(machine, "uw box show a")
    sh(machine, "uw box start a")
    assert [row["compartment"] for row in machine.ps() if "compartment" in row] == ["a"]
