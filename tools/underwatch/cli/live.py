"""Events as they happen, one line each."""

from rich.console import Console
from rich.text import Text

from underwatch.log import Event, Notice
from underwatch.log.describe import describe
from underwatch.text import printable

_UNSHOWN = (
    "heartbeat",
    "stats",
    "census",
    "census.list",
    "census.mismatch",
    "inflation.patch",
    "cache.promote",
    "cache.evict",
    "probe.hold",
    "compartment.join",
)
_STYLES = {
    "process.start": "green",
    "process.exec": "cyan",
    "process.exit": "blue",
    "mark": "magenta",
    "lost": "yellow",
}
_INDENT = " " * 20


def _panic_lines(panic: Event) -> list[str]:
    registers = [
        f"{name:>6} {int(value, 16):016x}" for name, value in panic.get("registers", {}).items()
    ]
    lines = [" ".join(registers[at : at + 3]) for at in range(0, len(registers), 3)]
    for depth, frame in enumerate(panic.get("backtrace", [])):
        source = f"  {frame['source']}" if frame["source"] else ""
        lines.append(f"#{depth:<2} {frame['offset']:>8}  {frame['function'] or '?'}{source}")
    return [*lines, panic.symbols] if "symbols" in panic else lines


class LiveView:
    """Prints to standard error by default, in colour only on a terminal."""

    def __init__(self, console: Console | None = None, *, offers_help: bool = True) -> None:
        self._offers_help = offers_help
        self._console = console or Console(stderr=True)

    def show(self, event: Event) -> None:
        if event.type in _UNSHOWN:
            return
        style = "bold red" if "severity" in event else _STYLES.get(event.type, "bold")
        self._print(
            (f"{event.time:11.6f} cpu{event.cpu:<3} ", "dim"),
            (f"{event.type:<14} ", style),
            (describe(event), ""),
        )
        if event.type == "panic":
            for line in _panic_lines(event):
                self._print((_INDENT + line, ""))
        elif event.type == "hidden.identified" and self._offers_help:
            offer = (
                f"to act: underwatch dump FILE | freeze | kill, with --space {event.get('space')}"
            )
            self._print((_INDENT + offer, ""))

    def notice(self, notice: Notice) -> None:
        if notice.kind == "loader":
            self._print((notice.text, "bold red" if ": error: " in notice.text else "dim"))
        elif notice.kind == "link":
            self._print((f"underwatch: {notice.text}", "dim"))
        else:
            self._print((f"underwatch: warning: {notice.text}", "yellow"))

    def _print(self, *parts: tuple[str, str]) -> None:
        safe = [(printable(text), style) for text, style in parts]
        if self._console.is_terminal:
            self._console.print(Text.assemble(*safe), soft_wrap=True)
        else:  # Many times faster than Rich, which matters in a flood.
            print("".join(text for text, _ in safe), file=self._console.file, flush=True)
