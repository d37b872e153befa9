"""Cuts recordings down to small first inputs, in the layout of targets.cpp.

usage: python3 -m tests.fuzz.seeds OUTPUT FOLDER...
"""
import bz2
import gzip
import hashlib
import io
import lzma
import random
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Iterator

from tests.support import feeds
from tests.support.packets import ip, udp

SEPARATOR = b"\xf5<>\xf5"
LINKS = [1, 247, 197, 242, 113, 0, 228, 229, 101, 276]
ETHERNET, INFINIBAND, ERF = LINKS[:3]
TAPPED, WRAPPED, PASS, MUCH_LATER = 0x10, 0x20, 0x40, 0x80
LAST_TIME = 4_400_000_000 * 10**9 - 1
EXTREMES = [0, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1]


@dataclass
class Frame:
    time: int
    link: int
    flags: int
    data: bytes
    stored: bytes  # the file's bytes from the previous frame's end to its own

    def mad(self) -> bytes:
        """With its two LIDs before it; empty for other frames."""
        packet = {INFINIBAND: self.data, ERF: self.data[16:]}.get(self.link, b"")
        if len(packet) < 60 or packet[1] & 3 != 2:
            return b""
        return packet[2:4] + packet[6:8] + packet[28:-6].rstrip(b"\0")

    def record(self) -> bytes:
        """Numbers are widened to eight bytes, so that changing one byte can make them huge."""
        if self.data[12:18] != b"\x88\xb5mcsc":
            return b""
        content, rest = self.data[20:22], self.data[24:]
        while rest:
            size = int.from_bytes(rest[1:3], "big")
            value = rest[3:3 + size][:200]
            if size and not (size > 1 and value.isascii() and value.decode().isprintable()):
                value = value.rjust(8, b"\0")
            content += struct.pack(">BH", rest[0], len(value)) + value
            rest = rest[3 + size:]
        return content

    def kind(self) -> bytes:
        if mad := self.mad():
            return mad[5:10] + mad[20:22]
        if self.record():
            return self.data[20:22]
        return struct.pack("I", len(self.data)) + self.data[:6]

    def piece(self, point: int, content: bytes = b"") -> bytes:
        flags = point | self.flags | (WRAPPED if content else 0)
        return struct.pack(">BBBQ", flags, LINKS.index(self.link), 0, self.time) + (content or self.data)


def pcap_frames(data: bytes) -> Iterator[Frame]:
    tick = 1 if data[0] == 0x4d else 1000
    link, start, at = struct.unpack_from("<H", data, 20)[0], 0, 24
    while at + 16 <= len(data):
        seconds, ticks, held = struct.unpack_from("<III", data, at)
        end = at + 16 + held
        yield Frame(seconds * 10**9 + ticks * tick, link, 0, data[at + 16:end], data[start:end])
        start = at = end


def pcapng_frames(data: bytes) -> Iterator[Frame]:
    interfaces, start, at = [], 0, 0
    while at + 12 <= len(data):
        kind, size = struct.unpack_from("<II", data, at)
        block = data[at:at + size]
        at += size
        if kind == 1:
            interfaces.append((struct.unpack_from("<H", block, 8)[0], TAPPED if b"(tapped)" in block else 0))
        elif kind == 6:
            interface, high, low, held = struct.unpack_from("<4I", block, 8)
            link, flags = interfaces[interface]
            options = block[28 + (held + 3) // 4 * 4:]
            direction = options[4] & 3 if options.startswith(b"\2\0\4\0") else 0
            yield Frame(high << 32 | low, link, flags | direction << 2, block[28:28 + held], data[start:at])
            start = at


def few_of_each_kind(path: Path) -> list[Frame]:
    data = subprocess.run(["zstd", "-dcf", path], check=True, capture_output=True).stdout
    frames = list(pcapng_frames(data) if data.startswith(b"\n\r\r\n") else pcap_frames(data))
    seen: Counter[bytes] = Counter()
    kept: list[Frame] = []
    for frame in frames:
        seen[frame.kind()] += 1
        if (seen[frame.kind()] <= 4 and len(kept) < 60) or frame is frames[-1]:
            kept.append(frame)
    return kept


def at_the_extremes(frame: Frame, chance: random.Random) -> Frame:
    """Changing single bytes rarely comes near the ends of a range."""
    data = frame.data
    if content := frame.record():
        data, rest = data[:24], content[2:]
        while rest:
            end = 3 + int.from_bytes(rest[1:3], "big")
            extreme = end == 11 and chance.random() < 0.1
            data += rest[:3] + chance.choice(EXTREMES).to_bytes(8, "big") if extreme else rest[:end]
            rest = rest[end:]
    return replace(frame, data=data, time=chance.choice([frame.time] * 4 + [0, LAST_TIME]))


def frame_seeds(frames: list[tuple[int, Frame]]) -> Iterator[tuple[str, bytes]]:
    yield "packets", b"\0" + SEPARATOR.join([frame.piece(point) for point, frame in frames if not frame.record()][:30])
    if any(frame.mad() for _, frame in frames):
        yield "mads", b"\0" + SEPARATOR.join(frame.piece(point, frame.mad()) for point, frame in frames)
    if any(frame.record() for _, frame in frames):
        yield "events", b"\0" + SEPARATOR.join(frame.piece(point, frame.record()) for point, frame in frames
                                               if not frame.mad())


def capture_seeds(frames: list[tuple[int, Frame]]) -> Iterator[tuple[str, bytes]]:
    for target in ("digesting", "anonymizing"):
        yield target, b"\0" + SEPARATOR.join(frame.piece(point) for point, frame in frames)
    passes = {len(frames) // 3: PASS, len(frames) * 2 // 3: PASS | MUCH_LATER}
    in_order = sorted(frames, key=lambda one: one[1].time)
    yield "watch", b"\0" + SEPARATOR.join(frame.piece(point | passes.get(index, 0))
                                          for index, (point, frame) in enumerate(in_order))


def digest_seed(frames: list[Frame]) -> bytes:
    """The whole updates among a stored digest's records."""
    pieces = []
    for frame in frames:
        fields, rest = {}, frame.data[24:] if frame.data[12:22] == b"\x88\xb5mcsc\1\0\0\x96" else b""
        while rest:
            end = 3 + int.from_bytes(rest[1:3], "big")
            fields[rest[0]], rest = rest[3:end], rest[end:]
        if fields:
            pieces.append(fields[2][-1:] + struct.pack(">Q", frame.time) + fields[6])
    return SEPARATOR.join(pieces)


def archive_seeds(files: list[bytes]) -> Iterator[bytes]:
    members = {f"h{number}.pcap": data for number, data in enumerate(files[:2])}
    for form in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=form) as archive:
            for name, data in members.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
        tar = packed.getvalue().rstrip(b"\0") + bytes(1536)
        yield from (tar, gzip.compress(tar, mtime=0), lzma.compress(tar, preset=0), bz2.compress(tar, 1))
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as zipped:
            for name, data in {**members, "inner.tar.gz": gzip.compress(tar, mtime=0)}.items():
                zipped.writestr(zipfile.ZipInfo(name), data, method)
        yield packed.getvalue()


def feed_payloads(number: int) -> list[bytes]:
    """One packet of each protocol."""
    now = feeds.START + number * 10**6
    pgm = struct.pack(">HHBBH6sHIIH", 1, 2, 4, 0, 0, b"source", 2, number, 1, number)
    checksum = struct.pack(">H", 0xffff - sum(struct.unpack(">13H", pgm)) % 0xffff)
    items = (1 << 63 | item << 48 | value for item, value in ((1, number // 2), (2, 8), (3, number % 2 * 4), (4, 4)))
    return [feeds.mold(2 * number, 2), feeds.iex(number, 1), feeds.rtp(number),
            feeds.transport_stream(2 * number, 2),
            struct.pack("<HBBIIIHH", 20, 11, 1, number, *divmod(now, 10**9), 4, 100),
            struct.pack("<IQ5H", number, now, 10, 0, 46, 1, 9),
            struct.pack(">HIHQcHB", 7, number, 1, now // 10**6, b"E", 1, 0),
            struct.pack("<HBBIBB", 10, 1, 1, number, 2, 0x20),
            struct.pack(">4BHH4Q4x", 0x53, 4, 2, 6, 0, 4, *items),
            pgm[:6] + checksum + pgm[8:],
            struct.pack(">III", number, *divmod(now // 1000, 10**6)),
            struct.pack("<4xQ", number)]


def feed_seeds() -> Iterator[tuple[str, bytes]]:
    """With a gap, as two lines at one point and as one line at two."""
    for payloads in zip(*(feed_payloads(number) for number in range(1, 14))):
        for point, group in ((0, 2), (1, 1)):
            frames = [(0, 1, number) for number in range(13)] + [(point, group, number) for number in range(13)]
            frames.remove((0, 1, 9))
            content = [(at, Frame(feeds.START + number * 10**6 + at, 1, 0, udp(f"239.1.1.{to}", 5001,
                                  payloads[number]), b""), bytes([to]) + payloads[number]) for at, to, number in frames]
            yield "feeds", b"\0" + SEPARATOR.join(frame.piece(at, wrapped) for at, frame, wrapped in content)
            yield from capture_seeds([(at, frame) for at, frame, _ in content])


def made_seeds() -> Iterator[tuple[str, bytes]]:
    """What no sample has: taps' stamps, tunnels, rare blocks, and a feed that is long enough to be stored as ranges."""
    def datagram(number: int) -> bytes:
        return udp("239.1.1.1", 5001, feeds.mold(number + 1, 1))

    def forms(number: int) -> list[bytes]:
        data, stamp = datagram(number), struct.pack(">II", *divmod(feeds.START + number * 10**6, 10**9))
        return [data[:12] + b"\xd2\x8b\0\1\0\x10" + stamp + data[12:],
                data + struct.pack("<I", zlib.crc32(data)) + stamp + bytes([1, 0, 1, number % 2]),
                ip("10.0.0.9", 47, struct.pack(">HHIII", 0x1000, 0x88be, number, 1 << 28, 0) + data),
                udp("10.0.0.9", 4789, struct.pack(">II", 8 << 24, 1 << 8) + data)]

    def frame(number: int, data: bytes) -> Frame:
        return Frame(feeds.START + number * 10**6, ETHERNET, 0, data, b"")

    for alike in zip(*map(forms, range(8))):
        frames = [(0, frame(number, data)) for number, data in enumerate(alike)]
        yield from chain(frame_seeds(frames), capture_seeds(frames))
    yield from capture_seeds([(point, frame(number, datagram(number))) for number in range(160) for point in (0, 1)
                              if (point, number) != (1, 90)])
    data = datagram(0).ljust(128, b"\0")
    for order in "<>":
        blocks = [(0x0a0d0d0a, struct.pack(order + "IHHq", 0x1a2b3c4d, 1, 0, -1)),
                  (1, struct.pack(order + "HHI", ETHERNET, 0, 0)),
                  (2, struct.pack(order + "HH4I", 0, 0, 1, 0, len(data), len(data)) + data),
                  (3, struct.pack(order + "I", len(data)) + data)]
        yield "files", b"".join(struct.pack(f"{order}II{len(body)}sI", kind, len(body) + 12, body, len(body) + 12)
                                for kind, body in blocks)


def seeds_of(folder: Path) -> Iterator[tuple[str, bytes]]:
    captures = [few_of_each_kind(path) for path in sorted(folder.glob("*.pcap*"))[:3]]
    # In the order of time, so that a seed which is cut short still has all points.
    frames = sorted(((point, frame) for point, capture in enumerate(captures) for frame in capture),
                    key=lambda one: one[1].time)
    if digests := [seed for capture in captures if (seed := digest_seed(capture))]:
        yield from (("digests", seed) for seed in digests)
        return
    # Of the inputs that reach a piece of code the fuzzer keeps the shortest, and short ones run fastest.
    for part in [frames, *(frames[at:at + 8] for at in range(0, len(frames), 8))]:
        yield from frame_seeds(part)
        yield from capture_seeds(part)
    chance = random.Random(folder.name)
    for _ in range(3):
        yield from frame_seeds([(point, at_the_extremes(frame, chance)) for point, frame in frames])
    files = [b"".join(frame.stored for frame in capture[:8] + capture[8:][-1:]) for capture in captures]
    yield "files", SEPARATOR.join(files)
    if folder.name.startswith("healthy") and files:
        yield "files", gzip.compress(files[0], mtime=0)
        yield "files", subprocess.run(["zstd", "-c"], input=files[0], check=True, capture_output=True).stdout
    if folder.name in ("healthy", "healthy-socket"):
        yield from (("archives", seed) for seed in archive_seeds(files))
    texts = [path.read_bytes()[:3000] for path in sorted(folder.iterdir())
             if path.suffix in {".txt", ".conf", ".log", ".dump"} and path.name != "CMakeLists.txt"]
    for text in texts:
        yield "text", text
        if files and len(texts) < 4:
            yield "text", text + SEPARATOR + files[0]
    if texts:
        yield "text", SEPARATOR.join(texts)


def main() -> None:
    output, *roots = map(Path, sys.argv[1:])
    folders = [path for root in roots for path in (root, *root.rglob("*")) if path.is_dir()]
    for target, seed in chain(feed_seeds(), made_seeds(), *map(seeds_of, folders)):
        (output / target).mkdir(parents=True, exist_ok=True)
        (output / target / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main()
