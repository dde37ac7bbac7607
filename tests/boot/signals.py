"""A signal at the very moment at which a command says that one will end it."""

import fcntl
import os
import subprocess

from tests.boot.guest import PATIENCE


def signalled_at_first_message(words, number):
    """Runs the command. The kernel itself sends the signal, amid each write to standard error."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, text=True, **pipes) as process:
        try:
            fcntl.fcntl(process.stderr, fcntl.F_SETOWN, process.pid)
            fcntl.fcntl(process.stderr, fcntl.F_SETSIG, number)
            fcntl.fcntl(process.stderr, fcntl.F_SETFL, os.O_ASYNC)
            output = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    return subprocess.CompletedProcess(words, process.returncode, *output)
