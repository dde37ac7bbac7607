"""What a command is about to change, which can be read before it is carried out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self


class Step(NamedTuple):
    text: str
    run: Callable[[], object]


@dataclass
class InstallPlan:
    """After any of its steps the machine boots, and a new plan has just those that remain."""

    target: str
    steps: list[Step] = field(default_factory=list)
    settings: str = ""
    notes: list[str] = field(default_factory=list)

    def add(self, text: str, run: Callable[[], object]) -> None:
        self.steps.append(Step(text, run))

    def apply(self) -> Self:
        for step in self.steps:
            step.run()
        return self

    def __str__(self) -> str:
        lines = [f"{self.target}:" if self.steps else f"{self.target}: nothing to change"]
        lines += [f"  {number}. {step.text}" for number, step in enumerate(self.steps, 1)]
        if self.settings:
            lines += ["Settings:", *(f"  {line}" for line in self.settings.splitlines())]
        return "\n".join(lines + self.notes)
