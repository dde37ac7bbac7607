"""The guest's text stays text, and the page can fetch nothing."""

import pytest

from tests.python.report.logs import Boot

pytestmark = pytest.mark.xdist_group("report")

MARKUP = "</script><img src=x onerror=alert(1)><!--"
HOSTILE = f'{MARKUP}\x1b[2J\u202e=1+1"$style\n'.encode() + b"\xff"
SPELT = MARKUP + r'\x1b[2J\u202e=1+1"$style\n\xff'


@pytest.mark.parametrize("width", [1280, pytest.param(380, marks=pytest.mark.full)])
def test_hostile_text_is_spelt_out_everywhere(read, width):
    boot = Boot(machine=HOSTILE)
    space = boot.run(2, 1, HOSTILE, b"\xff" * 6000, at=1, exe=HOSTILE, name=HOSTILE)
    boot.add("mark", at=2, text=HOSTILE)
    boot.add("alert", at=4, kind=HOSTILE, detail=HOSTILE, values={"__proto__": HOSTILE})
    boot.add("census.mismatch", at=6, space=space, missing_from=HOSTILE, name=HOSTILE, exe=HOSTILE)
    boot.add("stats", at=8, exits={HOSTILE: 1, "__proto__": 2}).add("panic", at=9, reason=HOSTILE)
    reader = read(boot, width=width)
    page = reader.page

    assert reader.text("h1") == SPELT
    assert page.title().startswith(SPELT)
    assert f"__proto__ {SPELT}" in reader.text("#findings")
    for lane, time in (("Marks", 2), ("Findings", 4), ("Processes", 5)):
        assert SPELT in reader.tooltip(lane, time)
        assert "</script>" in reader.lane(lane).locator("svg").text_content()
    assert len(reader.search("</script><img")) == 1
    page.locator(".tree .guest").click()
    assert f"exe {SPELT}" in reader.text(".details")
    assert reader.texts("#cost .bars th")[0] == "__proto__"

    assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)
    written = "".join(reader.texts("header, main"))
    assert written.isprintable()
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_policy_stops_other_scripts_and_requests(read):
    reader = read(Boot())
    blocked = reader.page.evaluate(
        """new Promise((resolve) => {
            const seen = [];
            document.addEventListener("securitypolicyviolation", (event) => {
                if (seen.push(event.effectiveDirective) === 2) resolve(seen.sort());
            });
            const script = document.createElement("script");
            script.text = "document.title = 'ran'";
            document.body.append(script);
            fetch("http://127.0.0.1:9/").catch(() => {});
        })"""
    )
    assert blocked == ["connect-src", "script-src-elem"]
    assert reader.page.title() != "ran"
    assert all("Content Security Policy" in complaint for complaint in reader.complaints)
    reader.complaints.clear()
    assert "Redistribution and use in source" in reader.page.locator("footer").text_content()
