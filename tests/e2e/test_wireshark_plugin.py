"""The plugin in the real tshark."""
import json
import shutil
import subprocess

import pytest

from tests.support import packets
from tests.support.harness import ROOT, SAMPLES, SHARED, analyze, codes, mcscope, needs_shared
from tests.support.scripted_subnet import INVALID, Subnet, ipoib_group
from tests.support.tshark import PLUGINS, unprivileged_tshark

pytestmark = pytest.mark.skipif(not PLUGINS.is_dir() or not shutil.which("tshark"), reason="the plugin is not built")
FOLDERS = sorted(path.parent for path in SAMPLES.glob("*/expect.json") if any(path.parent.glob("*.pcap*")))
GROUP = ipoib_group(0x101)
both_passes = pytest.mark.parametrize("passes", [[], ["-2"]], ids=["one pass", "two"])


@pytest.fixture(scope="module")
def tshark():
    with unprivileged_tshark() as running:
        yield running


def check_agreement(tshark, capture):
    rows = tshark.fields(capture, ["mcscope.finding", "_ws.malformed", "mcscope.failure"], "-2")
    assert {code for row in rows for code in row[0].split(",") if code} == codes(analyze(capture))
    assert not any(row[2] for row in rows)
    if any(row[1] for row in rows):
        assert [[row[1]] for row in rows] == tshark.fields(capture, ["_ws.malformed"], "-2", plugin=False)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_findings_agree_on_each_sample(tshark, folder, tmp_path):
    mcscope("merge", *folder.glob("*.pcap*"), "-w", tmp_path / "all.pcapng")
    check_agreement(tshark, tmp_path / "all.pcapng")


@needs_shared
@pytest.mark.parametrize("capture", sorted(SHARED.glob("*/**/*.pcap*")), ids=lambda path: "/".join(path.parts[-2:]))
def test_findings_agree_on_each_shared_capture(tshark, capture):
    check_agreement(tshark, capture)


@both_passes
def test_each_extra_copy_links_to_its_original(tshark, tmp_path, passes):
    frames = [packets.roce(psn) for psn in (1, 2, 2, 3, 2, 7)]
    rows = tshark.fields(packets.write_pcap(tmp_path / "h.pcap", frames),
                         ["mcscope.duplicate_of", "mcscope.gap", "mcscope.gap_after", "mcscope.finding"], *passes)
    assert [row[0] for row in rows] == ["", "", "2", "", "2", ""]
    assert ["fabric-duplicate" in row[3] for row in rows] == [False, False, True, False, True, False]
    assert rows[-1][1:3] == ["3", "4"]


def test_a_read_filter_renumbers_links_and_hides_no_evidence(tshark, tmp_path):
    capture = packets.write_pcap(tmp_path / "h.pcap", [packets.roce(psn) for psn in (1, 2, 3, 3)])
    rows = tshark.fields(capture, ["mcscope.duplicate_of", "mcscope.finding"], "-2", "-R", "infiniband.bth.psn != 2")
    assert rows == [["", ""], ["", ""], ["2", "fabric-duplicate"]]


@pytest.fixture
def subnet():
    made = Subnet()
    made.record(*made.hosts[:2])
    made.start_sm()
    for host in made.hosts[:2]:
        made.join(host, GROUP)
    return made


@both_passes
def test_a_refusal_has_its_reason_and_its_request(tshark, subnet, tmp_path, passes):
    subnet.join(subnet.hosts[2], GROUP, status=INVALID, qkey=7)
    request = len(subnet.sm.records) - 1
    names = ["frame.number", "mcscope.finding", "mcscope.sa.request_in", "mcscope.sa.status", "mcscope.sa.cause",
             "mcscope.sa.time", "_ws.col.Info"]
    [row] = tshark.fields(subnet.save(tmp_path)[0], names, *passes, "-Y", "mcscope.expert.error")
    assert row[:6] == [str(request + 1), "join-rejected", str(request), "invalid request", "qkey", "0.000010000"]
    assert "refused: it asked for Q_Key 0x00000007" in row[6]


def test_a_whole_table_block_has_its_mlids(tshark, subnet, tmp_path):
    subnet.write_entry(subnet.leaves[0], 0xC03F, {1, 4})
    row = tshark.fields(subnet.save(tmp_path)[0], ["mcscope.mft.mlid", "mcscope.mft.port"], "-Y", "mcscope.mft")[-1]
    assert row == [",".join(hex(mlid) for mlid in range(0xC020, 0xC040)), "1,4"]


def test_a_packet_shows_its_group_join_and_fate(tshark, subnet, tmp_path):
    subnet.send(subnet.hosts[0], GROUP, 20)
    del subnet.hosts[1].capture.records[-5]
    mcscope("merge", *subnet.save(tmp_path), "-w", tmp_path / "all.pcapng")
    names = [f"mcscope.{name}" for name in ("ip", "partition", "missing_at", "cause", "message", "join_in")]
    [row] = tshark.fields(tmp_path / "all.pcapng", names, "-2", "-Y", "mcscope.finding")
    assert row[:5] == ["239.1.1.1", "0xffff", "host1", "fabric-loss", "16"] and row[5]
    tree = tshark.text(tmp_path / "all.pcapng", "-2", "-q", "-z", "mcscope,tree")
    assert [line.split()[3] for line in tree.splitlines() if "QP 72" in line] == ["39"]
    assert "fabric-loss" in tree


@needs_shared
@both_passes
def test_a_table_has_all_records_across_its_segments(tshark, passes):
    folder = SHARED / "captures" / "opensm" / "healthy"
    tables = [operation["records"] for operation in json.loads((folder / "truth.json").read_text())["operations"]
              if operation["op"] == "table"]
    rows = tshark.fields(folder / "sm.pcap", ["mcscope.sa.records"], *passes, "-Y", "mcscope.sa.records")
    assert [int(row[0]) for row in rows] == [len(table) for table in tables]


def test_event_records_are_decoded(tshark):
    capture = sorted((SAMPLES / "socket-drop").glob("*.pcapng*"))[0]
    rows = tshark.fields(capture, ["mcscope.event", "mcscope.event.capture_start.version", "_ws.col.Protocol"])
    assert rows[0] == ["capture_start", mcscope("--version").stdout.split()[-1], "mcscope"]


def test_cut_frames_do_no_harm(tshark, subnet, tmp_path):
    subnet.send(subnet.hosts[0], GROUP, 3)
    capture = subnet.save(tmp_path)[1]
    for length in range(1, 300, 13):
        subprocess.run(["editcap", "-s", str(length), capture, tmp_path / f"{length:03}.cut"], check=True)
    subprocess.run(["mergecap", "-a", "-w", tmp_path / "cuts", *sorted(tmp_path.glob("*.cut"))], check=True)
    text = tshark.text(tmp_path / "cuts", "-2", "-V")
    assert "mcscope multicast analysis" in text and "Dissector bug" not in text and "could not describe" not in text


def test_the_profile_loads(tshark, subnet, tmp_path):
    subnet.join(subnet.hosts[2], GROUP, status=INVALID)
    rows = tshark.fields(subnet.save(tmp_path)[0], ["frame.coloring_rule.name", "_ws.col.Finding"],
                         "-C", "mcscope", "--color")
    assert ["mcscope error", "join-rejected"] in rows


def test_every_field_is_in_the_manual(tshark):
    names = {line.split("\t")[2] for line in tshark.run("-G", "fields").stdout.splitlines() if "\tmcscope." in line}
    manual = (ROOT / "docs" / "wireshark.md").read_text()
    assert "mcscope.finding" in names
    assert [name for name in names if f"`{name}`" not in manual and not name.startswith("mcscope.event.")] == []
