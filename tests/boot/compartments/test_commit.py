"""`uw box changes` and `commit`. The truth is what the compartment itself sees of the files."""

import pytest

from tests.boot.guest import sh

SYSTEM = """cd /t; mkdir -p tree/deep redone folder-then-file mode
for name in edited removed renamed same tree/deep/a tree/b redone/a redone/b folder-then-file/a \
    file-then-folder; do echo $name > $name; done"""
WORK = r"""cd /t; echo more >> edited; rm removed; mv renamed moved; touch same; rm -r tree redone
mkdir redone; echo redone/a > redone/a; echo c > redone/c; chmod 700 mode; chown nobody mode
rm -r folder-then-file file-then-folder; echo f > folder-then-file; mkdir file-then-folder
mkdir -p new/sub; echo x > new/sub/x; echo y > new/y; ln -s /etc/passwd link; mkfifo pipe
truncate -s 1G sparse; echo odd > "$(printf 'a\033[2J\nb')"
"""
LISTING = r"""A /t/a\x1b[2J\x0ab
M /t/edited
M /t/file-then-folder/
M /t/folder-then-file
D /t/folder-then-file/a
A /t/link
M /t/mode/
A /t/moved
A /t/new/
A /t/new/sub/
A /t/new/sub/x
A /t/new/y
A /t/pipe
D /t/redone/b
A /t/redone/c
D /t/removed
D /t/renamed
A /t/sparse
D /t/tree/
D /t/tree/b
D /t/tree/deep/
D /t/tree/deep/a
"""
SURVEY = r"""cd /t; find . -type d -exec stat -c '%n %f %u' {} + | sort
find . ! -type d -exec stat -c '%N %f %u %g %s' {} + | sort
find . -type f -size -99k -exec md5sum {} + | sort"""
RISKS = {
    "/etc/cron.d/job": "cron",
    "/var/spool/cron/crontabs/root": "cron",
    "/etc/systemd/system/x.service": "systemd",
    "/home/u/.config/systemd/user/x.service": "systemd",
    "/etc/profile.d/x.sh": "shell profiles",
    "/root/.bashrc": "shell profiles",
    "/etc/ld.so.preload": "preload",
    "/root/.ssh/authorized_keys": "SSH",
    "/etc/sudoers.d/x": "accounts",
    "/t/setuid": "setuid",
    "/t/program": "replaces a program",
    "/t/private": "others gain access",
}


def inside(machine, script):
    return sh(machine, f"uw box run a -- sh -e <<'END'\n{script}\nEND")


def listing(text):
    return [line.split("\t")[0] for line in text.splitlines()]


@pytest.fixture
def worked(machine):
    sh(machine, f"{SYSTEM}; uw box create a")
    inside(machine, WORK)


@pytest.mark.usefixtures("worked")
def test_a_whole_commit_makes_the_system_what_the_compartment_saw(machine):
    assert listing(sh(machine, "uw box changes a")) == LISTING.splitlines()
    seen = inside(machine, SURVEY)
    assert listing(sh(machine, "uw box commit a --yes")) == LISTING.splitlines()
    assert sh(machine, SURVEY) == seen == inside(machine, SURVEY)
    assert sh(machine, "uw box changes a; stat -c %b /t/sparse") == "0\n"


@pytest.mark.usefixtures("worked")
def test_a_selective_commit_moves_exactly_the_chosen_files(machine):
    before, seen = set(sh(machine, SURVEY).splitlines()), inside(machine, SURVEY)
    moved = sh(
        machine, "cd /t/mode; uw box commit a ../edited /t/new/sub/x /t/tree/deep/ /t/redone/c"
    )
    chosen = ["M /t/edited", "A /t/new/", "A /t/new/sub/", "A /t/new/sub/x", "A /t/redone/c"]
    chosen += ["D /t/tree/deep/", "D /t/tree/deep/a"]
    assert listing(moved) == chosen
    after = set(sh(machine, SURVEY).splitlines())
    assert after - before <= set(seen.splitlines())
    differing = {word for line in after ^ before for word in line.split() if word[0] == "."}
    assert differing == {"." + line[4:].rstrip("/") for line in chosen}
    assert inside(machine, SURVEY) == seen
    rest = [line for line in LISTING.splitlines() if line not in chosen]
    assert listing(sh(machine, "uw box changes a")) == rest
    assert sh(machine, "echo later > /t/edited; uw box run a -- cat /t/edited") == "later\n"


def test_no_symbolic_link_is_followed_out_of_place(machine, fails):
    sh(
        machine,
        """cd /t; mkdir safe swapped emptied; echo kept | tee safe/file emptied/file >/dev/null
        ln -s safe to-folder; ln -s safe/file to-file; ln -s safe dropped; uw box create a""",
    )
    inside(
        machine,
        """cd /t; rm to-folder to-file dropped; mkdir to-folder; echo evil > to-folder/file
        echo evil > to-file; echo evil > swapped/file; rm emptied/file; ln -s /t/safe/file new""",
    )
    sh(machine, "cd /t; rm -r swapped emptied; ln -s safe swapped; ln -s safe emptied")
    for path in ("/t/to-folder/file", "/t/swapped/file"):
        assert "but a link outside" in fails(f"uw box commit a --force {path}")
    sh(machine, "uw box commit a --force")
    assert sh(machine, "cat /t/safe/*; readlink /t/new") == "kept\n/t/safe/file\n"
    assert sh(machine, "cd /t; cat to-file to-folder/file swapped/file") == "evil\n" * 3


def test_what_starts_programs_or_grants_rights_is_warned_of_and_needs_a_yes(machine, fails):
    sh(machine, "cd /t; touch program private; chmod 755 program; chmod 600 private")
    sh(machine, "uw box create a")
    writes = "".join(f"mkdir -p $(dirname {path}); echo '#' > {path}\n" for path in RISKS)
    inside(machine, f"{writes}chmod u+s /t/setuid; chmod 644 /t/private; echo > /t/plain")
    result = fails("uw box commit a", whole=True)
    said = dict(line[2:].partition("\t")[::2] for line in result.text.splitlines())
    assert {path: word in said[path] for path, word in RISKS.items()} == dict.fromkeys(RISKS, True)
    assert (said["/t/plain"], b"--yes" in result.stderr) == ("", True)
    assert sh(machine, "ls /t") == "private\nprogram\n"
    sh(machine, "uw box commit a /t/plain; uw box commit a --yes --trust /t/setuid")
    assert sh(machine, "stat -c %a /t/setuid") == "4644\n"


def test_conflicts_with_changes_outside_are_reported_and_need_force(machine, fails):
    sh(
        machine,
        "cd /t; mkdir tree; touch both deleted-in deleted-out earlier quiet; uw box create a",
    )
    inside(machine, "touch /t/first")
    sh(machine, "sleep 0.1; echo seen > /t/earlier")
    inside(
        machine,
        "cd /t; rm -r deleted-in tree; echo in | tee both deleted-out earlier quiet made",
    )
    sh(machine, "sleep 0.1; cd /t; rm deleted-out; echo out | tee both deleted-in made tree/new")
    result = fails("uw box commit a --yes", whole=True)
    conflicts = listing("\n".join(line for line in result.text.splitlines() if "conflict" in line))
    assert conflicts == [
        *("M /t/both", "D /t/deleted-in", "A /t/deleted-out", "M /t/made", "D /t/tree/new")
    ]
    assert sh(machine, "cd /t; cat both deleted-in made tree/new quiet") == "out\n" * 4
    sh(machine, "uw box commit a --force")
    assert sh(machine, "cd /t; cat both deleted-out made; test ! -e tree") == "in\n" * 3


@pytest.mark.usefixtures("worked")
@pytest.mark.parametrize(
    ("function", "calls"),
    [("security_inode_unlink", 3), ("security_inode_rename", 4), ("security_inode_rmdir", 7)],
)
def test_a_commit_that_was_killed_can_be_finished(machine, fails, function, calls):
    seen = inside(machine, SURVEY)
    with machine.probes() as probes:
        probes.table("calls", learned=True)
        when = f'comm == "uw" and calls.add(0) == {calls}'

        def kill(hit):
            hit.call("send_sig", 9, hit["current"], 1)
            hit.returns("-EINTR")

        probes.add(function, kill, when=when)
        assert machine.exec(["uw", "box", "commit", "a", "--yes"]).status == 137
    assert "finish it with uw box commit a" in fails("uw box run a -- true", 125)
    sh(machine, "uw box commit a")
    assert sh(machine, SURVEY) == seen == inside(machine, SURVEY)


def test_folders_of_any_depth_can_be_deleted_and_get_an_error_in_a_commit(machine, fails):
    name = "d" * 200
    sh(machine, "uw box create a")
    inside(
        machine,
        f"cd /t; mkdir top; for i in $(seq 30); do mkdir up; mv top up/{name}; mv up top; done",
    )
    assert "nested too deeply" in fails("uw box commit a")
    assert sh(machine, "uw box delete a; ls /t /var/lib/underwatch/boxes | wc -w") == "2\n"
