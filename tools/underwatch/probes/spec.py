"""The one-line form: PLACE[(FETCHES)] [if CONDITION] [return VALUE | cancel]."""

import re
from typing import NamedTuple

from underwatch.probes import syntax
from underwatch.probes.errors import ProbeError
from underwatch.probes.recipe import CANCEL

FORM = "PLACE[(FETCHES)] [if CONDITION] [return VALUE | cancel]"


class Spec(NamedTuple):
    place: str
    show: str | None
    when: str | None
    returns: str | None


def parse_spec(text: str) -> Spec:
    """Checks all that can be checked without a kernel."""
    masked = syntax.mask_strings(text)
    if not (head := re.match(r"\s*([^\s(]+)\s*", masked)):
        raise ProbeError(f"the probe has no place: write {FORM}")
    at, show, when, returns = head.end(), None, None, None
    if masked.startswith("(", at):
        end = _closing(text, masked, at)
        show, at = text[at + 1 : end], end + 1
    verdict = re.compile(r"\b(?:return\b(.*)|cancel\s*)$", re.S).search(masked, at)
    end = verdict.start() if verdict else len(text)
    if verdict:
        returns = CANCEL if verdict[1] is None else text[verdict.start(1) :].strip()
        if not returns:
            raise syntax.placed(text, len(text), "`return` has no value: add one, such as -EPERM")
    if rest := masked[at:end].lstrip():
        at = end - len(rest)
        if not re.match(r"if\b", rest):
            raise syntax.placed(text, at, f"this belongs to no part: write {FORM}")
        if not (when := text[at + len("if") : end].strip()):
            raise syntax.placed(text, end, "`if` has no condition: add one")
    fetched = [syntax.split_name(item)[1] for item in syntax.split_list(show or "") if item != "*"]
    for expression in filter(None, (when, returns, *fetched)):
        syntax.parse(expression)
    return Spec(head[1], show, when, returns)


def _closing(text: str, masked: str, start: int) -> int:
    depth = 0
    for at in range(start, len(masked)):
        depth += (masked[at] == "(") - (masked[at] == ")")
        if depth == 0:
            return at
    raise syntax.placed(text, start, "this bracket is never closed: add `)`")
