"""SMB2 messages built from [MS-SMB2], cut at any places. tests/boot/policy has a real server."""

import itertools
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from underwatch.policy.smb import Connection, ShareError, crypt

KEY, HANDLE, FILE, OFFSET = bytes(range(32)), b"h" * 16, 77, 4099
PLAIN = bytes(range(1, 200))
CREATE, READ, WRITE, IOCTL = 5, 8, 9, 11


def frame(command, body, flags=0, status=0):
    header = struct.pack("<4sH2xIH2xIIQ4xIQ16x", b"\xfeSMB", 64, status, command, flags, 0, 9, 1, 1)
    return (len(header) + len(body)).to_bytes(4, "big") + header + body


def transfer(command, data=b"", **header):
    fields = struct.pack("<HHIQ16s16x", 49, 112 * bool(data), len(PLAIN), OFFSET, HANDLE)
    return frame(command, fields + data, **header)


def opened():
    context = struct.pack("<IHH2xHI4s4xQ24x", 0, 16, 4, 24, 32, b"QFid", FILE)
    connection = Connection(KEY)
    connection.receive(frame(CREATE, bytes(64) + HANDLE + struct.pack("<II", 152, 56) + context))
    return connection


def in_pieces(convert, data, cuts):
    edges = itertools.pairwise([0, *sorted(cuts), len(data)])
    return b"".join(convert(data[start:end]) for start, end in edges)


@given(st.sets(st.integers(0, 280)))
def test_only_the_data_changes_however_the_bytes_come(cuts):
    connection, secret = opened(), crypt(KEY, FILE, OFFSET, PLAIN)
    sent = in_pieces(connection.send, transfer(WRITE, PLAIN) + transfer(READ), cuts)
    assert sent == transfer(WRITE, secret) + transfer(READ)
    head = struct.pack("<HBxI8x", 17, 80, len(PLAIN))
    pending = frame(READ, bytes(9), status=0x103)
    received = in_pieces(connection.receive, pending + frame(READ, head + secret), cuts)
    assert received == pending + frame(READ, head + PLAIN)


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        (transfer(WRITE, PLAIN, flags=8), "signs"),
        (transfer(WRITE, PLAIN).replace(b"\xfeSMB", b"\xfdSMB"), "sealing"),
        (transfer(WRITE, PLAIN).replace(HANDLE, b"x" * 16), "does not number"),
    ],
)
def test_what_cannot_be_encrypted_is_not_sent(message, complaint):
    with pytest.raises(ShareError, match=complaint):
        opened().send(message)


def test_the_server_is_not_asked_to_copy_between_files():
    copy = frame(IOCTL, struct.pack("<H2xI48x", 57, 0x1480F2))
    assert opened().send(copy) == frame(IOCTL, struct.pack("<H2xI48x", 57, 0x93FFC))


@given(st.binary(max_size=300), st.sampled_from([CREATE, READ, 3]))
def test_any_answer_keeps_its_size_or_ends_the_connection(body, command):
    connection = opened()
    connection.send(transfer(READ))
    assert len(connection.receive(frame(command, body))) == 68 + len(body)
