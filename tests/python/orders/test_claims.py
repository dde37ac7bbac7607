"""The guest runs exactly when no client holds it, and a client learns when that failed."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.python.orders.peer import eventually
from underwatch import LapsedError, LinkError, MachineError, OrderError
from underwatch.orders.turns import Turns, never
from underwatch.owner.client import Client, LocalGuest


def add_breakpoint(guest, number):
    return guest.order("add_breakpoint", address=number, physical=0, action="pause")["probe"]


def test_a_commit_that_ends_the_machine_still_succeeds(peer, monkeypatch):
    guest, order, committed = peer.guest(), peer.owner.link.order, []

    def answer(name, *arguments):
        if committed:
            raise MachineError("the machine was reset")
        committed.extend([name] if name == "commit" else [])
        return {"number": 1} if committed else order(name, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(peer.owner.link, "order", answer)
        patch.setattr("underwatch.owner.client._EVENT_PATIENCE", 0)
        assert guest.order("commit", number=1) == {"number": 1}


def test_pauses_nest_and_compose(peer):
    first, second = peer.guest(), peer.guest()
    with first.paused():
        with first.paused():
            second.pause()
        assert first.resume() is False
    assert peer.paused
    assert second.resume() is True
    assert (peer.paused, peer.runs) == (False, 1)


def test_a_kept_pause_outlives_its_client_until_any_resumes(peer):
    client = Client(peer.owner)
    LocalGuest(client).pause(keep=True)
    client.close()
    with peer.guest().paused():
        pass
    assert peer.paused
    assert peer.guest().resume()
    assert not peer.paused


def test_a_hit_holds_the_guest_for_the_probes_owner_alone(peer):
    client, other = Client(peer.owner), peer.guest()
    peer.stop_at(add_breakpoint(LocalGuest(client), 5))
    add_breakpoint(other, 6)
    with other.paused():
        pass
    assert other.resume() is False
    with pytest.raises(OrderError, match="no such probe"):
        other.order("remove_probe", probe=5)
    client.close()
    assert (peer.paused, peer.probes) == (False, {6})


def test_a_hit_that_nobody_has_seen_goes_with_its_client(peer):
    client = Client(peer.owner)
    peer.stop_at(add_breakpoint(LocalGuest(client), 5))
    client.close()
    assert (peer.paused, peer.probes) == (False, set())


def test_a_step_waits_for_a_client_that_needs_the_guest_still(peer):
    stepper, reader = peer.guest(), peer.guest()
    stepper.pause()
    with ThreadPoolExecutor() as pool:
        with reader.paused():
            step = pool.submit(stepper.order, "step", of_cpu=0)
            assert not threading.Event().wait(0.3)
            assert "step" not in peer.done
        assert step.result() == {"runs": 1}
    assert stepper.resume()


def test_a_block_in_which_the_guest_ran_says_so_and_the_next_works(peer):
    guest = peer.guest()
    with pytest.raises(LapsedError), guest.paused():
        peer.lapse()
    with guest.paused():
        assert peer.paused
    assert not peer.paused


def test_another_clients_pause_does_not_hide_a_lapse(peer):
    first, second = peer.guest(), peer.guest()
    first.pause()
    peer.lapse()
    second.pause()
    with pytest.raises(LapsedError):
        first.order("poll")
    assert first.order("poll")["paused"]
    assert second.resume()


def test_a_reboot_is_told_to_those_who_had_probes_and_to_no_other(peer):
    prober, other = peer.guest(), peer.guest()
    add_breakpoint(prober, 5)
    peer.boot += 1
    peer.beat()
    other.order("poll")
    with pytest.raises(LapsedError):
        prober.order("poll")


def test_heartbeats_renew_the_lease_only_while_it_is_needed(peer):
    guest = peer.guest()
    add_breakpoint(guest, 5)
    for _ in range(3):
        before = len(peer.done)
        for _ in range(200):  # A fifth of the lease, by a clock that races.
            peer.beat()
        eventually(lambda before=before: len(peer.done) > before)
    guest.order("remove_probe", probe=5)
    eventually(lambda: not peer.owner.claims.need_care)
    for _ in range(2000):
        peer.beat()
    assert not peer.owner.claims.need_care


def test_a_silence_longer_than_the_lease_voids_only_the_probes_that_were_there(peer):
    def fall_silent():
        with peer.owner.turns.take(never):
            for _ in range(1001):
                peer.beat()

    guest = peer.guest()
    guest.order("poll")
    fall_silent()
    add_breakpoint(guest, 5)
    assert peer.probes == {5}
    fall_silent()
    with pytest.raises(LapsedError):
        guest.order("poll")
    assert peer.probes == set()


def test_a_probe_whose_answer_never_came_does_not_stay(make_peer):
    peer = make_peer(patience=1)
    guest = peer.guest()
    guest.order("poll")
    peer.meddle = lambda name, *_: peer.probes.add(5) or b"" if name == "add_breakpoint" else None
    with pytest.raises(LinkError):
        add_breakpoint(guest, 5)
    eventually(lambda: not peer.probes)


def test_a_release_that_the_link_lost_is_made_up_for(make_peer):
    peer = make_peer(patience=1)
    guest = peer.guest()
    with pytest.raises(LinkError), guest.paused():
        peer.meddle = lambda *_: b""
    assert peer.paused
    peer.meddle = lambda *_: None
    eventually(lambda: not peer.paused)


def test_closing_the_owner_lets_the_guest_go(peer):
    guest = peer.guest()
    add_breakpoint(guest, 5)
    guest.pause(keep=True)
    peer.close()
    assert (peer.paused, peer.probes) == (False, set())
    with pytest.raises(LinkError, match="closed"):
        guest.pause()


def test_a_busy_client_cannot_take_two_turns_while_another_waits():
    turns, order, waiting = Turns(), [], threading.Event()

    def patient():
        with turns.take(waiting.set):
            order.append("patient")

    with turns.take(never):
        threading.Thread(target=patient).start()
        waiting.wait()
    with turns.take(never):
        assert order == ["patient"]
