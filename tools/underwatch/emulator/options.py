"""What the user may ask of a machine, checked before any work is done."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from socket import socket as Socket  # noqa: N812

from underwatch.emulator import scratch_disk, wiring
from underwatch.emulator.hardware import Controller
from underwatch.emulator.parts import GENERIC, KERNEL_PACKAGES, STOCK_KERNELS, kernel_release
from underwatch.errors import UnderwatchError
from underwatch.log.recorder import DEFAULT_HEAD_INTERVAL, check_head_interval
from underwatch.orders.services import (
    DEFAULT_MAX_ARGUMENTS,
    SERVICES,
    Files,
    Names,
    check_max_arguments,
    choose_services,
    list_files,
    split_names,
)
from underwatch.owner.enforcer import choose_policy
from underwatch.paging.pager import DEFAULT_ALERT_RATE, Pager
from underwatch.paths import AnyPath
from underwatch.units import SECTOR

DEFAULT_KERNEL = "6.1"
MAX_BAUD = 264_960_000  # The UART's clock, at 16 times this, just fits in 32 bits.
LIMITS = {"cpus": (1, 8), "memory": (128, 65536), "pool": (4, 131072), "baud": (1200, MAX_BAUD)}
LEAST_FOR_LINUX = 192  # MiB.
SPARE_POOL = 96  # MiB, for the services and a checkpoint's disk writes.
SMALL_POOL = 16
BYTES_PER_BOOKKEEPING_BYTE = 64
MAX_APPEND = 1500  # Linux takes 2,048 bytes in all.
# Each emulator's controller and CPU.
DEFAULTS = {"bochs": (Controller.IDE, "corei7_skylake_x"), "qemu": (Controller.AHCI, "max")}
CHOICES = {
    "emulator": tuple(DEFAULTS),
    "controller": tuple(Controller),
    "accel": ("tcg", "threads", "icount", "kvm"),
    "iommu": ("intel", "amd"),
}

Pairs = str | Mapping[AnyPath, object] | Iterable[str | tuple[AnyPath, object]]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keyword arguments of `Machine`, as given. docs/running.md describes them."""

    log: AnyPath | None = None
    force: bool = False
    socket: AnyPath | None = None
    enable: Names = ()
    disable: Names = ()
    max_arguments: int = DEFAULT_MAX_ARGUMENTS
    policy: AnyPath | None = None
    trace: Names = ()
    on_alert: str | Sequence[str] | None = None
    syslog: AnyPath | None = None
    webhook: str | None = field(default=None, repr=False)  # It is a secret.
    alert_rate: int = DEFAULT_ALERT_RATE
    head_file: AnyPath | None = None
    head_interval: float = DEFAULT_HEAD_INTERVAL
    lossless: bool = False
    inflation: bool = True
    cpus: int = 1
    memory: int = 512
    emulator: str = "bochs"
    controller: str | None = None
    cpu_model: str | None = None
    accel: str = "tcg"
    iommu: str | None = None
    pool: int | None = None
    baud: int = MAX_BAUD
    kernel: AnyPath = DEFAULT_KERNEL
    append: str = ""
    copy: Pairs = ()
    package: Names = ()
    collect: Pairs = ()
    disk: AnyPath | None = None
    scratch: AnyPath | None = None
    boot_disk: AnyPath | None = None
    boot_loader: str | None = None
    keep_writes: bool = True
    expose: wiring.Ports = ()
    forward: wiring.Forwards = ()
    trust: Files = ()
    capture: AnyPath | None = None
    native: bool = False
    timeout: float | None = None
    setting: Pairs = ()
    console: AnyPath | None = None
    restart: bool = False
    strict_msrs: bool = False
    efi_program: AnyPath | None = None
    efi_before: AnyPath | None = None
    raw_settings: bytes | None = None
    link_uart: bool = True
    network_card: bool = False
    cable: Socket | None = None
    secure_boot: bool = False
    variables: AnyPath | None = None
    link_device: str | None = None
    qemu_arguments: Sequence[str] = ()


class Plan:
    """Options that have been checked, with those of several spellings brought into one."""

    def __init__(self, options: Options) -> None:
        self.options = options
        for name in CHOICES:
            if (value := getattr(options, name)) != getattr(Options, name):
                check_choice(name, value)
        controller, cpu_model = DEFAULTS[options.emulator]
        self.controller = Controller(options.controller or controller)
        self.cpu_model = options.cpu_model or cpu_model
        self.has_agent = not (options.boot_disk or options.efi_program)
        # QEMU's firmware needs no help from platform.efi, so it can be left to boot as it likes.
        needs_help = options.efi_before or options.boot_loader or not options.native
        by_itself = options.emulator == "qemu" and not needs_help
        self.boots_from_cd = bool(options.boot_disk) and not by_itself
        chosen = SERVICES | choose_services(options.enable, options.disable)
        self.services = [name for name, on in chosen.items() if on]
        self.packages = split_names(options.package)
        copies = _pairs(options.copy, ":", "--copy", "HOST:GUEST")
        self.copies = [(Path(source).expanduser(), target) for source, target in copies]
        self.collections = _pairs(options.collect, ":", "--collect", "GUEST:HOST")
        settings = _pairs(options.setting, "=", "--setting", "KEY=VALUE")
        self.settings = {key.strip().lower(): value.strip() for key, value in settings}
        self.trusted = list_files(options.trust)
        self.exposed = wiring.read_ports(options.expose)
        self.forwards = wiring.read_forwards(options.forward)
        if self.trusted or self.link_is_ethernet:
            self.settings = {"network": "dhcp"} | self.settings
        is_taken = self.settings.get("network", "none").lower() != "none" and not options.native
        self.has_network = bool(self.exposed or self.forwards or options.capture or is_taken)
        self.guest_has_card = self.has_network and not is_taken
        # The cloud kernels have a driver for neither.
        is_generic = self.controller == Controller.AHCI or self.guest_has_card
        self.kernel = _kernel(options.kernel, is_generic)
        self.policy = choose_policy(options.policy, options.trace, self.trusted)
        self.pager = Pager(
            on_alert=options.on_alert,
            syslog=options.syslog,
            webhook=options.webhook,
            alert_rate=options.alert_rate,
            head_file=options.head_file,
            log=options.log,
        )
        self._check_values()
        self._check_combinations()
        self._check_emulator()
        self._check_inputs()
        self._check_outputs()

    @property
    def link_is_ethernet(self) -> bool:
        return self.settings.get("link", "").lower() == "ethernet"

    @property
    def lends_link(self) -> bool:
        """Whether another program is the host."""
        return bool(self.options.cable) or self.link_is_ethernet

    @property
    def pool(self) -> int:
        """In MiB. By default it can hold a copy of all the guest's memory."""
        memory = self.options.memory
        if self.options.pool is not None:
            return self.options.pool
        if (setting := self.settings.get("pool")) is not None:
            return int(setting) if setting.isdecimal() else SMALL_POOL
        pool = memory + memory // BYTES_PER_BOOKKEEPING_BYTE + SPARE_POOL
        # The loader takes whole large pages, and would leave an odd MiB at the top to the guest.
        return pool + (memory + pool) % 2

    def _check_values(self) -> None:
        options = self.options
        for name, (least, most) in LIMITS.items():
            value = getattr(options, name)
            if name == "pool" and value is None:
                continue
            if not isinstance(value, int) or not least <= value <= most:
                raise UnderwatchError(f"--{name} is {value!r}: give {least} to {most}")
        check_max_arguments(options.max_arguments)
        check_head_interval(options.head_interval)
        if options.timeout is not None and not options.timeout > 0:
            raise UnderwatchError(f"--timeout is {options.timeout}: give seconds above 0")
        if not re.fullmatch(rf"[ -~]{{0,{MAX_APPEND}}}", options.append):
            raise UnderwatchError(f"--append takes one line of up to {MAX_APPEND} ASCII characters")
        for key, value in self.settings.items():
            if not (key + value).isprintable():
                raise UnderwatchError(f"--setting {key!r} has a control character: give one line")
        for name in self.packages:
            if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", name):
                raise UnderwatchError(
                    f"--package {name!r} is not a Debian package's name: check it"
                )

    def _check_combinations(self) -> None:
        options = self.options
        if self.has_agent and options.memory < LEAST_FOR_LINUX:
            raise UnderwatchError(
                f"--memory is {options.memory}: Linux needs {LEAST_FOR_LINUX} to unpack itself"
            )
        for_default_guest = {
            "--kernel": options.kernel != Options.kernel,
            "--append": options.append and not options.efi_program,
            "--copy": self.copies,
            "--package": self.packages,
            "--collect": self.collections,
        }
        for name, given in for_default_guest.items():
            if given and not self.has_agent:
                raise UnderwatchError(f"{name} needs the default guest: drop it, or --boot-disk")
        if self.trusted and (options.native or self.lends_link):
            raise UnderwatchError("--trust needs the hypervisor's link: drop --native")
        if self.trusted and options.emulator == "qemu" and options.accel != "kvm":
            raise UnderwatchError("--trust needs VT-x, and QEMU emulates AMD-V: drop --emulator")
        if self.policy and (options.native or self.lends_link):
            raise UnderwatchError("--policy and --trace need the hypervisor's link: drop --native")
        if options.boot_loader and not options.boot_disk:
            raise UnderwatchError("boot_loader names a file on boot_disk: give that too")
        if options.boot_loader and not re.fullmatch(r"\\[!-~]+", options.boot_loader):
            raise UnderwatchError(
                f"boot_loader is {options.boot_loader!r}: give a path that starts with \\"
            )
        if options.boot_disk and options.efi_program:
            raise UnderwatchError("boot_disk and efi_program both say what to boot: drop one")

    def _check_emulator(self) -> None:
        options = self.options
        for_qemu = {
            f"--controller {self.controller}": self.controller != Controller.IDE,
            "--accel": options.accel != Options.accel,
            "--iommu": options.iommu,
            "secure_boot": options.secure_boot,
            "variables": options.variables,
            "link_device": options.link_device,
            "qemu_arguments": options.qemu_arguments,
        }
        for name, given in for_qemu.items():
            if given and options.emulator != "qemu":
                raise UnderwatchError(f"Bochs does not offer {name}: add --emulator qemu")

    def _check_inputs(self) -> None:
        options = self.options
        for source, _ in self.copies:
            if not (source.is_file() or source.is_dir()):
                raise UnderwatchError(f"--copy: {source} is no file or folder: check the path")
        for name in ("efi_program", "efi_before"):
            if program := getattr(options, name):
                _check_readable(Path(program), name)
        for name, disk in (("--disk", options.disk), ("--boot-disk", options.boot_disk)):
            if disk is None:
                continue
            _check_readable(Path(disk), name)
            if (size := Path(disk).stat().st_size) == 0 or size % SECTOR:
                raise UnderwatchError(
                    f"{name}: {disk} has {size} bytes: give a raw image of {SECTOR}-byte sectors"
                )

    def _check_outputs(self) -> None:
        options = self.options
        files = {"--log": options.log, "--console": options.console, "--disk": options.disk}
        files |= {"--boot-disk": options.boot_disk, "--scratch": options.scratch}
        files |= {"--head-file": options.head_file, "--capture": options.capture}
        seen: dict[Path, str] = {}
        for name, file in files.items():
            if file is None:
                continue
            path = Path(file)
            if (other := seen.setdefault(path.resolve(), name)) != name:
                raise UnderwatchError(f"{other} and {name} are both {path}: give two files")
            if name in ("--boot-disk", "--head-file"):
                continue
            if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
                raise UnderwatchError(f"{name}: cannot write {path}: check its folder and rights")
            if name == "--scratch" and path.exists():
                _check_readable(path, name)
                scratch_disk.check(path)
            if name in ("--disk", "--scratch"):
                continue
            if path.is_file() and path.stat().st_size and not options.force:
                raise UnderwatchError(f"{path} exists: choose another name, or pass --force")
        for _, target in self.collections:
            place = Path(target).expanduser().absolute()
            nearest = next(path for path in (place, *place.parents) if os.path.lexists(path))
            if not os.access(nearest, os.W_OK) or not (nearest == place or nearest.is_dir()):
                raise UnderwatchError(f"--collect: cannot write {target}: check its folder")


def check_choice(name: str, value: object) -> None:
    if value not in CHOICES[name]:
        raise UnderwatchError(f"--{name} is {value!r}: give {' or '.join(CHOICES[name])}")


def _check_readable(path: Path, option: str) -> None:
    if not (os.access(path, os.R_OK) and path.is_file()):
        raise UnderwatchError(f"{option}: {path} is no readable file: check the path")


def _pairs(given: Pairs, separator: str, option: str, form: str) -> list[tuple[str, str]]:
    if isinstance(given, str):
        given = [given]
    pairs = []
    for item in given.items() if isinstance(given, Mapping) else given:
        left, right = item.partition(separator)[::2] if isinstance(item, str) else item
        if not (str(left) and str(right)):
            raise UnderwatchError(f"{option} {item!r} is incomplete: give {form}")
        pairs.append((str(left), str(right)))
    return pairs


def _kernel(given: AnyPath, is_generic: bool) -> str | Path:
    if is_generic and given in STOCK_KERNELS:
        return f"{given}{GENERIC}"
    if str(given) in KERNEL_PACKAGES:
        return str(given)
    if not (os.access(given, os.R_OK) and Path(given).is_file()):
        raise UnderwatchError(
            f"--kernel: there is no {given}: give {', '.join(STOCK_KERNELS)} or a readable file"
        )
    kernel_release(Path(given))
    return Path(given).absolute()
