"""A merged file must tell the same story as its parts."""
import json
import subprocess

import pytest

from tests.support import packets, pcapng
from tests.support.harness import SAMPLES, SHARED, analyze, codes, mcscope, needs_shared, require
from tests.support.scripted_subnet import Subnet, ipoib_group

FOLDERS = sorted(path.parent for path in SAMPLES.rglob("expect.json") if any(path.parent.glob("*.pcap*")))


def check_merge(captures, merged, arguments=()):
    mcscope("merge", *captures, *arguments, "-w", merged)
    parts, whole = analyze(*captures, *arguments), analyze(merged, *arguments)
    assert whole["deliveries"] == parts["deliveries"]
    assert (whole["groups"], len(whole["joins"]), codes(whole)) == (parts["groups"], len(parts["joins"]), codes(parts))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_each_sample_keeps_its_ledger(folder, tmp_path):
    arguments = json.loads((folder / "expect.json").read_text())["arguments"]
    check_merge(sorted(folder.glob("*.pcap*")), tmp_path / "all.pcapng", arguments)


@needs_shared
@pytest.mark.parametrize("folder", sorted({str(path.parent.relative_to(SHARED))
                                           for path in SHARED.glob("captures/*/*/*.pcap*")}))
def test_each_shared_capture_keeps_its_ledger(folder, tmp_path):
    check_merge(sorted((SHARED / folder).glob("*.pcap*")), tmp_path / "all.pcapng")


@pytest.fixture
def captures(tmp_path):
    """host1's clock is an hour ahead, and it misses 5 packets."""
    subnet, group = Subnet(), ipoib_group(1)
    sender, receiver = subnet.hosts[:2]
    subnet.record(sender, receiver)
    receiver.capture.clock_offset = 3600 * 10**6
    subnet.start_sm()
    for host in (sender, receiver):
        subnet.join(host, group)
    subnet.send(sender, group, 30)
    del receiver.capture.records[-15:-10]
    return subnet.save(tmp_path)


def stock_fields(capture, *names):
    require("tshark")
    fields = [word for name in names for word in ("-e", name)]
    text = subprocess.check_output(["tshark", "-r", capture, "-T", "fields", *fields], text=True)
    return [line.split("\t") for line in text.splitlines()]


def test_stock_wireshark_shows_points_one_clock_and_comments(captures, tmp_path):
    mcscope("merge", *captures, "-w", tmp_path / "all.pcapng")
    rows = stock_fields(tmp_path / "all.pcapng", "frame.interface_name", "frame.time_relative", "frame.comment")
    assert {row[0] for row in rows} == {"sm", "host0", "host1"}
    assert max(abs(float(row[1])) for row in rows) < 10
    assert [(row[0], row[2].split(":")[0]) for row in rows if row[2]] == [("host0", "error[fabric-loss]")] * 5


def test_a_time_that_no_part_covers_stays_unknown(captures, tmp_path):
    require("editcap")
    for part, frames in (("00000_20230101000000", "1-8"), ("00001_20230101000100", "24-100")):
        subprocess.run(["editcap", "-r", captures[2], tmp_path / f"host1_{part}.pcapng", frames], check=True)
    parts = [captures[1], *sorted(tmp_path.glob("host1_*"))]
    mcscope("merge", *parts, "-w", tmp_path / "all.pcapng")
    assert analyze(tmp_path / "all.pcapng")["deliveries"] == analyze(*parts)["deliveries"]


@pytest.mark.parametrize("sample", ["capture-loss", "socket-drop"])
def test_merging_again_changes_nothing(sample, tmp_path):
    once, twice = tmp_path / "once.pcapng", tmp_path / "twice.pcapng"
    mcscope("merge", *(SAMPLES / sample).glob("*.pcap*"), "-w", once)
    mcscope("merge", once, "-w", twice)
    names = ["frame.interface_name", "frame.len", "frame.comment"]
    assert sorted(stock_fields(twice, *names)) == sorted(stock_fields(once, *names))


def test_a_damaged_copy_has_a_comment_too(tmp_path):
    mcscope("merge", SAMPLES / "corrupt-packet", "-w", tmp_path / "all.pcapng")
    rows = stock_fields(tmp_path / "all.pcapng", "frame.interface_name", "frame.comment")
    assert sorted(point for point, comment in rows if "corrupt-packet" in comment) == ["h1", "h2", "h3"]


def test_damage_in_our_own_file_does_not_become_loss(tmp_path):
    sent = [(1000 * psn, packets.roce(psn)) for psn in range(1, 20)]
    whole = pcapng.write(tmp_path / "a.pcapng", pcapng.section({}), pcapng.frames(0, sent))
    damaged = pcapng.write(tmp_path / "b.pcapng", pcapng.section(pcapng.OURS),
                           pcapng.frames(0, [(0, pcapng.capture_start()), *sent[:9]]), b"\xff" * 64,
                           pcapng.frames(0, [*sent[11:], (20000, pcapng.capture_end())]))
    check_merge([whole, damaged], tmp_path / "all.pcapng")
    assert codes(analyze(tmp_path / "all.pcapng")) == {"capture-loss"}


def test_damage_in_a_later_section_hides_no_loss_in_an_earlier_one(tmp_path):
    sent = [(1000 * psn, packets.roce(psn)) for psn in range(1, 20)]
    whole = pcapng.write(tmp_path / "a.pcapng", pcapng.section({}), pcapng.frames(0, sent))
    sections = [[pcapng.section({"name": "events", "description": f"mcscope: {name}"}),
                 pcapng.frames(0, [(0, pcapng.capture_start(point=name)), *sent[:9]]), damage,
                 pcapng.frames(0, [*sent[11:], (20000, pcapng.capture_end())])]
                for name, damage in (("b", b""), ("c", b"\xff" * 64))]
    joined = pcapng.write(tmp_path / "joined.pcapng", *sections[0], *sections[1])
    check_merge([whole, joined], tmp_path / "all.pcapng")
    assert codes(analyze(tmp_path / "all.pcapng")) == {"capture-loss", "fabric-loss"}


def test_drops_in_erf_headers_count_once(tmp_path):
    frames = [(psn, pcapng.erf(pcapng.infiniband(psn), lost=2 * (psn == 7))) for psn in (3, 4, 7, 8)]
    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section({"link": 197}), pcapng.frames(0, frames))
    mcscope("merge", capture, "-w", tmp_path / "all.pcapng")
    assert analyze(tmp_path / "all.pcapng")["inputs"][0]["capture_drops"] == 2


def test_stock_wireshark_decodes_merged_native_infiniband(tmp_path):
    frames = [(psn, pcapng.infiniband(psn)) for psn in range(3)]
    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section({"link": 247}), pcapng.frames(0, frames))
    check_merge([capture], tmp_path / "all.pcapng")
    assert analyze(tmp_path / "all.pcapng")["deliveries"][0]["received"] == 3
    assert stock_fields(tmp_path / "all.pcapng", "infiniband.bth.psn") == [["0"], ["1"], ["2"]]


def test_nothing_is_overwritten(captures):
    before = captures[0].read_bytes()
    assert "--force" in mcscope("merge", *captures[1:], "-w", captures[0], status=2).stderr
    assert "both an input" in mcscope("merge", *captures, "-w", captures[0], "--force", status=2).stderr
    assert captures[0].read_bytes() == before
