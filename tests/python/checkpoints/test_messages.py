"""What the user is told, in cases that the emulated machine has no device for."""

from underwatch.checkpoints.checkpoint import explain_masters


def test_a_device_in_the_way_is_named_as_lspci_would():
    usb, unknown = 0x14 << 11 | 0x0C, 0x3B << 16 | 0x1F << 11 | 7 << 8 | 0xFF
    text = explain_masters([usb, 0xA36D_8086, unknown, 0x0001_10EE])
    assert "00:14.0 (USB or other serial bus controller 8086:a36d)" in text
    assert "3b:1f.7 (device 10ee:0001)" in text
    assert "--switch-off" in text
