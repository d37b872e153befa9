"""Edits classic pcap files frame by frame, to make faults and variants of real captures."""
import struct
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, Iterable

ROCE_PORT = (4791).to_bytes(2, "big")


@dataclass(frozen=True)
class Frame:
    time: int  # nanoseconds
    data: bytes

    @property
    def psn(self) -> int | None:
        """Of untagged RoCEv2 over IPv4."""
        return int.from_bytes(self.data[51:54], "big") if self.data[36:38] == ROCE_PORT else None

    def later(self, seconds: float) -> "Frame":
        return replace(self, time=self.time + round(seconds * 1e9))

    def patched(self, offset: int, data: bytes) -> "Frame":
        return replace(self, data=self.data[:offset] + data + self.data[offset + len(data):])

    def with_right_icrc(self) -> "Frame":
        masked = bytearray(self.data[14:-4])
        for at in (1, 8, 10, 11, 26, 27, 32):
            masked[at] = 0xff
        return self.patched(len(self.data) - 4, struct.pack("<I", zlib.crc32(b"\xff" * 8 + masked)))


def read(path: Path) -> list[Frame]:
    data = path.read_bytes()
    tick = 1 if data[:4] == b"\x4d\x3c\xb2\xa1" else 1000
    frames, at = [], 24
    while at < len(data):
        seconds, fraction, size, _ = struct.unpack_from("<4I", data, at)
        frames.append(Frame(seconds * 10**9 + fraction * tick, data[at + 16:at + 16 + size]))
        at += 16 + size
    return frames


def write(path: Path, frames: Iterable[Frame], link: int = 1, order: str = "<", snap: int = 262144) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    records = (struct.pack(order + "4I", *divmod(f.time, 10**9), min(len(f.data), snap), len(f.data)) + f.data[:snap]
               for f in frames)
    path.write_bytes(struct.pack(order + "IHH4I", 0xa1b23c4d, 2, 4, 0, 0, snap, link) + b"".join(records))
    return path


Edit = Callable[[list[Frame]], Iterable[Frame]]


def edited(source: Path, target: Path, everywhere: Edit = list, **by_point: Edit) -> Path:
    """Copies a folder's captures, each through `everywhere` and then its own point's edit."""
    for path in sorted(source.glob("*.pcap")):
        write(target / path.name, by_point.get(path.stem, list)(list(everywhere(read(path)))))
    return target


def cooked2(frame: Frame, interface: int, outgoing: bool = False) -> Frame:
    """As `tcpdump -i any` records it."""
    header = frame.data[12:14] + struct.pack(">HIHBB", 0, interface, 1, 4 if outgoing else 0, 6)
    return replace(frame, data=header + frame.data[6:12] + bytes(2) + frame.data[14:])
