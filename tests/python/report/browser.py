"""A report in headless Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

PATIENCE = 120_000  # milliseconds, for a loaded machine
OFFLINE = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
)

expect.set_options(timeout=PATIENCE)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=OFFLINE,
            timeout=PATIENCE,
        )
        yield browser
        browser.close()


@contextmanager
def opened(browser, path, width=1280, **options):
    """On leaving, checks that the page complained of nothing and fetched nothing but itself."""
    with browser.new_context(viewport={"width": width, "height": 900}, **options) as context:
        context.set_default_timeout(PATIENCE)
        page, complaints, requests = context.new_page(), [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        context.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert complaints == []
        yield Reader(page, complaints)
        assert (complaints, requests) == ([], [path.as_uri()])


class Reader:
    def __init__(self, page, complaints):
        self.page, self.complaints = page, complaints

    def text(self, selector):
        return " ".join(self.page.locator(selector).inner_text().split())

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.page.locator(selector).all_text_contents()]

    def lane(self, title):
        return self.page.locator(f"[data-lane='{title}']")

    def legend(self, title):
        return self.texts(f"[data-lane='{title}'] .legend > *")

    def figures(self, section):
        """Each figure's value and remark, by its name."""
        rows = self.page.locator(f"{section} .figures > div").all()
        return {name: rest for name, *rest in (row.inner_text().splitlines() for row in rows)}

    def view(self):
        """The times that the timeline shows, once it has caught up."""
        self.page.evaluate("new Promise(requestAnimationFrame)")
        shown = self.page.locator(".range")
        return tuple(float(shown.get_attribute(f"data-{end}")) for end in ("since", "until"))

    def point(self, title, time, top=10):
        """The place on the screen of that time in that lane."""
        plot = self.lane(title).locator("svg")
        plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
        box, (since, until) = plot.bounding_box(), self.view()
        return box["x"] + box["width"] * (time - since) / (until - since), box["y"] + top

    def tooltip(self, title, time, top=10):
        self.page.mouse.move(*self.point(title, time, top))
        return self.text("#tooltip:visible")

    def bands(self, title, kind):
        """The times that they cover, as drawn."""
        since, until = self.view()
        scale = (until - since) / self.lane(title).locator("svg").bounding_box()["width"]
        rects = self.lane(title).locator(f".band.{kind} rect").all()
        sizes = [[float(rect.get_attribute(name)) for name in ("x", "width")] for rect in rects]
        return [(since + x * scale, since + (x + width) * scale) for x, width in sizes]

    def search(self, query):
        """The rows that match."""
        self.page.get_by_label("Search processes").fill(query)
        return self.texts(".tree tbody tr:not(.context) .label")

    def tree(self):
        """A line for each row, indented by its level, with its tags."""
        return self.page.locator(".tree tbody tr").evaluate_all(
            """rows => rows.map(row => "  ".repeat(row.ariaLevel - 1) +
                [...row.querySelectorAll(".name .guest, .name b, .name .tag")]
                    .map(part => part.matches(".tag") ? `[${part.textContent}]` : part.textContent)
                    .join(" "))"""
        )
