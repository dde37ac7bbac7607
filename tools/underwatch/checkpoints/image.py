"""A moment of a running guest that stands still for as long as it is read."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from underwatch.checkpoints.checkpoint import Checkpoint, newest, state
from underwatch.errors import UnderwatchError
from underwatch.orders.errors import OrderError

if TYPE_CHECKING:
    from underwatch.guest import Guest


@contextmanager
def still_image(guest: "Guest") -> Iterator[Checkpoint]:
    """The newest checkpoint, or else one of RAM and registers alone, which ends with the block."""
    guest.enable("checkpoints")
    known = state(guest)
    if known.open:
        image = newest(guest, known)
    else:
        answer = guest.order("checkpoint", network=True, switch_off=False, image_only=True)
        image = Checkpoint(guest, answer["number"])
    try:
        yield image
    except OrderError as error:
        if error.outcome != "no_checkpoint":
            raise
        raise UnderwatchError(
            "the checkpoint ended during the dump: leave it open until the dump is done"
            if known.open
            else "the guest changed more than the pool can keep, or the link was down for longer "
            "than the lease: raise `pool`, or dump without --checkpoint"
        ) from None
    finally:
        if not known.open:
            with suppress(UnderwatchError):
                guest.order("commit", number=image.number)
