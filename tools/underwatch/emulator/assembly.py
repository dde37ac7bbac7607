"""Puts a machine together from its plan, and switches it on."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from underwatch import host
from underwatch.emulator import boot_disk, parts, scratch_disk
from underwatch.emulator.agent import Agent
from underwatch.emulator.bochs import Bochs
from underwatch.emulator.cable import Cable
from underwatch.emulator.cache import Progress, Scratch
from underwatch.emulator.gateway import Gateway
from underwatch.emulator.hardware import (
    AGENT_PORT,
    CONSOLE_PORT,
    LINK_PORT,
    Disk,
    Emulator,
    Hardware,
    SerialPort,
    uart_clock,
)
from underwatch.emulator.monitor import Monitor
from underwatch.emulator.observer import Observer
from underwatch.emulator.options import DEFAULT_KERNEL, MAX_BAUD, Options, Plan
from underwatch.emulator.process import Channel, EmulatorProcess
from underwatch.emulator.qemu import Qemu
from underwatch.emulator.recording import LinkRecording
from underwatch.emulator.transfer import Transfer
from underwatch.errors import UnderwatchError
from underwatch.owner.owner import Owner

HYPERVISOR_MIB = 2  # Besides its pool.
FIRMWARE_PATIENCE = 30  # Seconds.
FINAL_OUTPUT_PATIENCE = 10


def fill_cache(emulator: str, kernels: list[str], packages: list[str], progress: Progress) -> None:
    """Fetches and builds all that the default guest needs with these kernels and packages."""
    plans = [
        Plan(Options(emulator=emulator, kernel=name, package=packages))
        for name in kernels or [DEFAULT_KERNEL]
    ]
    _prepare_emulator(plans[0].options, progress)
    for plan in plans:
        boot_disk.root_layers(plan, parts.kernel(plan.kernel, progress), progress)


def _prepare_emulator(options: Options, progress: Progress) -> Emulator:
    host.require("mformat", "mcopy", "mke2fs", "debugfs", "setpriv")
    return Qemu(options, progress) if options.emulator == "qemu" else Bochs(progress)


class Assembly:
    """A machine that is switched on. Closing `resources` switches it off and clears up."""

    def __init__(
        self,
        plan: Plan,
        monitor: Monitor,
        observer: Observer,
        owner: Owner,
        resources: ExitStack,
        progress: Progress,
    ) -> None:
        options = plan.options
        self._monitor, self._resources = monitor, resources
        images = [Path(disk) for disk in (options.boot_disk, options.disk) if disk]
        disks = [self._claim(image, options.keep_writes) for image in images]
        emulator = _prepare_emulator(options, progress)
        emulator.check_cpu_model(plan.cpu_model)
        if options.scratch:
            scratch_disk.create_if_missing(scratch := Path(options.scratch))
            disks.append(self._claim(scratch))
            scratch_disk.prepare(scratch)
        folder, remove_folder = self._make_folder(observer)

        image = folder / "disk.img"
        partition = boot_disk.build(plan, image, emulator.kernel_arguments, progress)
        for staged in ("root", "esp"):
            shutil.rmtree(folder / staged, ignore_errors=True)

        self._recording = LinkRecording(plan, monitor, observer, owner)
        resources.callback(self._recording.close)
        self.recorder = self._recording.recorder
        channels = self._connect_observer(options, observer, owner)
        self.link = channels.get(LINK_PORT)
        self.agent = Agent(
            lambda data: channels[AGENT_PORT].send(data), monitor, owner.services.due.set
        )
        if partition:
            owner.kernel_hint = str(parts.kernel(plan.kernel, progress).image)
            channels[AGENT_PORT] = self._open_channel(self.agent.receive)
            device = plan.controller.device(0, boot_disk.TRANSFER_PARTITION)
            self.transfer = Transfer(
                self.agent, resources.enter_context(image.open("rb")), partition, device
            )

        self.gateway = None
        if plan.has_network:
            capture = Path(options.capture) if options.capture else None
            self.gateway = Gateway(plan.exposed, plan.forwards, capture)
            resources.callback(self.gateway.close)
        hardware = Hardware(
            cpus=options.cpus,
            cpu_model=plan.cpu_model,
            memory=options.memory + (0 if options.native else plan.pool + HYPERVISOR_MIB),
            strict_msrs=options.strict_msrs,
            controller=plan.controller,
            disks=disks if options.boot_disk else [Disk(image), *disks],
            cdrom=image if plan.boots_from_cd else None,
            serial_ports={
                number: SerialPort(
                    channel.far_end, uart_clock(options.baud if number == LINK_PORT else MAX_BAUD)
                )
                for number, channel in channels.items()
            },
            network_card=options.network_card or plan.has_network,
            network=self.gateway.far_end if self.gateway else None,
            restart=options.restart,
            skip_idle_time=not options.boot_disk,
        )
        command = emulator.configure(hardware, folder)
        progress("booting")
        process = EmulatorProcess(
            emulator, command, folder, list(channels.values()), monitor, hardware.network
        )
        self.emulator_pid = process.pid
        resources.callback(monitor.linger, lambda: False, FINAL_OUTPUT_PATIENCE)
        resources.callback(process.kill)
        self._recording.watch(process)
        resources.callback(self._recording.stop_watching)
        monitor.limit_time(options.timeout)

        # Once the firmware speaks the emulator has opened its files, and then not even our being
        # killed leaves them behind.
        if monitor.linger(lambda: observer.console, min(FIRMWARE_PATIENCE, options.timeout or 1e9)):
            remove_folder()

    def _claim(self, image: Path, keep_writes: bool = True) -> Disk:
        """Two machines that wrote to one disk would ruin it."""
        writable = keep_writes and os.access(image, os.W_OK)
        file = self._resources.enter_context(image.open("rb"))
        try:
            fcntl.flock(file, (fcntl.LOCK_EX if writable else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UnderwatchError(f"another machine uses {image}: stop it, or use a copy") from None
        return Disk(image, keeps_writes=writable)

    def _make_folder(self, observer: Observer) -> tuple[Path, Callable[[], None]]:
        if parent := os.environ.get("UNDERWATCH_KEEP"):
            Path(parent).mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix="run-", dir=parent)).absolute()
            observer.warn(f"keeping the machine's files in {folder}")
            return folder, lambda: None
        scratch = Scratch()
        return self._resources.enter_context(scratch), scratch.remove

    def _connect_observer(
        self, options: Options, observer: Observer, owner: Owner
    ) -> dict[int, Channel]:
        record = self._recording.feed
        cable = options.cable and Cable(options.cable, lambda data: channels[LINK_PORT].send(data))

        def on_link(data: bytes) -> None:
            if cable:
                cable.send(data)
            record(owner.link.feed(data))

        self._resources.callback(lambda: record(owner.link.flush()))
        copy = None
        if options.console:
            copy = self._resources.enter_context(Path(options.console).open("wb"))  # noqa: SIM115
        channels = {CONSOLE_PORT: self._open_channel(lambda data: observer.on_console(data, copy))}
        if options.link_uart:
            channels[LINK_PORT] = self._open_channel(on_link)
            channels[LINK_PORT].is_urgent = lambda: bool(cable) or owner.link.exchange.is_waiting
        return channels

    def _open_channel(self, receive: Callable[[bytes], object]) -> Channel:
        channel = Channel(receive, self._monitor)
        self._resources.callback(channel.close)
        return channel
