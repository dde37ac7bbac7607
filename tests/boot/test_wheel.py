"""An installation from a wheel or from a git URL needs nothing of the checkout."""

import os
import subprocess
import sys

import pytest


def wheel(checkout, folder):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory"]
    subprocess.run([*build, folder], cwd=checkout, check=True)
    return next(folder.glob("*.whl"))


def git_url(checkout, _):
    """Of the last commit, which pip clones and builds anew."""
    return f"git+{checkout.as_uri()}"


@pytest.mark.full
@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_boots_a_watched_machine_from_a_fresh_environment(source, tmp_path, pytestconfig):
    package = source(pytestconfig.rootpath, tmp_path)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)

    def installed(program, *arguments):
        command = [tmp_path / "venv/bin" / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    installed("pip", "install", "--quiet", package)
    home = installed("python", "-c", "import underwatch; print(underwatch.__file__)")
    assert home.startswith(str(tmp_path))
    installed("underwatch", "run", "--log", "log", "--", "uw", "mark", "from a wheel")
    assert "from a wheel" in installed("underwatch", "events", "log", "--type", "mark")
    assert "is intact" in installed("underwatch", "verify", "log")
    (folder,) = tmp_path.glob("venv/lib/*/site-packages/underwatch")
    for needed in ("data/columns.so", "data/d3.min.js", "report/page/index.html", "systemd"):
        assert (folder / needed).exists()
    command = [tmp_path / "venv/bin/underwatch", "report", "log", "-o", "report.html"]
    refusal = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (refusal.stderr.count("\n"), "[duckdb]" in refusal.stderr) == (1, True)
