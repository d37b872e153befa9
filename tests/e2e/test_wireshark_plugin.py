"""The plugin in the real tshark."""
import json
import os
import shutil
import struct
import subprocess
import time

import pytest

from tests.support import packets, pcap, pcapng
from tests.support.harness import ROOT, SAMPLES, SHARED, analyze, codes, mcscope, needs_shared
from tests.support.scripted_subnet import INVALID, Subnet, ipoib_group
from tests.support.tshark import NOBODY, PLUGINS, unprivileged_tshark

pytestmark = pytest.mark.skipif(not PLUGINS.is_dir() or not shutil.which("tshark"), reason="the plugin is not built")
FOLDERS = sorted(path.parent for path in SAMPLES.glob("*/expect.json") if any(path.parent.glob("*.pcap*")))
GROUP = ipoib_group(0x101)
both_passes = pytest.mark.parametrize("passes", [[], ["-2"]], ids=["one pass", "two"])
# As for a live capture, a pipe or a large file.
ALONG = ["-o", "mcscope.read_ahead:0"]
both_readings = pytest.mark.parametrize("reading", [[], ALONG], ids=["ahead", "along"])


@pytest.fixture(scope="module")
def tshark():
    with unprivileged_tshark() as running:
        yield running


def check_agreement(tshark, capture):
    """Holds the frames that Wireshark hands over against the file. Returns the codes."""
    rows = tshark.fields(capture, ["mcscope.finding", "_ws.malformed", "mcscope.failure"], "-2", *ALONG)
    shown = {code for row in rows for code in row[0].split(",") if code}
    assert shown == codes(analyze(capture)) - {"capture-missing"}  # it may still be running
    assert not any(row[2] for row in rows)
    if any(row[1] for row in rows):
        assert [[row[1]] for row in rows] == tshark.fields(capture, ["_ws.malformed"], "-2", plugin=False)
    return shown


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_no_pass_contradicts_analyze_on_any_sample(tshark, folder, tmp_path):
    merged = tmp_path / "all.pcapng"
    mcscope("merge", *folder.glob("*.pcap*"), "-w", merged)
    names = [f"mcscope.{name}" for name in (
        "finding", "failure", "evidence", "duplicate_of", "join_in", "priority", "message", "missing_at", "cause",
        "received_at", "gap", "sa.cause", "sa.reason", "sa.request_in")]
    two = tshark.fields(merged, names, "-2", *ALONG)
    ahead = tshark.fields(merged, names)
    raised = codes(analyze(merged))
    assert {code for row in ahead for code in row[0].split(",") if code} == raised
    assert not any(row[1] for row in two)
    # Frames that Wireshark hands over do not tell a recording that broke off from one that is still running.
    assert two == [[""] * 3 + row[3:] if "capture-missing" in row[0] + row[2] else row for row in ahead]
    for less, all_ in zip(tshark.fields(merged, names, *ALONG), two, strict=True):
        assert all(value in ("", final) for value, final in zip(less, all_)), (less, all_)


def test_one_pass_reads_ahead_only_in_a_finished_file(tshark, tmp_path):
    capture = tshark.share(packets.write_pcap(tmp_path / "h.pcap", [packets.roce(psn) for psn in (1, 2, 2, 5)]))
    os.chown(capture, NOBODY if os.geteuid() == 0 else -1, -1)

    def shown(source, **more):
        command = tshark.command("-r", source, "-Tfields", "-emcscope.duplicate_of", "-emcscope.gap")
        return subprocess.check_output(command, **more).split()

    assert shown(capture) == [b"2", b"2"]
    assert shown("-", input=capture.read_bytes()) == [b"2"]
    with capture.open("ab"):
        os.utime(capture, (time.time() + 3600,) * 2)
        assert shown(capture) == [b"2"]


@needs_shared
@pytest.mark.parametrize("capture", sorted(str(path.relative_to(SHARED)) for folder in ("captures", "public")
                                           for path in SHARED.glob(f"{folder}/**/*.pcap*")))
def test_findings_agree_on_each_shared_capture(tshark, capture):
    check_agreement(tshark, SHARED / capture)


@both_passes
def test_each_extra_copy_links_to_its_original(tshark, tmp_path, passes):
    frames = [packets.roce(psn) for psn in (1, 2, 2, 3, 2, 7)]
    rows = tshark.fields(packets.write_pcap(tmp_path / "h.pcap", frames),
                         ["mcscope.duplicate_of", "mcscope.gap", "mcscope.gap_after", "mcscope.finding"], *passes)
    assert [row[0] for row in rows] == ["", "", "2", "", "2", ""]
    assert ["fabric-duplicate" in row[3] for row in rows] == [False, False, True, False, True, False]
    assert rows[-1][1:3] == ["3", "4"]


@both_readings
def test_a_read_filter_renumbers_links_and_hides_no_evidence(tshark, tmp_path, reading):
    capture = packets.write_pcap(tmp_path / "h.pcap", [packets.roce(psn) for psn in (1, 2, 3, 3)])
    rows = tshark.fields(capture, ["mcscope.duplicate_of", "mcscope.finding"], *reading,
                         "-2", "-R", "infiniband.bth.psn != 2")
    assert rows == [["", ""], ["", ""], ["2", "fabric-duplicate"]]


def sent(psns=range(20), without=(), delay=0):
    """A packet a millisecond."""
    return [(1000 * psn + delay, packets.roce(psn)) for psn in psns if psn not in without]


def test_nameless_interfaces_stay_apart_whichever_speaks_first(tshark, tmp_path):
    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section({}, {}),
                           pcapng.frames(1, sent()), pcapng.frames(0, sent(without=[9])))
    assert check_agreement(tshark, capture) == {"fabric-loss"}
    assert tshark.fields(capture, ["mcscope.missing_at"], "-2", "-Y", "mcscope.missing_at") == [["capture:0"]]


def test_each_section_has_its_own_interfaces(tshark, tmp_path):
    capture = pcapng.write(tmp_path / "h.pcapng",
                           pcapng.section({"name": "a"}, {"name": "silent"}), pcapng.frames(0, sent()),
                           pcapng.section({"name": "b"}), pcapng.frames(0, sent(without=[9])))
    assert check_agreement(tshark, capture) == {"fabric-loss"}
    assert tshark.fields(capture, ["mcscope.missing_at"], "-2", "-Y", "mcscope.missing_at") == [["capture:b"]]
    assert tshark.fields(capture, ["frame.number"], *ALONG, "-Y", "mcscope.finding") == []


@pytest.mark.parametrize("first, second, expected", [(1, 0, {"capture-loss", "fabric-loss"}), (0, 1, {"capture-loss"})])
def test_each_section_has_its_own_statistics(tshark, tmp_path, first, second, expected):
    capture = pcapng.write(tmp_path / "h.pcapng",
                           pcapng.section({"name": "a"}), pcapng.frames(0, sent()), pcapng.statistics(0, first),
                           pcapng.section({"name": "b"}), pcapng.frames(0, sent(without=[9])),
                           pcapng.statistics(0, second))
    assert check_agreement(tshark, capture) == expected


def test_sections_that_wireshark_mixes_up_stop_the_analysis_of_its_frames(tshark, tmp_path):
    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section({"name": "a"}), pcapng.frames(0, sent()),
                           pcapng.section({"name": "silent"}), pcapng.section({"name": "b"}), pcapng.frames(0, sent()))
    rows = tshark.fields(capture, ["mcscope.finding", "mcscope.failure"], "-2", *ALONG)
    if (PLUGINS / "4.0").is_dir():
        assert all(finding == "" and "mcscope merge" in failure for finding, failure in rows) and len(rows) == 40
    else:  # 4.4 keeps the sections apart
        assert rows == [["", ""]] * 40
    assert tshark.fields(capture, ["mcscope.failure"], "-2") == [[""]] * 40


def test_drops_count_in_another_tools_capture_beside_ours(tshark, tmp_path):
    holed = sent(without=[9])
    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section({"name": "a"}, {"name": "b"}, pcapng.OURS),
                           pcapng.frames(0, sent()), pcapng.frames(1, holed[:9]),
                           pcapng.frames(2, [(9000, pcapng.capture_start())]),
                           pcapng.frames(1, holed[9:10], {4: struct.pack("<Q", 1)}), pcapng.frames(1, holed[10:]))
    assert check_agreement(tshark, capture) == {"capture-loss"}


def test_drops_count_after_the_clock_was_set_back(tshark, tmp_path):
    holed = sent(range(10)) + sent(range(10, 40), without=[15], delay=-60 * 10**6)
    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section({"name": "a"}, {"name": "b"}),
                           pcapng.frames(0, sent(range(40))), pcapng.frames(1, holed), pcapng.statistics(1, dropped=1))
    assert check_agreement(tshark, capture) == {"capture-loss"}


def test_drops_in_erf_headers_count(tshark, tmp_path):
    whole = [(1000 * psn, pcapng.erf(pcapng.infiniband(psn))) for psn in range(20)]
    holed = [*whole[:9], (10000, pcapng.erf(pcapng.infiniband(10), lost=1)), *whole[11:]]
    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section(*({"name": name, "link": 197} for name in "ab")),
                           pcapng.frames(0, whole), pcapng.frames(1, holed))
    assert check_agreement(tshark, capture) == {"capture-loss"}


def test_the_erf_ports_of_a_pcap_are_points(tshark, tmp_path):
    frames = [pcap.Frame(10**9 + 10**6 * psn, pcapng.erf(pcapng.infiniband(psn), port=port))
              for psn in range(20) for port in (0, 1) if (psn, port) != (9, 1)]
    assert check_agreement(tshark, pcap.write(tmp_path / "h.pcap", frames, link=197)) == {"fabric-loss"}


def headers_only(psn, digest, icrc=1):
    frame = packets.roce(psn)
    return pcapng.packet(0, 10 * psn, frame[:62], {0x8d43: struct.pack(">IHBB", digest, digest, 64, icrc)}, len(frame))


def test_a_headers_only_capture_keeps_its_digests(tshark, tmp_path):
    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section({}), *(headers_only(psn, psn) for psn in range(9)),
                           *(headers_only(psn, 100 + psn) for psn in range(9)))
    assert "fabric-duplicate" not in check_agreement(tshark, capture)
    assert tshark.fields(capture, ["frame.number"], "-Y", "mcscope.duplicate_of") == []
    copy = subprocess.check_output(tshark.command("-r", tshark.share(capture), "-w", "-"))
    assert copy == subprocess.check_output(tshark.command("-r", tshark.share(capture), "-w", "-", plugin=False))


def test_a_headers_only_capture_keeps_its_icrc_verdicts(tshark, tmp_path):
    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section({}),
                           *(headers_only(psn, psn, 2 if psn in (4, 6) else 1) for psn in range(9)))
    assert tshark.fields(capture, ["frame.number"], "-2", "-Y", 'mcscope.finding == "corrupt-packet"') == [["5"], ["7"]]


@both_readings
def test_a_corrupt_packet_names_its_own_point(tshark, tmp_path, reading):
    def damaged(psn):
        return [(stamp, frame[:-1] + b"?" if stamp == 1000 * psn else frame) for stamp, frame in sent()]

    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section({"name": "a"}, {"name": "b"}),
                           pcapng.frames(0, damaged(4)), pcapng.frames(1, damaged(6)))
    [[message]] = tshark.fields(capture, ["_ws.expert.message"], *reading, "-2", "-Y", "frame.number == 27")
    assert "reached capture:b damaged" in message and "capture:a" not in message


def test_a_mirror_qps_made_up_psns_show_no_gaps(tshark, tmp_path):
    frames = [(0, pcapng.capture_start(vantage=1)), *((stamp, packets.roce(5 * stamp)) for stamp in range(1, 4))]
    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section(pcapng.OURS), pcapng.frames(0, frames))
    assert tshark.fields(capture, ["mcscope.gap"]) == [[""]] * 4


def test_an_unknown_program_is_not_asked_for_its_file(tshark, tmp_path):
    """Its packet provider may be anything. The price is that statistics go unseen."""
    capture = pcapng.write(tmp_path / "h.pcapng", pcapng.section({}), pcapng.frames(0, sent()[:10]),
                           pcapng.section({}), pcapng.frames(0, sent()[10:]), pcapng.statistics(0, dropped=1))
    assert check_agreement(tshark, capture) == {"capture-loss"}
    source = 'const char* g_get_prgname(void) { return "other"; }'
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tshark.home / "other.so"], input=source.encode(),
                   check=True)
    command = tshark.command(f"LD_PRELOAD={tshark.home}/other.so", "tshark", "-2", "-r", tshark.share(capture),
                             "-Tfields", "-emcscope.message", "-emcscope.finding", program="env")
    assert subprocess.check_output(command, text=True).splitlines() == [f"{number}\t" for number in range(1, 21)]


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
             "mcscope.sa.time"]
    capture, refusals = subnet.save(tmp_path)[0], [*passes, "-Y", "mcscope.expert.error"]
    [row] = tshark.fields(capture, names, *refusals)
    assert row == [str(request + 1), "join-rejected", str(request), "invalid request", "qkey", "0.000010000"]
    assert "refused: it asked for Q_Key 0x00000007" in tshark.text(capture, *refusals)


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
    capture = subnet.save(tmp_path)[0]
    rows = tshark.fields(capture, ["frame.coloring_rule.name", "mcscope.finding"], "-C", "mcscope", "--color")
    assert ["mcscope error", "join-rejected"] in rows
    assert "\tjoin-rejected\t" in tshark.text(capture, "-C", "mcscope", "-T", "tabs")


def test_every_field_is_in_the_manual(tshark):
    names = {line.split("\t")[2] for line in tshark.run("-G", "fields").stdout.splitlines() if "\tmcscope." in line}
    manual = (ROOT / "docs" / "wireshark.md").read_text()
    assert "mcscope.finding" in names
    assert [name for name in names if f"`{name}`" not in manual and not name.startswith("mcscope.event.")] == []
