"""What the host sends when answers are lost, late or refused."""

import random
import time

import lz4.block
import pytest

from tests.python.log.encoder import BOOT_ID
from tests.python.orders.peer import AGAIN, BUSY, DONE, PART, numbers_in, reply
from underwatch import LinkError, NotPresentError, OrderError

PLAIN, LZ4, ZEROS, NOT_PRESENT = range(4)


def in_turn(peer, *answers):
    """Answers the next frames with these, each a function of the id."""
    left = list(answers)
    peer.guest().order("poll")
    peer.frames.clear()
    peer.meddle = lambda name, id, fields: left.pop(0)(id) if left else None


def test_the_first_order_follows_a_hello_and_names_the_boot(peer):
    assert peer.frames == []
    assert peer.guest().order("poll")["cause"] == "order"
    hello, poll = map(numbers_in, peer.frames[:1] + peer.frames[-1:])
    assert (hello[2:], poll[::2]) == ([1, 1_000_000], [BOOT_ID % 2**32, 2])
    assert 0 != hello[1] != poll[1] != 0


@pytest.mark.parametrize(
    "answer",
    [
        lambda id: b"",
        lambda id: reply(0, AGAIN),
        lambda id: reply(id, BUSY),
        lambda id: reply(id + 1, DONE, 99),
        lambda id: reply(id, DONE, 99).replace(b"\x63", b"\x64"),
    ],
    ids=["silence", "again", "busy", "another id", "damage"],
)
def test_without_its_answer_an_order_is_repeated_to_the_byte(peer, answer):
    in_turn(peer, answer, answer)
    assert peer.guest().order("pause") == {"runs": 0}
    assert peer.frames[0] == peer.frames[1] == peer.frames[2]


def test_a_long_order_gets_through_a_port_that_cuts_all_that_follows_a_gap(make_peer):
    peer, arrivals = make_peer(patience=2), [0.0]

    def cut_after_a_gap(name, id, fields):
        arrivals.append(time.monotonic())
        return reply(0, AGAIN) if arrivals[-1] - arrivals[-2] > 0.25 else reply(id, DONE)

    peer.guest().order("poll")
    peer.meddle = cut_after_a_gap
    assert peer.guest().order("write", root=0, levels=0, address=0, data=bytes(4096)) == {}


def test_a_dead_link_gives_an_error_in_bounded_time_and_works_again(make_peer):
    peer = make_peer(patience=1)
    peer.meddle = lambda *_: b""
    with pytest.raises(LinkError, match="did not answer in 1 s: check the cable"):
        peer.guest().status()
    peer.meddle = lambda *_: None
    assert peer.guest().info.machine == "lab-1"


def test_a_link_that_only_reports_is_never_written_to(peer):
    peer.beat(orders=False)
    with pytest.raises(LinkError, match="orders = yes"):
        peer.guest().pause()
    assert peer.frames == []


@pytest.mark.parametrize("heard", [True, False])
def test_a_new_boot_gets_a_new_hello_and_no_order_of_the_old(peer, heard):
    guest = peer.guest()
    guest.order("poll")
    peer.boot += 1
    if heard:
        peer.beat()
    else:
        with pytest.raises(LinkError, match="restarted"):
            guest.pause()
    assert guest.info.boot == f"{peer.boot:016x}"
    assert "pause" not in peer.done


@pytest.mark.parametrize(
    ("name", "fields", "complaint"),
    [
        ("explode", {}, "no order 'explode'"),
        ("step", {}, "takes of_cpu"),
        ("registers", {"of_cpu": -1}, "a number from 0"),
        ("registers", {"of_cpu": 2**64}, "a number from 0"),
        ("set_register", {"of_cpu": 0, "name": "eax", "value": 0}, "one of rax"),
        ("write", {"root": 0, "levels": 0, "address": 0, "data": bytes(4097)}, "at most 4096"),
    ],
)
def test_a_wrong_order_is_named_and_not_sent(peer, name, fields, complaint):
    with pytest.raises(OrderError, match=complaint):
        peer.guest().order(name, **fields)
    assert set(peer.done) <= {"hello", "poll"}


class Pages:
    """Answers reads from 0 on. A page of None is not present."""

    def __init__(self, pages, loss=0.0):
        self.pages, self.loss, self.costs = pages, loss, []
        self.random = random.Random(1)

    def __call__(self, name, id, fields):
        if name != "read":
            return None
        start, size = fields[2:]
        parts, at = [], start
        while at < start + size:
            count = min(4096 - at % 4096, start + size - at)
            parts.append(reply(id, PART, at - start, count, *self.content(at, count)))
            at += count
        self.costs.append(sum(map(len, parts)))
        kept = [part for part in parts if self.random.random() >= self.loss]
        return b"".join(kept) + reply(id, DONE, len(parts))

    def content(self, at, count):
        if (page := self.pages[at // 4096]) is None:
            return NOT_PRESENT, b""
        data = page[at % 4096 :][:count]
        if not any(data):
            return ZEROS, b""
        packed = lz4.block.compress(data, store_size=False)
        return (LZ4, packed) if len(packed) < count else (PLAIN, data)


def test_lost_parts_are_asked_for_again(peer):
    choices = [bytes(4096), b"text" * 1024, random.Random(0).randbytes(4096)]
    pages = random.Random(2).choices(choices, k=60)
    peer.meddle = Pages(pages, loss=0.4)
    assert peer.guest().physical.read(5, 60 * 4096 - 9) == b"".join(pages)[5:-4]


def test_a_link_that_loses_every_part_gives_an_error(peer):
    peer.meddle = Pages([bytes(4096)], loss=1)
    with pytest.raises(LinkError, match="damages every reply"):
        peer.guest().physical.read(0, 8)


def test_a_read_takes_a_second_of_the_link_at_a_time_and_hurries_over_zeros(peer):
    dense = peer.meddle = Pages([random.Random(0).randbytes(4096)] * 20)
    peer.guest().physical.read(0, 20 * 4096)
    assert max(dense.costs) < 11520
    empty = peer.meddle = Pages([bytes(4096)] * 1024)
    peer.guest().physical.read(0, 1024 * 4096)
    assert len(empty.costs) <= 10


def test_a_string_touches_no_page_past_its_end(peer):
    peer.meddle = Pages([b"a" * 4096, b"b" * 4095 + b"\0", None])
    memory = peer.guest().physical
    assert memory.read_string(4090, 9000) == b"a" * 6 + b"b" * 4095
    assert memory.read_string(4090, 8) == b"aaaaaabb"
    with pytest.raises(NotPresentError) as raised:
        memory.read(8190, 4)
    assert raised.value.address == 8192
