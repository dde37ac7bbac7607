"""Paging under a flood of alerts, and with receivers that are slow or dead."""

import socket
import time
import tracemalloc

import pytest

from tests.python.orders.peer import eventually
from tests.python.paging.receivers import alert, pages_in
from underwatch.paging import lane
from underwatch.paging import pager as pager_module
from underwatch.paging.webhook import Webhook

pytestmark = pytest.mark.timeout(120)


def kinds(pages):
    return [page["kind"] for page in pages]


def test_a_flood_is_cut_and_counted_and_another_kind_overtakes_it(pager, hook):
    hook.is_open.clear()
    paging = pager(webhook=hook.url, alert_rate=4)
    paging.hear([alert(seq=seq) for seq in range(5000)])
    paging.hear([alert("reboot")])
    hook.is_open.set()
    paging.close()
    assert kinds(hook.pages) == ["guard", "reboot", *["guard"] * 3, "alerts.suppressed"]
    summary = hook.pages[-1]
    assert (summary["count"], summary["of"], summary["severity"]) == (4996, "guard", "high")
    assert (summary["machine"], summary["last"]) == ("lab-1", alert(seq=4999))


def test_the_summary_comes_unasked_and_then_the_kind_pages_again(pager, hook, monkeypatch):
    monkeypatch.setattr(lane, "WINDOW", 0.5)
    paging = pager(webhook=hook.url, alert_rate=1)
    paging.hear([alert()] * 3)
    eventually(lambda: len(hook.pages) == 2)
    paging.hear([alert()])
    eventually(lambda: len(hook.pages) == 3)
    assert kinds(hook.pages) == ["guard", "alerts.suppressed", "guard"]


def test_one_probe_cannot_drown_another(pager, hook):
    paging = pager(webhook=hook.url, alert_rate=1)
    paging.hear([*[alert("probe", detail="noisy")] * 9, alert("probe", detail="rare")])
    paging.close()
    assert [page["detail"] for page in hook.pages[:2]] == ["noisy", "rare"]


def test_a_page_that_keeps_failing_holds_up_no_other_kind(pager, hook):
    hook.answer = lambda page: 500 if page["kind"] == "guard" else 200
    pager(webhook=hook.url).hear([alert(), alert("reboot")])
    eventually(lambda: len(hook.pages) > 2)
    assert kinds(hook.pages[:3]) == ["guard", "reboot", "guard"]


def test_a_stalled_receiver_costs_little_memory_and_every_alert_is_accounted_for(pager, hook):
    hook.is_open.clear()
    paging = pager(webhook=hook.url, alert_rate=10**9)
    tracemalloc.start()
    for number in range(20_000):
        paging.hear([alert(f"kind {number}", detail="x" * 200 + str(number))])
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    hook.is_open.set()
    eventually(lambda: len(hook.pages) >= 356)
    paging.close()
    assert size < 2 << 20
    assert sum(page.get("count", 1) for page in hook.pages) == 20_000


def test_a_stalled_receiver_holds_up_no_other_and_the_exit_only_so_long(
    pager, hook, warnings, tmp_path, monkeypatch
):
    monkeypatch.setattr(pager_module, "CLOSING_PATIENCE", 0.2)
    monkeypatch.setattr(Webhook, "patience", 100)
    hook.is_open.clear()
    paging = pager(webhook=hook.url, on_alert=f"cat >> {tmp_path}/pages")
    paging.hear([alert()] * 3)
    eventually(lambda: len(pages_in(tmp_path / "pages")) == 3)
    started = time.monotonic()
    paging.close()
    assert time.monotonic() - started < 5
    assert warnings == ["--webhook never got 3 messages: see the log"]


def test_a_dead_receiver_is_soon_given_up_at_the_exit(pager, warnings):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        paging = pager(webhook=f"http://127.0.0.1:{closed.getsockname()[1]}/")
        paging.hear([alert()] * 5)
        started = time.monotonic()
        paging.close()
    assert time.monotonic() - started < pager_module.CLOSING_PATIENCE / 2
    assert warnings[-1] == "--webhook never got 5 messages: see the log"
