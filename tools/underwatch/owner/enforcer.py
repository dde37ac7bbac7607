"""Keeps a link's policy armed, through each boot and each loss of the lease."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

from underwatch.errors import UnderwatchError
from underwatch.orders.errors import LinkError
from underwatch.orders.services import Files, Names, list_files, split_names
from underwatch.owner.client import Client, LocalGuest
from underwatch.paths import AnyPath

if TYPE_CHECKING:
    from underwatch.owner.owner import Owner
    from underwatch.policy import Policy


def choose_policy(path: AnyPath | None, trace: Names, trust: Files = ()) -> "Policy | None":
    """Checks --policy, --trace and --trust."""
    if path is None and not split_names(trace) and not list_files(trust):
        return None
    from underwatch.policy.file import gather_policy

    return gather_policy(path, trace, trust)


class Enforcer:
    def __init__(self, owner: "Owner", warn: Callable[[str], object]) -> None:
        self.policy: Policy | None = None
        self._owner, self._warn = owner, warn
        self._session: int | None = None  # The link's, when the policy was armed or failed.
        self._held = ExitStack()

    @property
    def is_due(self) -> bool:
        return self.policy is not None and self._session != self._owner.link.session

    def arm(self) -> UnderwatchError | None:
        """Returns the error if the guest is not ready yet."""
        from underwatch.linux.errors import KernelNotFoundError
        from underwatch.policy.enforcement import Enforcement, NotReadyError

        assert self.policy
        self.close()
        client = self._held.enter_context(closing(Client(self._owner, arms_names=False)))
        guest = LocalGuest(client)
        guest.order("poll")
        session = self._owner.link.session
        try:
            self._held.enter_context(Enforcement(guest, self.policy, self._report))
        except (KernelNotFoundError, NotReadyError) as error:
            return error
        except LinkError:
            raise
        except UnderwatchError as error:
            self._session = session
            with suppress(UnderwatchError):
                detail = f"the policy is not in force: {error}".encode()[:256]
                guest.order("raise_alert", kind="policy", detail=detail)
            raise
        self._session = session
        return None

    def close(self) -> None:
        with suppress(UnderwatchError):
            self._held.close()

    def _report(self, error: BaseException) -> None:
        if not isinstance(error, LinkError):
            self._warn(f"the policy's service failed, and refused what it was asked: {error}")
