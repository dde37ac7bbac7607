"""Builds meddle.ko, the kernel module of meddle.c.in, for a stock kernel."""

import hashlib
import re
from pathlib import Path

from tests.boot.hardware import stock_kernel
from underwatch import host
from underwatch.emulator import debian, parts
from underwatch.emulator.cache import Scratch, cached

SOURCE = Path(__file__).with_name("meddle.c.in")


def build_module(kernel: str) -> Path:
    release = parts.kernel_release(stock_kernel(kernel).image)
    source = SOURCE.read_bytes()

    def fill(folder):
        headers = _headers(release)
        with Scratch() as scratch:
            (scratch / "meddle.c").write_bytes(source)
            (scratch / "Kbuild").write_text("obj-m := meddle.o\nccflags-y := -Werror\n")
            # BTF would need pahole. The flags of a make that runs the tests are not for this one.
            make = ("make", "-C", headers, f"M={scratch}", "CONFIG_DEBUG_INFO_BTF_MODULES=")
            host.run("env", "MAKEFLAGS=", *make, "modules")
            host.run("objcopy", "--strip-debug", scratch / "meddle.ko", folder / "meddle.ko")

    name = f"meddle-{release}-{hashlib.sha256(source).hexdigest()[:16]}"
    return cached(name, f"building meddle.ko for {release}", fill, print) / "meddle.ko"


def _headers(release):
    """The folder in which kbuild starts."""
    own = f"linux-headers-{release}"
    common = re.sub("(cloud-)?amd64$", "common", own)

    def fill(tree):
        _add_package(own, tree)
        _add_package(common, tree)
        # The kbuild package's name follows no one rule, but its folder has the same name.
        _add_package((tree / "usr/src" / own / "scripts").readlink().parent.name, tree)
        # Debian's own names the common headers by the path at which root would install them.
        here = "$(dir $(lastword $(MAKEFILE_LIST)))"
        makefile = tree / "usr/src" / own / "Makefile"
        makefile.write_text(f"include $(abspath {here}../{common}/Makefile)\n")

    return cached(own, f"fetching {own}", fill, print) / "usr/src" / own


def _add_package(name, tree):
    with Scratch() as scratch:  # Unpacking wants an empty folder.
        debian.unpack_alone(name, scratch)
        host.run("cp", "--archive", "--link", f"{scratch}/.", tree)
