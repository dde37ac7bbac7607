"""The memory of an address space that the `processes` service has numbered."""

from typing import TYPE_CHECKING, Any

from underwatch.errors import UnderwatchError
from underwatch.memory import Memory
from underwatch.orders.errors import NotPresentError
from underwatch.orders.table import Fields

if TYPE_CHECKING:
    from underwatch.guest import Guest

_NUMBERS_PER_SPACE = 5


class Space:
    """A guest gives a freed root to the very next process, so each order checks whose it is."""

    def __init__(self, guest: "Guest", id: int) -> None:
        self._guest, self._id = guest, id
        self._cursor = 0  # Of the piece of the listing in which it was last seen.

    def memory(self, levels: int) -> Memory:
        return Memory(self._order, lambda: self._guest.info.baud, self._find_root(), levels)

    def _order(self, name: str, **fields: Any) -> Fields:
        if name == "write":
            with self._guest.paused():
                self._find_root()
                return self._guest.order(name, **fields)
        try:
            answer = self._guest.order(name, **fields)
        except NotPresentError:
            self._find_root()
            raise
        self._find_root()
        return answer

    def _find_root(self) -> int:
        while True:
            answer = self._guest.order("spaces", cursor=self._cursor)
            ids, roots = (answer["spaces"][at::_NUMBERS_PER_SPACE] for at in (0, 1))
            if self._id in ids:
                return int(roots[ids.index(self._id)])
            self._cursor = answer["next"]
            if not self._cursor:
                raise no_such_space(self._id)


def no_such_space(id: int | None) -> UnderwatchError:
    return UnderwatchError(f"there is no space {id}, or no longer: `underwatch ps` lists them")


def check_choice(space: int | None, pid: int | None) -> None:
    if (space is None) == (pid is None):
        raise UnderwatchError("--space and --pid each name the process: give one of them")
