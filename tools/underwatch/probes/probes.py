"""A set of probes, with the tables that they share."""

import queue
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar, cast

from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.linux.tasks import TaskList
from underwatch.log.event import raw_bytes
from underwatch.orders.errors import LinkError, OrderError
from underwatch.orders.table import Fields
from underwatch.paths import AnyPath
from underwatch.probes.callbacks import Callbacks, Handler
from underwatch.probes.catalogue import Catalogue
from underwatch.probes.errors import ProbeError
from underwatch.probes.hit import Hit
from underwatch.probes.recipe import Recipe, constant_of
from underwatch.probes.scope import Definition, Scope
from underwatch.probes.sites import Site, find_sites
from underwatch.probes.spec import parse_spec
from underwatch.probes.tables import END_LEARNED, FIRST_LEARNED, Key, Table

DEFAULT_TIMEOUT = 60.0
_EVERY = (1 << 64) - 1
_MAX_LABEL, _MAX_DETAIL, _MAX_ALERT = 96, 160, 256

# A worker of the kernel's runs each of these every second or so, holding no lock.
_CHORES = ("vmstat_shepherd", "neigh_managed_work")

T = TypeVar("T")


class Counts(NamedTuple):
    hits: int
    matches: int
    """The hits that passed the filter."""
    missed: int
    """Returns that could not be followed, for want of room."""
    unanswered: int


class Probe:
    """Made by `Probes.add`. As a context manager it removes itself."""

    def __init__(self, probes: "Probes", name: str, tally: Table | None) -> None:
        self.name, self._probes, self._tally = name, probes, tally
        self.numbers: list[int] = []
        """The hypervisor's, one for each address."""
        self._claimed: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def counts(self) -> Counts:
        order = self._probes.guest.order
        try:
            rows = [Counts(**order("hook_counts", probe=number)) for number in self.numbers]
        except OrderError:
            raise ProbeError(f"{self.name} has been removed: count it before that") from None
        return Counts(*map(sum, zip(*rows, strict=True)))

    def tally(self) -> dict[Key, int]:
        """The matches for each value of `by`."""
        if not self._tally:
            raise ProbeError(f"{self.name} keeps no tally: add it with by=")
        return self._tally.read()

    def remove(self) -> None:
        """One of a lasting set stays, without its callback, until the set is lifted."""
        while self._claimed:
            with suppress(OrderError):  # It went with its set.
                self._probes.guest.order("remove_probe", probe=self._claimed.pop())

    def lift(self) -> None:
        """Removes it even from a lasting set."""
        self.remove()
        if self in self._probes._probes:
            self._probes._probes.remove(self)
        for number in self.numbers:
            self._probes._order("lift_hooks", first=number, last=number)


class Probes:
    """Made by `Guest.probes`. With a name the set lasts: it stays in force without the host."""

    def __init__(
        self,
        guest: Guest,
        name: str | None = None,
        *,
        vmlinuz: AnyPath | None = None,
        debug_info: AnyPath | None = None,
        on_error: Callable[[BaseException], object] | None = None,
    ) -> None:
        self.guest, self.name = guest, name
        guest.enable("probes")
        self.kernel = guest.kernel(vmlinuz)
        self._catalogue = Catalogue(self.kernel, debug_info)
        self._group = secrets.randbits(32) if name is None else group_of(name)
        self._definitions: dict[str, Definition] = {}
        self._probes: list[Probe] = []
        self._early_entries: list[Fields] = []
        self._errors: list[BaseException] = []
        self._callbacks = Callbacks(guest, on_error or self._errors.append)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(*([Exception] if error else [])):
            self.close()

    def close(self) -> None:
        """Removes the probes, or leaves a lasting set to itself. Raises as `check` does."""
        self._callbacks.close()
        self._errors[:] = [each for each in self._errors if not isinstance(each, LinkError)]
        with suppress(LinkError):  # They have gone with the link.
            while self._probes:
                self._probes.pop().remove()
        self.check()

    def check(self) -> None:
        """Raises what a callback has raised, unless `on_error` was told."""
        if self._errors:
            raise self._errors.pop(0)

    def lift(self) -> None:
        """Ends a lasting set, with what others of its name have left."""
        self.close()
        self._order("lift_hooks", first=0, last=_EVERY)

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """The block's probes take the place of all that a lasting set had, unless it fails."""
        try:
            yield
        except BaseException:
            with suppress(UnderwatchError):
                while self._probes:
                    self._probes.pop().lift()
            raise
        own = (number for probe in self._probes for number in probe.numbers)
        self._order("lift_hooks", first=0, last=min(own, default=_EVERY) - 1)

    def define(self, **names: int | str) -> None:
        """Gives constants or expressions names, for the probes that are added from now on."""
        self._definitions |= names

    def table(self, name: str, *, learned: bool = False) -> Table:
        """Probes can change one that is `learned`, and a rollback takes it back."""
        known = [each for each in self._definitions.values() if isinstance(each, Table)]
        first, end = (FIRST_LEARNED, END_LEARNED) if learned else (0, FIRST_LEARNED)
        number = first + sum(each.is_learned == learned for each in known)
        if name in self._definitions or number == end:
            raise ProbeError(f"there is no room for a table `{name}`: use another name or set")
        table = self._definitions[name] = Table(number, self._order)
        return table

    def family(
        self, name: str, pids: Iterable[int] = (), on_exit: Callable[[Hit], object] | None = None
    ) -> Table:
        """A table of these processes and all their descendants, now and to come, by pid.

        `on_exit` is called once a member has been reaped.
        """
        table, members = self.table(name, learned=True), set(pids)
        inherit = f"{name}.add(p.tgid) if {name}[pid] else {name}.remove(p.tgid)"
        with self.guest.paused() if members else nullcontext():
            tasks = TaskList(self.kernel).processes() if members else []
            for pid in members - {task.pid for task in tasks}:
                raise ProbeError(f"there is no process {pid}: see `underwatch ps --names`")
            while children := {t.pid for t in tasks if t.pid and t.ppid in members} - members:
                members |= children
            self.add(
                "wake_up_new_task",
                when=f"({inherit}) is None",
                alert="probe",
                detail="the tables are full, so a descendant is not followed",
            )
            self.add("release_task", on_exit, when=f"p.exit_signal >= 0 and {name}.remove(p.tgid)")
            table.update(dict.fromkeys(members, 1))
        return table

    def add(
        self,
        spec: str | int,
        callback: Callable[[Hit], object] | None = None,
        *,
        when: str | None = None,
        show: str | None = None,
        returns: int | str | None = None,
        by: str | None = None,
        pid: int | None = None,
        descendants: bool = False,
        alert: str | None = None,
        detail: str = "",
        name: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        otherwise: int | str | None = None,
    ) -> Probe:
        """Arms a probe at a place, or by the one-line form. docs/probes.md has the options."""
        parsed = parse_spec(hex(spec) if isinstance(spec, int) else spec)
        sites = find_sites(self._catalogue, parsed.place)
        if callback and (sites[0].source == "integrity" or not timeout > 0):
            raise ProbeError("a callback needs a timeout above 0, and no place in `integrity`")
        if descendants and pid is None:
            raise ProbeError("descendants are those of a process: give its pid too")
        serial = len(self._definitions)
        conditions = [each for each in (parsed.when, when) if each]
        if pid is not None and descendants:
            self.family(f"_family{serial}", [pid])
            conditions.insert(0, f"_family{serial}[current.tgid]")
        elif pid is not None:
            conditions.insert(0, f"current.tgid == {pid:d}")
        tally = self.table(f"_tally{serial}", learned=True) if by else None
        recipe = Recipe(
            conditions,
            parsed.show if show is None else show,
            parsed.returns if returns is None else str(returns),
            (tally.number, by) if tally and by else None,
            alerts=alert is not None,
            asks=callback is not None,
        )
        probe = Probe(self, name or parsed.place, tally)
        fields = {
            "lasting": self.name is not None,
            "patience": max(1, round(timeout * 1000)) if callback else 0,
            "label": (alert or probe.name).encode()[:_MAX_LABEL],
            "detail": (detail or probe.name).encode()[:_MAX_DETAIL],
        }
        scopes = [Scope(self._catalogue, site, dict(self._definitions)) for site in sites]
        for scope, code in [(scope, recipe.compile(scope)) for scope in scopes]:
            fallback = None if otherwise is None else constant_of(scope, otherwise)
            number = self._plant(scope.site, fallback, **fields, **code._asdict())
            if not probe.numbers:
                self._probes.append(probe)
            probe.numbers.append(number)
            probe._claimed += [number] if callback or self.name is None else []
            if callback:
                handler = Handler(partial(Hit, probe, scope), callback, fallback)
                self._callbacks.serve(number, handler)
        while self._early_entries:
            self._order("put_entries", **self._early_entries.pop(0))
        return probe

    def run(self, job: Callable[[Hit], T], timeout: float = DEFAULT_TIMEOUT) -> T:
        """Gives `job` a thread of the kernel's to make calls in, and returns what it returns."""
        self.guest._check_not_pausing()
        started, outcome = queue.SimpleQueue[None](), queue.SimpleQueue[list[Any]]()

        def once(hit: Hit) -> None:
            started.put(None)
            try:
                outcome.put([job(hit), None])
            except Exception as error:
                outcome.put([None, error])

        with Probes(self.guest) as own:
            own._catalogue = self._catalogue
            own.table("taken", learned=True)
            for chore in filter(self.kernel.symbols.__contains__, _CHORES):
                own.add(chore, once, when="taken.add(0) == 0", timeout=timeout)
            try:
                started.get(timeout=timeout)
                result, error = outcome.get(timeout=timeout)
            except queue.Empty:
                raise UnderwatchError(
                    f"the guest's kernel did not do the job in {timeout:g} s: let it run"
                ) from None
        if error:
            raise error
        return cast(T, result)

    def alert(self, kind: str, detail: str) -> None:
        """Puts an alert into the log."""
        self.guest.order("raise_alert", kind=kind, detail=raw_bytes(detail)[:_MAX_ALERT])

    def _plant(self, site: Site, fallback: int | None, **fields: Any) -> int:
        memory, physical = self.kernel.memory, 0
        if site.is_code:
            if not (page := memory.translate(site.address)).present or page.user:
                raise ProbeError(f"{site.address:#x} is not in the kernel: check the address")
            physical = page.physical
        fields |= {"source": site.source, "address": site.address, "physical": physical}
        fields |= {"root": memory.root, "levels": memory.levels, "linear": self._catalogue.linear}
        fields |= {"refuses_unanswered": fallback is not None, "refusal": fallback or 0}
        return int(self._order("add_hook", **fields)["probe"])

    def _order(self, name: str, **fields: Any) -> Fields:
        if name == "put_entries" and not self._probes:  # A set has tables only with a probe.
            self._early_entries.append(fields)
            return {}
        return self.guest.order(name, group=self._group, **fields)


def lift(guest: Guest, name: str) -> bool:
    """Ends the lasting set of that name, whoever made it. False if there was none."""
    is_on = "probes" in guest.order("status")["on"]
    return (
        is_on and guest.order("lift_hooks", group=group_of(name), first=0, last=_EVERY)["count"] > 0
    )


def group_of(name: str) -> int:
    return zlib.crc32(name.encode())
