"""Arms a policy in one boot."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.linux.errors import KernelNotFoundError
from underwatch.orders.errors import LinkError
from underwatch.orders.services import Files
from underwatch.paths import AnyPath
from underwatch.policy import compartments, integrity
from underwatch.policy.file import Policy, gather_policy
from underwatch.policy.paths import NoFileError
from underwatch.policy.sandbox import Sandbox
from underwatch.policy.share import Share
from underwatch.policy.trace import TRACES
from underwatch.probes import Probes, lift
from underwatch.toml_sections import PolicyError

_OWN_PROBES = "policy"


class NotReadyError(PolicyError):
    """A file that the policy names is not there, which may change as the guest boots."""


class Enforcement:
    """Made by `Guest.enforce`. Closing it ends the traces and the host's part in the rest."""

    def __init__(
        self,
        guest: Guest,
        policy: Policy,
        on_error: Callable[[BaseException], object] | None = None,
    ) -> None:
        self._guest, self._policy, self._on_error = guest, policy, on_error
        self._names: list[str] = []
        with ExitStack() as self._sets:
            self._arm()
            self._sets = self._sets.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._sets.close()

    def lift(self) -> None:
        """Ends all of it, and any other guard too if it has one. Compartments stay apart."""
        self.close()
        for name in self._names:
            lift(self._guest, name)
        if self._policy.guard:
            self._guest.lift_guard()
        if self._policy.integrity is not None:
            self._guest.disable(integrity.NAME)

    def _probes(self, name: str | None) -> Probes:
        self._names += [name] if name else []
        options = {"debug_info": self._policy.debug_info, "on_error": self._on_error}
        return self._sets.enter_context(self._guest.probes(name, **options))

    def _arm(self) -> None:
        """What observes comes first, so that it sees an attempt that a guard then refuses."""
        guest, policy = self._guest, self._policy
        for name in policy.trace:
            TRACES[name](self._probes(None))
        if policy.probes:
            with (probes := self._probes(_OWN_PROBES)).replacing():
                for place, options in policy.probes:
                    with _blaming(place):
                        probes.add(**options)
        if policy.integrity is not None:
            guest.enable(integrity.NAME)
            integrity.arm_integrity(guest, policy.integrity)
        if policy.compartments:
            guest.enable(compartments.NAME)
            probes = self._probes(compartments.PROGRAMS)
            with _blaming(policy.compartments.place), probes.replacing():
                compartments.confine_programs(probes, policy.compartments.value)
        if policy.trust:
            from underwatch.trust import arming

            guest.enable(arming.NAME)  # It is not among what `lift` ends.
            with guest.probes(arming.NAME) as probes, probes.replacing():
                arming.arm_trust(guest, policy.trust, probes)
        for place, server in policy.shares:
            probes = self._probes(f"share {server.address}:{server.port}")
            with _blaming(place), probes.replacing():
                Share(probes, server)
        if policy.guard:
            with _blaming(policy.guard.place):
                guest.guard(**policy.guard.value)
        for place, rules in policy.sandboxes:
            probes = self._probes(f"sandbox {rules.program}")
            with _blaming(place), probes.replacing():
                Sandbox(probes, rules)


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except (LinkError, KernelNotFoundError):
        raise
    except UnderwatchError as error:
        kind = NotReadyError if isinstance(error, NoFileError) else PolicyError
        raise kind(f"{place}: {error}") from None


def enforce(
    guest: Guest,
    path: AnyPath | None,
    *,
    trace: Iterable[str] = (),
    trust: Files = (),
    on_error: Callable[[BaseException], object] | None = None,
) -> Enforcement:
    return Enforcement(guest, gather_policy(path, trace, trust), on_error)
