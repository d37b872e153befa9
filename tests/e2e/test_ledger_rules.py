"""The ledger's rules, each on an edit of real captures and beside a similar case that must not trip it."""
import csv
import json
import struct
from dataclasses import replace

import pytest

from tests.support import packets, pcap, pcapng
from tests.support.harness import ROOT, SAMPLES, analyze, codes, mcscope
from tests.support.pcap import Frame
from tests.support.plain_feeds import counts

HEALTHY = SAMPLES / "healthy"
LOSS = SAMPLES / "fabric-loss"
OWN_ADDRESS = ("--address", "h3=10.10.0.3")


def without(psns):
    return lambda frames: [frame for frame in frames if frame.psn not in psns]


def test_total_loss_is_open_until_the_address_is_known(tmp_path):
    pcap.edited(HEALTHY, tmp_path, h3=without(range(200)))
    report = analyze(tmp_path)
    assert report["verdict"] == "inconclusive" and "--address h3=" in report["open_questions"][0]["settle"]
    for settled in (OWN_ADDRESS, ("--expect", "239.1.1.1=h3")):
        report = analyze(tmp_path, *settled)
        assert counts(report, "h3") == {"missing": 200} and codes(report) == {"fabric-loss"}


def test_silence_at_the_end_is_loss_only_for_a_known_member(tmp_path):
    pcap.edited(HEALTHY, tmp_path, h3=without(range(150, 200)))
    assert counts(analyze(tmp_path), "h3") == {"received": 150, "unknown": 50}
    assert counts(analyze(tmp_path, *OWN_ADDRESS), "h3") == {"received": 150, "missing": 50}


@pytest.mark.parametrize("h2_loses, witnesses", [([], "h1 and h2"), ([5], "h1")])
def test_a_point_saw_all_of_them_only_if_it_did_from_every_sender(tmp_path, h2_loses, witnesses):
    def second_sender(frames):
        return [frame.patched(61, b"\x63").with_right_icrc().later(1e-5) for frame in frames]

    sent = [Frame(10**18 + psn * 10**6, packets.roce(psn)) for psn in range(20)]
    for point, lost in {"h1": ([], []), "h2": ([], h2_loses), "h3": ([5], [5])}.items():
        frames = without(lost[0])(sent) + second_sender(without(lost[1])(sent))
        pcap.write(tmp_path / f"{point}.pcap", sorted(frames, key=lambda frame: frame.time))
    [finding] = [found for found in analyze(tmp_path)["findings"] if found["point"] == "h3"]
    assert f"{witnesses} saw all that was sent" in finding["details"]


def test_a_leave_explains_the_silence_that_it_starts(tmp_path):
    def leave_early(frames):
        leave = next(frame for frame in reversed(frames) if frame.data[26:30] == bytes([10, 10, 0, 3]))
        at = next(index for index, frame in enumerate(frames) if frame.psn == 150)
        return frames[:at] + [replace(leave, time=frames[at].time - 10**6)] + frames[at:]

    report = analyze(pcap.edited(HEALTHY, tmp_path, leave_early, h3=without(range(153, 200))))
    assert counts(report, "h3") == {"received": 153, "not_member": 47} and report["verdict"] == "healthy"


def test_a_hole_in_the_senders_own_capture_is_not_loss(tmp_path):
    report = analyze(pcap.edited(HEALTHY, tmp_path, h1=without({7})), "--address", "h1=10.10.0.1")
    assert counts(report, "h1") == {"received": 199, "unknown": 1} and codes(report) == {"capture-loss"}


def test_one_capture_alone_says_what_would_settle_it():
    report = analyze(LOSS / "h3.pcap")
    assert codes(report) == {"psn-gap"} and report["verdict"] == "inconclusive"
    assert any("10.10.0.1" in question["settle"] for question in report["open_questions"])
    assert counts(analyze(LOSS / "h3.pcap", "--assume-contiguous"), "h3") == {"received": 188, "missing": 12}


def replayed(frames):
    return frames + [frame.later(10) for frame in frames if frame.psn in range(60)]


def test_a_restart_on_the_same_qp_is_a_new_run(tmp_path):
    report = analyze(pcap.edited(HEALTHY, tmp_path, replayed, h3=lambda frames: frames[:-20] + frames[-19:]))
    assert counts(report, "h2") == {"received": 260} and counts(report, "h3") == {"received": 259, "missing": 1}
    assert codes(report) == {"sender-restart", "fabric-loss"}


def test_an_outage_may_take_a_new_run_past_the_end_of_the_old_one(tmp_path):
    def restarted(frames):
        data = [frame for frame in frames if frame.psn is not None]
        pause = (data[-1].time - data[0].time) / 1e9 + 1
        return data[:120] + [frame.later(pause) for frame in data]

    report = analyze(pcap.edited(HEALTHY, tmp_path, restarted, h3=lambda frames: frames[:220] + frames[270:]))
    assert counts(report, "h3") == {"received": 270, "missing": 50}
    assert codes(report) == {"sender-restart", "fabric-loss"}


@pytest.mark.parametrize("delay", [2e-6, 0.05, 0.7])
def test_a_longer_second_path_is_not_a_restart(delay, tmp_path):
    def doubled(frames):
        return sorted(frames + [frame.later(delay) for frame in frames if frame.psn is not None], key=lambda f: f.time)

    report = analyze(pcap.edited(HEALTHY, tmp_path, h3=doubled))
    assert counts(report, "h3") == {"received": 200, "duplicated": 200} and codes(report) == {"fabric-duplicate"}


def test_wrong_icrcs_everywhere_are_no_corruption(tmp_path):
    def blanked(frames):
        return [frame if frame.psn is None else frame.patched(len(frame.data) - 4, bytes(4)) for frame in frames]

    assert analyze(pcap.edited(HEALTHY, tmp_path, h3=blanked))["verdict"] == "healthy"


def test_a_stepped_clock_blames_nobody(tmp_path):
    for step in (3600, -3600):
        folder = pcap.edited(LOSS, tmp_path / str(step), h3=lambda fs: fs[:90] + [f.later(step) for f in fs[90:]])
        assert analyze(folder)["deliveries"] == analyze(LOSS)["deliveries"]


def test_captures_of_different_times_cannot_be_compared(tmp_path):
    def part(psns):
        return lambda frames: [frame for frame in frames if frame.psn in psns]

    pcap.edited(HEALTHY, tmp_path, h1=part(range(80)), h2=part(range(80)), h3=part(range(120, 200)))
    report = analyze(tmp_path)
    assert counts(report, "h3") == {"received": 80, "unknown": 80} and report["verdict"] == "inconclusive"


def feed(payloads, spacing=0.01, ip_ids=False):
    frames = [Frame(1_800_000_000 * 10**9, packets.udp("239.9.9.9", 5000, payload)).later(index * spacing)
              for index, payload in enumerate(payloads)]
    return [frame.patched(18, struct.pack(">H", ip_ids * index)) for index, frame in enumerate(frames)]


@pytest.mark.parametrize("ip_ids", [False, True])
def test_heartbeats_are_not_duplicates_but_their_copies_are(ip_ids, tmp_path):
    beats = feed([b"still here"] * 50, spacing=1, ip_ids=ip_ids)
    pcap.write(tmp_path / "a.pcap", beats)
    pcap.write(tmp_path / "b.pcap", [frame.later(1e-4) for frame in beats])
    assert analyze(tmp_path)["verdict"] == "healthy"
    pcap.write(tmp_path / "b.pcap", beats[:10] + beats[12:30] + [beats[29].later(3e-5)] + beats[30:])
    report = analyze(tmp_path)
    assert counts(report, "a") == {"received": 50}
    assert counts(report, "b") == {"received": 48, "missing": 2, "duplicated": 1}


def test_a_datagram_needs_all_its_fragments(tmp_path):
    def fragments(frame):
        body = frame.data[34:]
        for offset in range(0, len(body), 1480):
            part = body[offset:offset + 1480]
            flags = offset // 8 | (0x2000 if offset + 1480 < len(body) else 0)
            header = frame.patched(16, struct.pack(">H", 20 + len(part))).patched(20, struct.pack(">H", flags))
            yield replace(frame, data=header.data[:34] + part)

    sent = [part for frame in feed([bytes([n]) * 4000 for n in range(20)], ip_ids=True) for part in fragments(frame)]
    pcap.write(tmp_path / "a.pcap", sent)
    pcap.write(tmp_path / "b.pcap", sent[:16] + sent[17:30] + sent[30:33][::-1] + sent[33:])
    assert counts(analyze(tmp_path), "b") == {"received": 19, "missing": 1}


def test_discovery_groups_are_left_out_unless_named(tmp_path):
    capture = pcap.write(tmp_path / "a.pcap", [Frame(10**18, packets.udp("224.0.0.251", 5353, b"who is there"))])
    assert not analyze(capture)["deliveries"]
    assert len(analyze(capture, "--group", "224.0.0.251")["deliveries"]) == 1


def test_ipoib_device_and_ud_packet_are_one_message(tmp_path):
    mgid = bytes.fromhex("ff12401bffff0000000000000f090909")

    def grh(size):
        return struct.pack(">IHBB", 6 << 28, size, 0x1b, 0) + bytes.fromhex("fe80" + "00" * 13 + "07") + mgid

    def native(psn, frame):
        transport = struct.pack(">BBHIIII", 0x64, 0, 0xffff, 0xffffff, psn, 0xb1b, 72) + b"\x08\0\0\0" + frame.data[14:]
        lrh = struct.pack(">4H", 3, 0xc001, (len(transport) + 52) // 4, 7)
        return replace(frame, data=lrh + grh(len(transport) + 4) + transport + bytes(6))

    sent = feed([struct.pack(">Q", n) for n in range(30)])
    pcap.write(tmp_path / "a.pcap", [native(3 * n, frame) for n, frame in enumerate(sent)], link=247)
    on_device = [replace(frame, data=grh(0) + b"\x08\0\0\0" + frame.data[14:]) for frame in sent]
    pcap.write(tmp_path / "b.pcap", on_device[:9] + on_device[10:], link=242)
    report = analyze(tmp_path)
    assert counts(report, "a") == {"received": 30} and counts(report, "b") == {"received": 29, "missing": 1}
    assert report["deliveries"][0]["mgid"] == "ff12:401b:ffff::f09:909"


def test_a_sequence_number_proves_loss_in_one_capture(tmp_path):
    numbers = [n for n in range(65_500, 65_600) if n not in (65_535, 65_536, 65_537)]
    capture = pcap.write(tmp_path / "a.pcap", feed([b"hd" + struct.pack("<H", n % 65_536) for n in numbers]))
    report = analyze(capture, "--sequence", "2:2:le")
    assert counts(report, "a") == {"received": 97, "missing": 3}
    assert "sequence numbers 65535-1" in report["findings"][0]["evidence"][0]["note"]
    assert "LOST" in mcscope("why", capture, "--sequence", "2:2:le", "--message", 0).stdout
    assert "does not count up" in mcscope("analyze", capture, "--sequence", "0:2").stderr


def test_moldudp64_counts_the_applications_messages(tmp_path):
    def mold(first, count):
        return b"SESSION001" + struct.pack(">QH", first, count) + b"\0\2ok" * count

    whole = [mold(1, 3), mold(4, 0), mold(4, 0), mold(4, 2), mold(6, 4), mold(10, 1), mold(11, 0)]
    assert analyze(pcap.write(tmp_path / "a.pcap", feed(whole)), "--sequence", "moldudp64")["verdict"] == "healthy"
    lossy = pcap.write(tmp_path / "a.pcap", feed(whole[:3] + whole[4:5] + whole[6:]))
    assert counts(analyze(lossy, "--sequence", "moldudp64"), "a") == {"received": 7, "missing": 3}


def test_why_follows_one_message():
    answer = mcscope("why", LOSS, "-g", "239.1.1.2", "--psn", 17, "--json", *OWN_ADDRESS)
    (message,) = json.loads(answer.stdout)["messages"]
    assert [(step["stage"], step["point"], step["state"]) for step in message["steps"] if step["point"]] == [
        ("join", "h3", "ok"), ("wire", "h1", "ok"), ("wire", "h2", "ok"), ("wire", "h3", "failed")]
    for choice in (("--message", 18), ("--time", message["time"])):
        assert mcscope("why", LOSS, "-g", "239.1.1.2", *choice).stdout.startswith("PSN 17 ")
    assert "PSN 0 to 199" in mcscope("why", LOSS, "-g", "239.1.1.2", "--psn", 900, status=2).stderr


def test_csv_and_exit_status(tmp_path):
    mcscope("analyze", LOSS, "--csv", tmp_path / "ledger.csv", "--fail-on", "error", status=1)
    with (tmp_path / "ledger.csv").open() as ledger:
        assert [(row["point"], row["causes"]) for row in csv.DictReader(ledger)][2] == ("h3", "fabric-loss=12")
    mcscope("analyze", SAMPLES / "reordered", "--fail-on", "error", status=0)
    mcscope("analyze", SAMPLES / "reordered", "--fail-on", "warning", status=1)
    mcscope("analyze", SAMPLES / "late-join", "--fail-on", "warning", status=0)


def test_another_hosts_join_excuses_no_loss(tmp_path):
    report = analyze(pcap.edited(SAMPLES / "late-join", tmp_path, h2=without(range(49, 124))))
    assert counts(report, "h2") == {"received": 225, "missing": 75}
    assert counts(report, "h3") == {"received": 176, "not_member": 124}


def test_flooding_that_is_pruned_until_the_join_loses_nothing(tmp_path):
    flooded = [frame for frame in pcap.read(SAMPLES / "late-join" / "h2.pcap") if frame.psn in range(20)]
    pcap.edited(SAMPLES / "late-join", tmp_path, h3=lambda frames: sorted(frames + flooded, key=lambda f: f.time))
    report = analyze(tmp_path)
    assert counts(report, "h3") == {"received": 196, "not_member": 104} and report["verdict"] == "healthy"


def test_an_empty_capture_is_not_healthy(tmp_path):
    assert analyze(pcap.edited(HEALTHY, tmp_path, h3=lambda frames: []))["verdict"] == "inconclusive"


@pytest.mark.parametrize("offset, psns", [(61, {9}), (52, {9}), (80, range(200))], ids=["QPN", "PSN", "all"])
def test_damage_anywhere_is_corruption_and_not_loss(offset, psns, tmp_path):
    def damaged(frames):
        return [f.patched(offset, bytes([f.data[offset] ^ 4])) if f.psn in psns else f for f in frames]

    report = analyze(pcap.edited(HEALTHY, tmp_path, h3=damaged))
    assert codes(report) == {"corrupt-packet"} and counts(report, "h1") == {"received": 200}
    assert counts(report, "h3")["missing"] == len(psns)


def test_late_copies_at_one_point_are_not_a_restart(tmp_path):
    def echoed(frames):
        end = max(frame.time for frame in frames if frame.psn is not None)
        copies = [replace(frame, time=end + 10**8 + frame.psn) for frame in frames if frame.psn in range(5)]
        return sorted(frames + copies, key=lambda frame: frame.time)

    assert counts(analyze(pcap.edited(HEALTHY, tmp_path, h3=echoed)), "h3") == {"received": 200, "duplicated": 5}


def test_heartbeats_among_data_do_not_mislead_the_clocks(tmp_path):
    sent = feed([struct.pack(">Q", n) if n % 4 == 0 else b"beat" for n in range(200)], spacing=1)
    pcap.write(tmp_path / "a.pcap", sent)
    pcap.write(tmp_path / "b.pcap", [frame.later(500) for frame in sent[103:]])
    assert counts(analyze(tmp_path), "b") == {"received": 97, "unknown": 103}


def test_identical_completions_polled_late_give_exact_totals():
    """Debian's mckey on Soft-RoCE, on a machine so busy that the completions lost the rhythm of the sends."""
    report = analyze(ROOT / "tests" / "e2e" / "data" / "mckey-polled-late")
    assert counts(report, "h2") == {"received": 50} and report["verdict"] == "healthy"


@pytest.mark.parametrize("dropping", [False, True])
def test_a_capture_that_drops_from_its_first_moment_says_so(tmp_path, dropping):
    """The messages are so near its start that it may as well not have been running."""
    sent = [(psn, packets.roce(psn)) for psn in range(1, 16)]
    drops = [(5000, pcapng.record(3, {1: struct.pack(">I", 5_000_000), 3: b"the receive queue was full"}))] * dropping
    pcapng.write(tmp_path / "a.pcapng", pcapng.section({}), pcapng.frames(0, sent))
    kept = [(0, pcapng.capture_start(point="b")), *sent[:5], *drops, (6000, pcapng.capture_end())]
    pcapng.write(tmp_path / "b.pcapng", pcapng.section(pcapng.OURS), pcapng.frames(0, kept))
    report = analyze(tmp_path)
    assert counts(report, "b") == {"received": 5, "unknown": 10}
    assert codes(report) == ({"capture-loss"} if dropping else set())
