import subprocess

import pytest


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """The `key` and `cert` of two owners."""
    folder = tmp_path_factory.mktemp("keys")
    pairs = [{"key": folder / f"{n}.key", "cert": folder / f"{n}.crt"} for n in (1, 2)]
    for number, pair in enumerate(pairs):
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=owner{number}".split()
        command += ["-keyout", pair["key"], "-out", pair["cert"]]
        subprocess.run(command, check=True, capture_output=True)
    return pairs
