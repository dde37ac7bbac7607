"""What the reader had to say of the files: their damage is a finding too."""

import os
from collections import Counter
from pathlib import Path

from underwatch.log import Notice
from underwatch.log.event import NoticeHandler
from underwatch.report import limits
from underwatch.report.source import Row
from underwatch.report.texts import shown


def short_names(paths: list[Path]) -> dict[str, str]:
    """A report is passed on, so it does not tell where its logs lay."""
    places = {str(path): path.resolve() for path in paths}
    common = os.path.commonpath([place.parent for place in places.values()] or [Path()])
    return {given: str(place.relative_to(common)) for given, place in places.items()}


class Notices:
    def __init__(self, names: dict[str, str], pass_on: NoticeHandler) -> None:
        self._names = names
        self._pass_on = pass_on
        self._counts: Counter[str] = Counter()
        self._kept: dict[str, list[str]] = {"damage": [], "other": []}

    def hear(self, notice: Notice) -> None:
        sort = "damage" if notice.kind == "damage" else "other"
        self._counts[sort] += 1
        if self._counts[sort] <= limits.NOTICES:
            self._kept[sort].append(shown(self._shortened(notice.text)))
        self._pass_on(notice)

    def summary(self) -> Row:
        return {
            sort: {"total": self._counts[sort], "rows": kept} for sort, kept in self._kept.items()
        }

    def _shortened(self, text: str) -> str:
        for given, name in self._names.items():
            if text.startswith(f"{given}: "):
                return name + text.removeprefix(given)
        return text
