"""Puts the page, its scripts and the data into one file that can fetch nothing."""

import base64
import hashlib
import html
from pathlib import Path
from string import Template

from underwatch.paths import data_file
from underwatch.report.source import Row
from underwatch.report.texts import script_json

_PAGE = Path(__file__).parent / "page"
_STYLES = ("base", "findings", "charts", "tree")
# They share one scope, and `main` starts it all.
_SCRIPTS = (
    *("format", "elements", "state", "header", "cards", "findings", "coverage"),
    *("zoom", "chart", "lanes", "process-lane", "timeline", "tree-model", "tree-rows", "tree"),
    *("cache", "cost", "boots", "main"),
)


def document(content: Row) -> str:
    style = _joined(_STYLES, "css")
    library = data_file("d3.min.js").read_text("utf-8")
    script = '"use strict";\n' + _joined(_SCRIPTS, "js")
    policy = (
        f"default-src 'none'; script-src {_hash(library)} {_hash(script)}; "
        f"style-src {_hash(style)}; img-src data:; base-uri 'none'; form-action 'none'"
    )
    return Template((_PAGE / "index.html").read_text("utf-8")).substitute(
        policy=policy,
        style=style,
        licence=html.escape(data_file("d3.copyright").read_text("utf-8")),
        content=script_json(content),
        library=library,
        script=script,
    )


def _joined(names: tuple[str, ...], suffix: str) -> str:
    return "\n".join((_PAGE / f"{name}.{suffix}").read_text("utf-8") for name in names)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
