"""Runs mcscope on the stand-in adapter that tests/verbs_double/adapter.hpp describes."""
import os
import struct
from ipaddress import ip_address
from pathlib import Path
from typing import Iterable

from tests.support.harness import BUILD

LIBRARY = BUILD / "lib" / "libverbs-double.so"
OWN_MAC = bytes.fromhex("525400000007")
OTHER_MAC = bytes.fromhex("525400000001")
OWN_LID = 7
GROUP = "239.1.1.1"
MGID = "ff12:4001:ffff::f01:101"


def _datagram(psn: int, size: int) -> bytes:
    """BTH, DETH, a numbered message and an empty ICRC."""
    return struct.pack(">IIIII", 0x6400FFFF, 0xFFFFFF, psn, 0x01234567, 17) + psn.to_bytes(size, "big") + bytes(4)


def roce_frame(psn: int, size: int = 64, source_mac: bytes = OTHER_MAC) -> bytes:
    """RoCEv2 to GROUP; 130 bytes with the default size."""
    datagram = _datagram(psn, size)
    ip = bytearray(struct.pack(">HHIBBH", 0x4500, 28 + len(datagram), 0x4000, 16, 17, 0))
    ip += bytes([10, 0, 0, source_mac[-1]]) + ip_address(GROUP).packed
    ip[10:12] = (-int.from_bytes(ip, "big") % 0xFFFF).to_bytes(2, "big")
    udp = struct.pack(">HHHH", 49169, 4791, 8 + len(datagram), 0)
    return bytes.fromhex("01005e010101") + source_mac + b"\x08\x00" + ip + udp + datagram


def infiniband_frame(psn: int, slid: int = 1) -> bytes:
    """To MGID, from the LRH through the VCRC."""
    datagram = _datagram(psn, 64)
    grh = struct.pack(">IHBB", 6 << 28, len(datagram), 0x1B, 1) + ip_address(f"fe80::{slid}").packed
    lrh = struct.pack(">HHHH", 0x23, 0xC005, (48 + len(datagram)) // 4, slid)
    return lrh + grh + ip_address(MGID).packed + datagram + bytes(2)


class Adapter:
    def __init__(self, folder: Path, frames: Iterable[bytes] = (), **settings: int) -> None:
        self.folder = folder
        self.device = "mlx5_0" if settings.get("mlx5", True) else "mlx4_0"
        self.environment = {**os.environ, "LD_PRELOAD": str(LIBRARY), "VERBS_DOUBLE": str(folder)}
        folder.mkdir()
        (folder / "settings").write_text("".join(f"{name} {int(value)}\n" for name, value in settings.items()))
        (folder / "wire").write_bytes(b"".join(struct.pack("<I", len(frame)) + frame for frame in frames))
        (folder / "log").touch()
        (folder / "opened").touch()

    def log(self) -> list[str]:
        return (self.folder / "log").read_text().splitlines()

    def opened(self) -> list[str]:
        """The device of each verbs context so far."""
        return (self.folder / "opened").read_text().split()

    def raise_event(self, ibv_event_type: int) -> None:
        (self.folder / "events").write_bytes(bytes([ibv_event_type]))
