"""What `verify` finds, and what it says of it."""

import gzip
import json
import lzma
import tracemalloc

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.python.log.chained import SAMPLE, SEAL, copy_of_sample, files_of, note, rechained, record
from tests.python.log.encoder import busy_boot, underwatch
from underwatch.errors import UnderwatchError
from underwatch.log import Recorder, segment
from underwatch.log.verification import verify_log

HEADS = SAMPLE / "heads.txt"
LAST_HEAD = HEADS.read_text().splitlines()[-1].split()[0]


@pytest.fixture(scope="module")
def frames():
    return busy_boot().frames()


@pytest.fixture
def files(tmp_path):
    """Four, from a recorder that was killed and two that followed it."""
    return copy_of_sample(tmp_path / "sample")


def problems(result):
    return [finding for finding in result.findings if finding.kind != "remark"]


def flip(path, at, bits=1):
    data = bytearray(path.read_bytes())
    data[at] ^= bits
    path.write_bytes(data)


def blocks_of(path):
    data = path.read_bytes()
    ends = [seal.end() for seal in SEAL.finditer(data)]
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@pytest.mark.parametrize("block_size", [7, 1 << 20])
def test_the_frozen_sample_is_intact_in_any_order(files, monkeypatch, block_size):
    monkeypatch.setattr(segment, "_BLOCK_SIZE", block_size)
    result = verify_log([files[2], files[3], files[0], files[1], files[0]], head=HEADS)
    (found,) = result.recordings
    assert (bool(result), found.closed, found.head) == (True, True, LAST_HEAD)
    assert (found.files, found.vouched) == (list(map(str, files)), int(LAST_HEAD.split(":")[1]))
    assert ["sealed late" in finding.text for finding in found.findings] == [True]


def test_the_sample_has_the_chain_that_the_manual_defines(files):
    data = b"".join(path.read_bytes() for path in files)
    assert rechained(data) == (data, LAST_HEAD.partition(":")[2])


@pytest.mark.full
def test_every_changed_byte_is_found_in_its_file(files):
    for path in files:
        for at in range(path.stat().st_size):
            flip(path, at)
            found = [f for f in verify_log(files).findings if f.kind == "altered"]
            assert str(path) in [finding.path for finding in found], at
            flip(path, at)


@settings(max_examples=300)
@given(data=st.data(), which=st.integers(0, 3), size=st.integers(0, 700), new=st.binary(max_size=9))
def test_any_bytes_changed_inserted_or_removed_are_found(tmp_path, data, which, size, new):
    files = copy_of_sample(tmp_path / "sample")
    before = files[which].read_bytes()
    at = data.draw(st.integers(0, len(before)))
    after = before[:at] + new + before[at + size :]
    assume(after != before)
    files[which].write_bytes(after)
    assert not verify_log(files)


@given(data=st.data(), which=st.integers(0, 3))
def test_any_other_choice_or_order_of_whole_blocks_is_found(tmp_path, data, which):
    files = copy_of_sample(tmp_path / "sample")
    blocks = blocks_of(files[which])
    chosen = data.draw(st.permutations(blocks) | st.lists(st.sampled_from(blocks)))
    assume(chosen != blocks)
    files[which].write_bytes(b"".join(chosen))
    assert not verify_log(files)


def test_each_change_is_placed_in_its_block(files):
    blocks = blocks_of(files[1])
    starts = [len(blocks[0]), len(b"".join(blocks[:3]))]
    for start in starts:
        flip(files[1], start + 4)
    found = [(f.kind, f.path, f.offset) for f in problems(verify_log(files))]
    assert found == [("altered", str(files[1]), start) for start in starts]


@pytest.mark.parametrize("gone", range(4))
def test_a_missing_segment_is_named(files, gone):
    result = verify_log(files[:gone] + files[gone + 1 :])
    (finding,) = problems(result)
    assert result.verdict == "incomplete"
    assert f"segment {gone + 1}" in finding.text
    assert "missing" in finding.text


@pytest.mark.parametrize("pair", [(0, 1), (2, 3)])
def test_segments_that_swapped_names_are_found(files, pair):
    one, other = (files[at] for at in pair)
    contents = one.read_bytes(), other.read_bytes()
    one.write_bytes(contents[1])
    other.write_bytes(contents[0])
    result = verify_log(files)
    assert (result.verdict, "is named as segment" in problems(result)[0].text) == ("altered", True)


def test_several_recordings_are_told_apart_and_cannot_trade_segments(files, log, frames):
    record(log, frames, size=1024)
    others = files_of(log)
    assert [r.verdict for r in verify_log([*others, *files]).recordings] == ["intact"] * 2
    files[1].write_bytes(others[1].read_bytes())
    assert "segment 2 is missing" in problems(verify_log(files))[0].text


def test_a_fork_of_the_same_recording_does_not_pass_for_a_segment(files, tmp_path, frames):
    fork = copy_of_sample(tmp_path / "fork")
    record(files[-1], frames, size=1024)
    record(fork[-1], frames[::-1], size=1024)
    files, fork = files_of(files[-1]), files_of(fork[-1])
    assert any("both hold segment 5" in f.text for f in verify_log([*files, fork[4]]).findings)
    files[4].write_bytes(fork[4].read_bytes())
    assert "does not go on from" in problems(verify_log(files))[0].text


def test_compressed_and_joined_segments_verify_and_a_cut_archive_does_not(files):
    files[0].write_bytes(gzip.compress(files[0].read_bytes() + files.pop(1).read_bytes()))
    files[1].write_bytes(lzma.compress(files[1].read_bytes()))
    assert verify_log(files, head=LAST_HEAD)
    files[0].write_bytes(files[0].read_bytes()[:-30])
    (finding,) = (f for f in verify_log(files).findings if f.kind == "altered")
    assert (finding.path, "compressed data is damaged" in finding.text) == (str(files[0]), True)


def test_only_a_head_shows_a_chain_that_was_redone(log, frames):
    heads = []
    record(log, frames, on_head=lambda head: heads.append(head["head"]), head_interval=0)
    log.write_bytes(rechained(log.read_bytes().replace(frames[7], b""))[0])
    assert verify_log(log)
    (finding,) = problems(verify_log(log, head=heads))
    assert "seal 8 is not the head that was kept: the chain was redone after seal 7" in finding.text


def test_only_a_head_shows_a_cut_back_to_an_earlier_close(log, frames):
    record(log, frames[:8])
    earlier = log.read_bytes()
    record(log, frames[8:])
    head = verify_log(log).recordings[0].head
    log.write_bytes(earlier)
    assert verify_log(log)
    assert "its end was cut" in problems(verify_log(log, head=head))[0].text
    record(log, frames)
    assert verify_log(log, head=head).verdict == "altered"


def test_a_head_shows_that_the_whole_recording_was_replaced(log, frames):
    record(log, frames)
    result = verify_log(log, head=LAST_HEAD)
    assert [r.verdict for r in result.recordings] == ["incomplete"] * 2


def test_an_open_log_passes_only_while_it_is_being_recorded(log, frames):
    with Recorder(log) as recorder:
        recorder.feed(b"".join(frames))
        live, left = verify_log(log), log.read_bytes()
    assert (live.verdict, live.recordings[0].closed) == ("intact", False)
    assert f"{len(left)} bytes not yet sealed" in live.findings[0].text
    log.write_bytes(left)
    assert (verify_log(log).verdict, "killed" in verify_log(log).findings[0].text) == (
        "incomplete",
        True,
    )


def test_pruned_segments_are_told_from_missing_ones(log, frames):
    record(log, frames * 2, size=1024, keep=2)
    files = files_of(log)
    result = verify_log(files)
    assert (bool(result), "--keep had them deleted" in result.findings[0].text) == (True, True)
    assert verify_log(files[1:]).verdict == "incomplete"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_heads_are_found_in_any_text(files, tmp_path, encoding):
    text = f'# kept by Zoë\r\n\r\nunderwatch[7]: {{"head":"{LAST_HEAD.upper()}"}}'
    (path := tmp_path / "heads").write_text(text, encoding)
    assert verify_log(files, head=path).recordings[0].vouched == int(LAST_HEAD.split(":")[1])


@pytest.mark.parametrize(
    ("text", "words"), [("", "holds no head"), (f"{LAST_HEAD}\n{LAST_HEAD[:-1]}", ":2: this head")]
)
def test_a_file_without_sound_heads_is_an_error(files, tmp_path, text, words):
    (path := tmp_path / "heads").write_text(text)
    with pytest.raises(UnderwatchError, match=words):
        verify_log(files, head=path)


def test_memory_does_not_grow_with_the_log(log, frames):
    record(log, frames[:1])
    log.write_bytes(rechained(log.read_bytes().replace(frames[0], bytes(40 << 20)))[0])
    tracemalloc.start()
    result, (_, peak) = verify_log(log), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (bool(result), peak < 10 << 20) == (True, True)


def test_the_command_gives_the_verdict_as_its_status(files):
    intact = underwatch("verify", *files, "--head", HEADS)
    assert (intact.returncode, intact.stderr) == (0, "")
    assert "is intact: 4 files" in intact.stdout
    assert f"head: {LAST_HEAD}" in intact.stdout
    flip(files[2], 900)
    altered = underwatch("verify", "--json", *files)
    found = json.loads(altered.stdout)
    assert (altered.returncode, found["verdict"]) == (1, "altered")
    assert found["recordings"][0]["findings"][-1]["path"] == str(files[2])


def test_files_that_cannot_be_checked_give_one_line_each(tmp_path):
    contents = {
        "empty": b"",
        "not an Underwatch log": b"my notes\n",
        "no chain": (SAMPLE.parent / "version-4.uwlog").read_bytes(),
        "newer release": note(b"S", {"chain": 2}) + note(b"H", {"new": 1}),
    }
    paths = [tmp_path / str(number) for number in range(len(contents))]
    for path, content in zip(paths, contents.values(), strict=True):
        path.write_bytes(content)
    result = underwatch("verify", *paths)
    lines = zip(contents, result.stdout.splitlines(), strict=True)
    assert (result.returncode, [words in line for words, line in lines]) == (3, [True] * 4)
    with pytest.raises(UnderwatchError, match="cannot read"):
        verify_log(tmp_path)
