"""Past each limit in docs/limits.md, mcscope says which it was, within a gibibyte of address space."""
import json
import resource
import struct
import subprocess

import pytest

from tests.e2e.test_inputs import LOSS, run, wrapped
from tests.support import pcap, scripted_subnet
from tests.support.harness import mcscope, require

FRAME = next(frame for frame in pcap.read(LOSS / "h1.pcap") if frame.psn == 0)
PCAP_HEADER = struct.pack("<IHH4I", 0xa1b23c4d, 2, 4, 0, 0, 262144, 1)


def capped(*arguments, status=0):
    return mcscope("analyze", "--json", *arguments, status=status,
                   preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)))


def compressed(path, pieces, *options):
    require("zstd")
    with subprocess.Popen(["zstd", "-q", *options, "-o", path], stdin=subprocess.PIPE) as zstd:
        zstd.stdin.writelines(pieces)
    assert zstd.returncode == 0
    return path


def test_streams(tmp_path):
    streams = pcap.write(tmp_path / "many.pcap", (FRAME.patched(59, qpn.to_bytes(3, "big")) for qpn in range(200_100)))
    assert "many.pcap: frame 200001: more than the limit of 200000 streams" in capped(streams, status=2).stderr


def test_points(tmp_path):
    for point in range(4097):
        pcap.write(tmp_path / f"{point}.pcap", [FRAME])
    assert "4097 points are more than the limit of 4096" in capped(tmp_path, status=2).stderr


def test_interfaces(tmp_path):
    section = struct.pack("<IIIHHqI", 0x0a0d0d0a, 28, 0x1a2b3c4d, 1, 0, -1, 28)
    (tmp_path / "wide.pcapng").write_bytes(section + struct.pack("<5I", 1, 20, 1, 0, 20) * 70_000)
    assert "limit of 65536 interfaces" in capped(tmp_path / "wide.pcapng", status=2).stderr


def test_block_size(tmp_path):
    run("editcap", LOSS / "h1.pcap", tmp_path / "huge.pcapng")
    with (tmp_path / "huge.pcapng").open("ab") as huge:
        huge.write(struct.pack("<II", 6, 0xfffffff0) + bytes(100))
    assert "limit of 16 MiB" in capped(tmp_path / "huge.pcapng").stderr


@pytest.mark.parametrize("depth", [4, 5, 1000])
def test_tunnel_depth(depth, tmp_path):
    nested = FRAME
    for _ in range(depth):
        nested = wrapped(lambda _: bytes.fromhex("00006558"), 47)(nested)
    done = capped(pcap.write(tmp_path / "nested.pcap", [nested]))
    report = json.loads(done.stdout)
    assert (report["inputs"][0]["malformed"], len(report["deliveries"])) == ((0, 1) if depth == 4 else (1, 0))
    assert ("nested.pcap: 1 frame lies in more than the limit of 4 tunnels" in done.stderr) == (depth > 4)


@pytest.mark.parametrize("segments", [1000, 340_000])
def test_rmpp_length(segments, tmp_path):
    capture = scripted_subnet.Capture()
    for number in range(1, segments + 1):
        flags = 1 | (2 if number == 1 else 4 if number == segments else 0)
        header = struct.pack(">4BIQH6xBBBxII8xH10x", 1, 3, 2, 0x92, 0, 9, 0x38, 1, 1, flags, number, 220, 7)
        capture.add_mad(10**6 + number, 1, 2, header.ljust(256, b"\0"))
    refused = "table.pcap: frame 335545: an SA table is longer than the limit of 64 MiB"
    assert (refused in capped(capture.save(tmp_path / "table.pcap")).stderr) == (segments * 200 > 64 << 20)


def test_expansion(tmp_path):
    record = struct.pack("<4I", 1, 0, 1 << 20, 1 << 20) + bytes(1 << 20)
    bomb = compressed(tmp_path / "bomb.pcap.zst", [PCAP_HEADER, *[record] * 300])
    assert "bomb.pcap.zst: expands more than 10000 times" in capped(bomb, status=2).stderr


def test_zstd_window(tmp_path):
    wide = compressed(tmp_path / "wide.pcap.zst", [(LOSS / "h1.pcap").read_bytes()], "--long=31")
    assert "too much memory" in capped(wide, status=2).stderr


@pytest.mark.parametrize("width, lines, limit", [(2, 8_400_000, "8388608 lines"), (1000, 135_000, "128 MiB")])
def test_text_size(width, lines, limit, tmp_path):
    (tmp_path / "long.txt").write_bytes(b"\n".rjust(width, b"x") * lines)
    assert f"long.txt: text of more than the limit of {limit}" in capped(tmp_path / "long.txt", status=2).stderr
