"""A merged file must tell the same story as its parts."""
import json
import subprocess

import pytest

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
@pytest.mark.parametrize("folder", sorted(SHARED.glob("captures/*/*/")), ids=lambda folder: folder.name)
def test_each_shared_capture_keeps_its_ledger(folder, tmp_path):
    check_merge(sorted(folder.glob("*.pcap*")), tmp_path / "all.pcapng")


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


def test_stock_wireshark_shows_points_one_clock_and_comments(captures, tmp_path):
    require("tshark")
    mcscope("merge", *captures, "-w", tmp_path / "all.pcapng")
    fields = [word for name in ("interface_name", "time_relative", "comment") for word in ("-e", f"frame.{name}")]
    text = subprocess.check_output(["tshark", "-r", tmp_path / "all.pcapng", "-T", "fields", *fields], text=True)
    rows = [line.split("\t") for line in text.splitlines()]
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


def test_nothing_is_overwritten(captures):
    before = captures[0].read_bytes()
    assert "--force" in mcscope("merge", *captures[1:], "-w", captures[0], status=2).stderr
    assert "both an input" in mcscope("merge", *captures, "-w", captures[0], "--force", status=2).stderr
    assert captures[0].read_bytes() == before
