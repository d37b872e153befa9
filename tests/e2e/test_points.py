"""Which files are one point follows from their frames, however they were named, cut, copied or merged."""
import gzip
import ipaddress
import shutil
import struct
import subprocess

import pytest

from tests.support import packets, pcap, pcapng
from tests.support.harness import SAMPLES, alarms, analyze, codes, mcscope, require

LOSS = SAMPLES / "fabric-loss"
SECOND = 10**9


def feed(delay=0, lost=(), count=120, start=1_790_000_000 * SECOND, filling=b"."):
    """A message each millisecond."""
    return [pcap.Frame(start + psn * 10**6 + delay,
                       packets.roce(psn, payload=struct.pack(">I", psn).ljust(64, filling)))
            for psn in range(count) if psn not in lost]


def ledger(*arguments):
    report = analyze(*arguments)
    assert alarms(report) <= {"fabric-loss"}
    assert not any(row["duplicated"] for row in report["deliveries"])
    return {row["point"]: (row["received"], row["missing"], row["unknown"]) for row in report["deliveries"]}


def run(*command):
    require(command[0])
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


@pytest.mark.parametrize("skew", [0, 3600 * SECOND], ids=["one clock", "clocks apart"])
@pytest.mark.parametrize("pattern, point", [
    ("feed.pcap.h{}", "feed.pcap.h{}"), ("cap.h{}", "cap.h{}"), ("node-100{}.pcap", "node-100{}"),
    ("10.0.0.{}.pcap", "10.0.0.{}"), ("feed.pcap{}", "feed.pcap{}"), ("h{}_00001_20261225120000.pcap", "h{}"),
    ("cap_00001_2026122512000{}.pcap", "cap_00001_2026122512000{}.pcap")])
def test_hosts_stay_apart_under_any_names(pattern, point, skew, tmp_path):
    for host, lost in {1: (), 2: (), 3: range(40, 50)}.items():
        pcap.write(tmp_path / pattern.format(host), feed(host * (5000 + skew), lost))
    assert ledger(tmp_path) == {point.format(1): (120, 0, 0), point.format(2): (120, 0, 0),
                                point.format(3): (110, 10, 0)}


ROTATIONS = [
    ["h2-1400.pcap", "h2-1401.pcap", "h2-1402.pcap"],
    ["h2_2026-12-25_23:59:50.pcap.gz", "h2_2026-12-25_23:59:55.pcap.gz", "h2_2026-12-26_00:00:00.pcap"],
    ["20261225T1400-h2.pcap", "20261225T1401-h2.pcap", "20261225T1402-h2.pcap"],
    ["h2/1400.pcap", "h2/1401.pcap", "h2/1402.pcap"],
    ["h2.pcap", "h2.pcap1", "h2.pcap2"],
    ["h2.pcap02", "h2.pcap00", "h2.pcap01"],
    ["h2", "h21", "h22"],
    ["h2.part1.pcap", "h2.part2.pcap", "h2.part3.pcap"],
    ["h2-a.pcap", "h2-b.pcap", "h2-c.pcap"],
]


@pytest.mark.parametrize("overlap", [0, 7])
@pytest.mark.parametrize("names", ROTATIONS, ids=lambda names: names[1])
def test_parts_of_one_capture_are_one_point(names, overlap, tmp_path):
    pcap.write(tmp_path / "h1.pcap", feed())
    frames = feed(5000, lost=range(50, 53))
    for index, name in enumerate(names):
        pcap.write(tmp_path / name, frames[max(39 * index - overlap, 0):39 * (index + 1)])
    assert ledger(tmp_path) == {"h1": (120, 0, 0), "h2": (117, 3, 0)}


@pytest.mark.parametrize("names, counts", [(["h2-1400.pcap", "h2-1401.pcap"], (117, 0, 3)),
                                           (["h2.pcap", "h2.pcap1"], (117, 3, 0))])
def test_a_gap_between_parts_is_loss_only_if_they_are_known_to_be_consecutive(names, counts, tmp_path):
    pcap.write(tmp_path / "h1.pcap", feed())
    pcap.write(tmp_path / names[0], feed(5000)[:60])
    pcap.write(tmp_path / names[1], feed(5000)[63:])
    assert ledger(tmp_path)["h2"] == counts and analyze(tmp_path)["verdict"] != "healthy"


@pytest.mark.parametrize("parts, counts", [
    ([(0, 30), (30, 58), (65, 90), (90, 120)], (113, 7, 0)),
    ([(0, 30), (30, 60), (90, 120)], (90, 0, 30)),
    ([(0, 30), (30, 40), (47, 77), (77, 120)], (113, 0, 7)),
    ([(0, 28), (30, 58), (60, 88), (90, 120)], (114, 0, 6))],
    ids=["loss at a seam", "a file is lacking", "stopped and started by hand", "started anew for each file"])
def test_a_gap_in_a_rotation_by_time_is_loss_where_the_other_seams_show_the_period(parts, counts, tmp_path):
    pcap.write(tmp_path / "h1.pcap", feed())
    for index, (first, end) in enumerate(parts):
        pcap.write(tmp_path / f"h2-140{index}.pcap", feed(5000)[first:end])
    assert ledger(tmp_path)["h2"] == counts


def test_a_host_and_its_standby_are_not_parts_of_one_capture(tmp_path):
    pcap.write(tmp_path / "rx-a.pcap", feed()[:60])
    pcap.write(tmp_path / "rx-b.pcap", feed()[60:])
    pcap.write(tmp_path / "rx-c.pcap", [])
    assert [point["name"] for point in analyze(tmp_path)["points"]] == ["rx-a", "rx-b", "rx-c"]


COPIES = {
    "gzip": lambda h2: h2.with_suffix(".pcap.gz").write_bytes(gzip.compress(h2.read_bytes())),
    "pcapng": lambda h2: run("editcap", h2, h2.with_suffix(".pcapng")),
    "microseconds": lambda h2: run("editcap", "-F", "pcap", h2, h2.with_suffix(".cap")),
    "backup": lambda h2: shutil.copy(h2, h2.with_suffix(".pcap.bak")),
    "download": lambda h2: shutil.copy(h2, h2.with_name("h2 (1).pcap")),
    "parts": lambda h2: run("editcap", "-c", 50, h2, h2),
    "archive": lambda h2: run("tar", "czf", h2.parent / ".all", "-C", h2.parent, "h1.pcap", "h2.pcap")
    or (h2.parent / ".all").rename(h2.parent / "all.tgz"),
    "merge": lambda h2: mcscope("merge", h2.parent, "-w", h2.parent / "all.pcapng"),
    "mergecap": lambda h2: run("mergecap", "-w", h2.parent / "all.pcapng", h2.with_name("h1.pcap"), h2),
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_beside_the_original_changes_nothing(copy, tmp_path):
    pcap.write(tmp_path / "h1.pcap", feed())
    COPIES[copy](pcap.write(tmp_path / "h2.pcap", feed(5321, lost=[7])))
    assert ledger(tmp_path) == {"h1": (120, 0, 0), "h2": (119, 1, 0)}
    assert codes(analyze(tmp_path)) == {"fabric-loss"} and "left out" in mcscope("analyze", tmp_path).stderr


def test_a_copy_of_an_agents_file_doubles_no_record(tmp_path):
    shutil.copytree(SAMPLES / "capture-loss", tmp_path, dirs_exist_ok=True)
    before = analyze(tmp_path)
    (tmp_path / "h3.pcapng.gz").write_bytes(gzip.compress((tmp_path / "h3.pcapng").read_bytes()))
    after = analyze(tmp_path)
    assert (after["findings"], after["deliveries"]) == (before["findings"], before["deliveries"])


def test_two_days_in_one_folder_raise_nothing(tmp_path):
    for day, filling in enumerate([b"m", b"t"]):
        for host in (1, 2):
            frames = feed(host * 5000 + day * 86400 * SECOND, filling=filling)
            pcap.write(tmp_path / "words" / f"h{host}-{['mon', 'tue'][day]}.pcap", frames)
            pcap.write(tmp_path / "dates" / f"h{host}-2026122{day}.pcap", frames)
    for folder in ("words", "dates"):
        assert alarms(analyze(tmp_path / folder)) == set()
    assert ledger(tmp_path / "dates") == {"h1": (240, 0, 0), "h2": (240, 0, 0)}


def agent_file(path, host, boot_id, address, frames):
    fields = {2: host.encode(), 3: boot_id.encode(), 4: b"eth0", 5: b"pcap"}
    own = pcapng.record(4, {1: ipaddress.ip_address(f"::ffff:{address}").packed})
    timed = [((frame.time // 1000 - pcapng.EPOCH), frame.data) for frame in frames]
    first, last = timed[0][0], timed[-1][0]
    timed = [(first - 1, pcapng.record(1, fields)), (first - 1, own), *timed, (last + 1, pcapng.capture_end())]
    path.parent.mkdir(exist_ok=True)
    pcapng.write(path, pcapng.section(pcapng.OURS), pcapng.frames(0, timed))


@pytest.mark.parametrize("boot_id", ["boot {}", "one boot"], ids=["machines", "namespaces"])
@pytest.mark.parametrize("path, point", [("h{}.pcapng", "h{}"), ("{}/localhost.pcapng", "localhost@10.0.0.{}")])
def test_hosts_that_are_all_called_localhost(boot_id, path, point, tmp_path):
    for host, lost in {1: (), 2: (), 3: range(40, 50)}.items():
        agent_file(tmp_path / path.format(host), "localhost", boot_id.format(host), f"10.0.0.{host}",
                   feed(host * 5000, lost))
    assert ledger(tmp_path) == {point.format(1): (120, 0, 0), point.format(2): (120, 0, 0),
                                point.format(3): (110, 10, 0)}


def test_a_host_that_was_restarted_stays_one_point(tmp_path):
    agent_file(tmp_path / "a.pcapng", "h1", "x", "10.0.0.1", feed())
    agent_file(tmp_path / "b.pcapng", "h2", "before", "10.0.0.2", feed(5000)[:50])
    agent_file(tmp_path / "c.pcapng", "h2", "after", "10.0.0.2", feed(5000)[60:])
    assert ledger(tmp_path) == {"h1": (120, 0, 0), "h2": (110, 0, 10)}


def card(ports):
    return [pcap.Frame(SECOND + 10**6 * psn + port, pcapng.erf(pcapng.infiniband(psn), port=port))
            for psn in range(40) for port in ports(psn)]


def test_the_ports_of_a_capture_card_are_points(tmp_path):
    tap = pcap.write(tmp_path / "tap.pcap", card(lambda psn: [3] if psn in (9, 10) else [3, 1]), link=197)
    expected = {"tap:3": (40, 0, 0), "tap:1": (38, 2, 0)}
    assert ledger(tap) == expected
    mcscope("merge", tap, "-w", tmp_path / "merged.pcapng")
    assert ledger(tmp_path / "merged.pcapng") == expected


def test_ports_that_share_no_message_are_the_directions_of_one_cable(tmp_path):
    assert ledger(pcap.write(tmp_path / "tap.pcap", card(lambda psn: [psn % 2]), link=197)) == {"tap": (40, 0, 0)}


@pytest.mark.parametrize("senders, owned", [
    ([(1, 1), (2, 1)] * 60, 1),  # over a bond
    ([(1, 1)] * 60 + [(2, 1)] * 60, 1),
    ([(1, 1), (2, 2)] * 60, 0),  # a bridge's port
    ([(1, 1), (2, 1), (1, 2)] * 40, 2),
    ([(1, 1), (1, 2), (2, 1)] * 40, 2)])
def test_what_leaves_a_port_shows_its_address_in_any_order(tmp_path, senders, owned):
    frames = [pcap.cooked2(frame.patched(11, bytes([mac])).patched(29, bytes([host])), 2, outgoing=True)
              for frame, (mac, host) in zip(feed(), senders)]
    point, = analyze(pcap.write(tmp_path / "any.pcap", frames, link=276))["points"]
    assert len(point["addresses"]) == owned
