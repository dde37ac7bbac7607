"""Canned answers to orders, for the host's side of debugging. tests/boot has the real thing."""

import itertools
import threading
import time

from underwatch.errors import MachineTimeoutError
from underwatch.guest import Guest
from underwatch.linux.errors import KernelNotFoundError
from underwatch.orders.errors import refusal
from underwatch.orders.table import enumeration

PAGE = 4096
BASE = 0x40_0000
FRAMES = {BASE: 0x9000, BASE + PAGE: 0x5000}
LONG_MODE = {"cr0": 0x8000_0001, "cr3": 0x2000, "cr4": 0x20, "efer": 0x500, "rflags": 0x246}


class StandIn(Guest):
    """Two started CPUs of three, and two pages that are not neighbours in RAM."""

    def __init__(self):
        super().__init__()
        names = enumeration("register")
        self.cpus = [
            {name: 0x100 * cpu + number for number, name in enumerate(names)} | LONG_MODE
            for cpu in (1, 2)
        ]
        self.bytes = bytearray(number % 251 for number in range(2 * PAGE))
        self.state = {"paused": False, "runs": 0, "cause": "order", "by_cpu": 0, "probe": 0}
        self.probes, self.orders = {}, []
        self.faults = {}
        self.delay = 0
        self.running = threading.Event()
        self._numbers = itertools.count(1)

    def hit(self, probe, cpu):
        assert self.running.wait(60)
        cause = "breakpoint" if "address" in self.probes[probe] else "watchpoint"
        self.running.clear()
        self.state |= {"paused": True, "cause": cause, "by_cpu": cpu, "probe": probe}

    def kernel(self, vmlinuz=None, progress=None):
        raise KernelNotFoundError("no Linux runs")

    def _call(self, request, /, **arguments):
        name, fields = arguments.get("name", request), arguments.get("fields", {})
        self.orders.append(name)
        if faults := self.faults.get(name):
            raise faults.pop()
        match name:
            case "info":
                facts = {"boot": "0" * 16, "cpus": 3, "baud": 115200}
                return facts | {"machine": "", "version": "", "kernel_hint": None}
            case "events":
                time.sleep(arguments["timeout"])
                raise MachineTimeoutError("no event came")
            case "pause":
                self.running.clear()
                if not self.state["paused"]:
                    self.state |= {"paused": True, "cause": "order"}
            case "resume":
                self.state |= {"paused": False, "runs": self.state["runs"] + 1}
                self.running.set()
            case "step":
                self.cpus[fields["of_cpu"]]["rip"] += 1
                self.state |= {"cause": "step", "runs": self.state["runs"] + 1}
            case "poll":
                return self.state
            case "registers" if fields["of_cpu"] < len(self.cpus):
                return {"activity": "running", "values": list(self.cpus[fields["of_cpu"]].values())}
            case "registers":
                return {"activity": "unstarted", "values": []}
            case "set_register":
                self.cpus[fields["of_cpu"]][fields["name"]] = fields["value"]
            case "add_breakpoint" | "add_watchpoint":
                if len(self.probes) == 64:
                    raise refusal(name, "no_memory")
                self.probes[number := next(self._numbers)] = fields
                return {"probe": number}
            case "remove_probe":
                del self.probes[fields["probe"]]
                return {"hits": 0}
            case "translate" | "read" | "write":
                return self._access(name, **fields)
        return {}

    def _access(self, name, root, levels, address, size=0, data=b""):
        time.sleep(self.delay)
        frame, at = FRAMES.get(address - address % PAGE), address - BASE
        if name == "translate":
            page = {"present": bool(frame), "physical": (frame or 0) + address % PAGE}
            return page | {"span": PAGE, "user": False, "writable": True}
        if name == "read":
            content, data = ("plain", self.bytes[at : at + size]) if frame else ("not_present", b"")
            return {"parts": [{"offset": 0, "size": size, "content": content, "data": bytes(data)}]}
        if not frame:
            raise refusal(name, "not_present")
        self.bytes[at : at + len(data)] = data
        return {}
