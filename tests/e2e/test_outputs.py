"""No output harms evidence, holds a key, or shows payloads to other users."""
import os
import shutil
import struct

import pytest

from tests.support import pcap, pcapng
from tests.support.harness import SAMPLES, cannot_start, mcscope

LOSS = SAMPLES / "fabric-loss"
KEY = b"s3cr3t!!"


@pytest.mark.parametrize("option, other", [("--csv", "--html"), ("--html", "--csv")])
def test_a_report_replaces_only_its_own_kind(option, other, tmp_path):
    shutil.copytree(LOSS, tmp_path, dirs_exist_ok=True)
    (tmp_path / "opensm-sa.dump").write_text("MC Group 0xC000 : mgid=0xff12401bffff0000:0x00000000ffffffff\n")
    mcscope("analyze", LOSS, other, tmp_path / "other")
    for name in ("opensm-sa.dump", "h1.pcap", "README.md", "other"):
        before = (tmp_path / name).read_bytes()
        assert "--force" in mcscope("analyze", tmp_path, option, tmp_path / name, status=2).stderr
        assert (tmp_path / name).read_bytes() == before
    for arguments in ([tmp_path / "new"], [tmp_path / "new"], [tmp_path / "other", "--force"]):
        mcscope("analyze", LOSS, option, *arguments)
        assert arguments[0].read_text() == mcscope("analyze", LOSS, option, "-").stdout


def test_collect_refuses_its_page_before_it_captures(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    done = mcscope("collect", "--hosts", "n1", "-o", tmp_path / "out", "--html", tmp_path / "notes.txt", status=2,
                   env={"PATH": str(tmp_path)})
    assert "--force" in done.stderr and not (tmp_path / "out").exists()


def management(kind, attribute, *key_offsets):
    """From its LRH on."""
    mad = bytearray(struct.pack(">4B4xQH", 1, kind, 1, 0x81, 7, attribute).ljust(256, b"\0"))
    for at in key_offsets:
        mad[at:at + 8] = KEY
    qpn = int(kind == 3)
    return struct.pack(">BBHHH", 0 if qpn else 0xf0, 2, 1, 72, 2) + struct.pack(
        ">BBHIIII", 0x64, 0, 0xffff, qpn, 0, 0x80010000, qpn) + mad + bytes(6)


@pytest.mark.parametrize("link, length", [(197, 999), (197, 130), (247, 999)], ids=["ibdump", "cut", "raw"])
def test_merge_and_reports_hold_no_key(link, length, tmp_path):
    mads = [management(0x01, 0x15, 24, 64), management(0x81, 0x20, 24, 72), management(3, 0x38, 36)]
    frames = [pcapng.erf(mad) if link == 197 else mad for mad in mads]
    blocks = [pcapng.packet(0, time, frame[:length], length=len(frame)) for time, frame in enumerate(frames)]
    dump = pcapng.write(tmp_path / "sm.pcapng", pcapng.section({"link": link}), *blocks)
    assert dump.read_bytes().count(KEY) == 5
    mcscope("merge", dump, "-w", tmp_path / "merged")
    merged = (tmp_path / "merged").read_bytes()
    assert KEY not in merged and all(mad[:52] in merged for mad in mads)
    for form in (["--json", "--timeline"], ["--html", "-"], ["--all"]):
        text = mcscope("analyze", dump, *form).stdout
        assert KEY.hex() not in text.lower() and KEY.decode() not in text


def test_a_capture_is_private_and_belongs_to_the_caller_of_sudo(tmp_path):
    if os.geteuid() != 0:
        cannot_start("it needs root")
    sudo = {"env": os.environ | {"SUDO_UID": "1234", "SUDO_GID": "2345"}, "umask": 0o022}
    pcap.write(tmp_path / "replaced", []).chmod(0o644)
    mcscope("merge", LOSS, "-w", tmp_path / "new", **sudo)
    mcscope("merge", LOSS, "-w", tmp_path / "replaced", "--force", **sudo)
    mcscope("analyze", LOSS, "--csv", tmp_path / "report", **sudo)
    found = {path.name: (path.stat().st_mode & 0o777, path.stat().st_uid, path.stat().st_gid)
             for path in tmp_path.iterdir()}
    assert found == {"new": (0o600, 1234, 2345), "replaced": (0o600, 1234, 2345), "report": (0o644, 1234, 2345)}
