"""What every way of paging has in common."""

import json
from collections.abc import Mapping
from typing import Any, Protocol

Page = Mapping[str, Any]
"""An alert, a summary of those that were suppressed, or a head."""


class DeliveryError(Exception):
    """Its message is shown, so it holds nothing secret."""


class RefusedError(DeliveryError):
    """Trying again cannot help."""


class Receiver(Protocol):
    name: str
    tries: int
    patience: float
    """Seconds for one try."""

    def deliver(self, page: Page, seconds: float) -> None:
        """Raises `DeliveryError` or `OSError`."""


def encode(page: Page) -> bytes:
    """On one line and in ASCII alone, whatever the guest put into it."""
    return json.dumps(page, ensure_ascii=True, separators=(",", ":")).encode()
