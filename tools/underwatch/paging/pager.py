"""Hands each alert, and each head, to all the receivers that the user named."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from underwatch.errors import UnderwatchError
from underwatch.paging.command import Command
from underwatch.paging.courier import Courier
from underwatch.paging.head_file import HeadFile
from underwatch.paging.receiver import Page, Receiver
from underwatch.paging.syslog import Syslog
from underwatch.paging.webhook import Webhook
from underwatch.paths import AnyPath

DEFAULT_ALERT_RATE = 10  # of each kind, in a minute
CLOSING_PATIENCE = 10.0  # seconds


class Pager:
    """Checks the options at once, and does nothing before `start`. Only `close` waits."""

    def __init__(
        self,
        *,
        on_alert: str | Sequence[str] | None = None,
        syslog: AnyPath | None = None,
        webhook: str | None = None,
        alert_rate: int = DEFAULT_ALERT_RATE,
        head_file: AnyPath | None = None,
        log: AnyPath | None = None,
    ) -> None:
        if alert_rate < 1:
            raise UnderwatchError(f"--alert-rate is {alert_rate}: give alerts a minute, from 1")
        self._rate = alert_rate
        both: list[Receiver] = [] if syslog is None else [Syslog(syslog)]
        both += [] if webhook is None else [Webhook(webhook)]
        self._of_alerts = both + ([] if on_alert is None else [Command(on_alert)])
        self._of_heads = both + ([] if head_file is None else [_head_file(head_file, log)])
        self._couriers: dict[Receiver, Courier] = {}

    @property
    def head_taker(self) -> Callable[[Page], None] | None:
        """For a recorder's `on_head`."""
        return self._send_head if self._of_heads else None

    def start(self, warn: Callable[[str], object]) -> None:
        receivers = dict.fromkeys(self._of_alerts + self._of_heads)
        self._couriers = {receiver: Courier(receiver, self._rate, warn) for receiver in receivers}

    def hear(self, events: Sequence[Page]) -> None:
        for receiver in self._of_alerts:
            if courier := self._couriers.get(receiver):
                for event in events:
                    if "severity" in event:
                        courier.add_alert(dict(event))  # Its other readers may change it.

    def close(self) -> None:
        """Delivers what is pending, for a while."""
        couriers, self._couriers = self._couriers.values(), {}
        deadline = time.monotonic() + CLOSING_PATIENCE
        for courier in couriers:
            courier.hurry(deadline)
        for courier in couriers:
            courier.finish()

    def _send_head(self, head: Page) -> None:
        for receiver in self._of_heads:
            if courier := self._couriers.get(receiver):
                courier.add_head(head)


def _head_file(path: AnyPath, log: AnyPath | None) -> HeadFile:
    if log is None:
        raise UnderwatchError("--head-file keeps the head of a log: give --log too")
    if os.path.realpath(path) == os.path.realpath(log):
        raise UnderwatchError(f"--log and --head-file are both {path}: give two files")
    return HeadFile(Path(path))
