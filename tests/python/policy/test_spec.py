"""The one-line form of a probe."""

import re

import pytest

from underwatch import ProbeError
from underwatch.probes.spec import parse_spec


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("vfs_read", ("vfs_read", None, None, None)),
        (" vfs_read:return ( ) ", ("vfs_read:return", " ", None, None)),
        ("f(a, path(b)) if (c) return -EIO", ("f", "a, path(b)", "(c)", "-EIO")),
        ("f:return return 0", ("f:return", None, None, "0")),
        ('f if comm == "return )" cancel', ("f", None, 'comm == "return )"', "cancel")),
        ("fs/open.c:12\nif a->b", ("fs/open.c:12", None, "a->b", None)),
        ("f if (1 if a else 2)", ("f", None, "(1 if a else 2)", None)),
    ],
)
def test_it_falls_into_its_parts(text, parts):
    assert parse_spec(text) == parts


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "the probe has no place"),
        ("f(a", "column 2: this bracket is never closed"),
        ("f when a", "column 3: this belongs to no part"),
        ("f if", "`if` has no condition"),
        ("f if !a", "column 1: write `not` for `!`"),
        ("f if a) or (b", "column 2: bad syntax"),
        ("f if " + "(" * 1000, "bad syntax"),
        ("f if a\0", "bad syntax"),
    ],
)
def test_a_mistake_is_told_with_its_column(text, complaint):
    with pytest.raises(ProbeError, match=re.escape(complaint)):
        parse_spec(text)
