"""Feeds whose sender restarts or fails over, lines that come and go, and outages amid fragments."""
import ipaddress
import struct

import pytest

from tests.support import pcap
from tests.support.feeds import GROUP, START, merged, mold
from tests.support.harness import analyze, mcscope
from tests.support.packets import _checksum

B = "239.2.2.2"
STANDBY = "10.0.0.3"
HEALTHY, OPEN = ("healthy", {}), ("inconclusive", {})
EXPECT_B = ("--expect", f"{B}=h")
ports = pytest.mark.parametrize("port", [50000, 50001], ids=["same port", "new port"])


def ip(seconds, source, destination, protocol, payload, ident=0, fragment=0):
    addresses = ipaddress.ip_address(source).packed + ipaddress.ip_address(destination).packed
    head = struct.pack(">BBHHHBB", 0x45, 0, 20 + len(payload), ident, fragment, 32, protocol)
    macs = b"\1\0\x5e" + addresses[5:] + b"\2\0" + addresses[:4]
    header = head + _checksum(head + bytes(2) + addresses) + addresses
    return pcap.Frame(START + round(seconds * 1e9), macs + b"\x08\0" + header + payload)


def datagram(payload, port=50000):
    return struct.pack(">4H", port, 5000, 8 + len(payload), 0) + payload


def sent(first, end, start=0, lost=(), port=50000, source="10.0.0.1", group=GROUP, lag=0, beats=False):
    """A message in each tenth of a second, or a heartbeat each second. A `start` begins a session with that tenth."""
    session = b"S%09d" % start
    return [ip(n / 10 + lag, source, group, 17, datagram(mold(n + 1 - start, 0 if beats else 1, session), port))
            for n in range(first, end, 10 if beats else 1) if n not in lost]


def on_b(*arguments, **more):
    return sent(*arguments, **more, source="10.0.1.1", group=B, lag=0.001)


def igmp(seconds, group, join=True):
    record = struct.pack(">BBHHHBBH", 0x22, 0, 0, 0, 1, 4 if join else 3, 0, 0) + ipaddress.ip_address(group).packed
    return [ip(seconds, "10.0.0.2", "224.0.0.22", 2, record)]


@pytest.fixture
def judge(tmp_path):
    def verdict_and_counts(*lists, options=()):
        report = analyze(pcap.write(tmp_path / "h.pcap", merged(*lists)), "--address", "h=10.0.0.2", *options)
        sums = {}
        for finding in report["findings"]:
            if finding["severity"] != "info":
                sums[finding["code"]] = sums.get(finding["code"], 0) + finding["count"]
        verdict_and_counts.report = report
        return report["verdict"], sums
    return verdict_and_counts


def upstream(count):
    return "faults", {"upstream-loss": count}


def line(count):
    return "faults", {"line-loss": count}


@ports
@pytest.mark.parametrize("lost, result", [(0, HEALTHY), (50, upstream(50)), (1100, OPEN)])
def test_the_lost_start_of_a_session(judge, port, lost, result):
    assert judge(sent(0, 600), sent(610 + lost, 1800, start=610, port=port)) == result


def test_a_session_that_starts_while_the_receiver_is_away_has_lost_nothing(judge):
    away = igmp(0, GROUP) + igmp(60, GROUP, join=False) + igmp(65.95, GROUP)
    assert judge(away, sent(1, 600), sent(660, 1200, start=610, port=50001)) == HEALTHY


def test_a_session_that_may_have_run_before_is_a_question(judge):
    assert judge(sent(0, 600), sent(660, 1200, start=610, source=STANDBY)) == OPEN
    assert judge(sent(0, 600), sent(1010, 1800, start=610, port=50001)) == OPEN


def test_a_standby_may_repeat_the_last_messages(judge):
    assert judge(sent(0, 600), sent(590, 1200, source=STANDBY, lag=2)) == HEALTHY


@pytest.mark.parametrize("lost, result", [(0, HEALTHY), (50, OPEN)])
@pytest.mark.parametrize("beside", [
    [], [ip(60.5 + n, "10.0.0.1", GROUP, 17, datagram(mold(601, 0, b"S000000000"))) for n in range(7)],
    sent(100, 1200, start=-9_000_000, source="10.0.0.9")], ids=["alone", "old heartbeats", "another sender"])
def test_a_gap_at_a_failover_is_a_question(judge, beside, lost, result):
    assert judge(sent(0, 600), sent(600 + lost, 1200, source=STANDBY), beside) == result


@pytest.mark.parametrize("since", [0, 500])
@pytest.mark.parametrize("lost, result", [(0, HEALTHY), (50, upstream(50))])
def test_a_standbys_heartbeats_show_only_what_the_primary_did_not_deliver(judge, tmp_path, since, lost, result):
    standby = sent(since, 600, source=STANDBY, beats=True) + sent(600 + lost, 1200, source=STANDBY)
    assert judge(sent(0, 600), standby) == result
    assert sum(row["missing"] for row in judge.report["deliveries"]) == lost
    assert "another sender" in mcscope("why", tmp_path / "h.pcap", "--message", 555).stdout


@pytest.mark.parametrize("lost, result", [((), HEALTHY), ((303, 304), upstream(2))])
def test_a_standby_that_never_takes_over_adds_no_loss(judge, lost, result):
    lists = sent(0, 600, lost=lost), sent(0, 600, source=STANDBY, beats=True)
    assert judge(*lists, options=("--sequence", "moldudp64")) == result


@pytest.mark.parametrize("lost, result", [(0, HEALTHY), (1, upstream(1))])
def test_a_primary_that_comes_back_has_not_lost_the_standbys_turn(judge, lost, result):
    assert judge(sent(0, 300), sent(300, 3300 - lost, source=STANDBY), sent(3300, 3600)) == result


def test_another_feed_with_the_same_numbers_fills_no_gap(judge):
    other = [each.patched(64, b"B") for each in sent(0, 600, source=STANDBY)]
    assert judge(sent(0, 600, lost=range(200, 250)), other) == upstream(50)


@pytest.mark.parametrize("b_port", [50000, 50001])
@ports
@pytest.mark.parametrize("lost, result", [((), HEALTHY), (range(700, 710), line(10)), (range(595, 605), line(10))],
                         ids=["whole", "later", "at the change"])
def test_a_line_keeps_its_partner_on_a_new_port(judge, port, b_port, lost, result):
    a = sent(0, 600, lost=lost) + sent(600, 1200, lost=lost, port=port)
    assert judge(a, on_b(0, 900), on_b(900, 1200, port=b_port)) == result
    assert judge.report["open_questions"] == []
    assert all(feed["other_line"] for feed in judge.report["feeds"])


@ports
def test_what_both_lines_lack_of_a_new_session_counts_once(judge, port):
    a = sent(0, 600) + sent(660, 1200, start=610, port=port)
    assert judge(a, on_b(0, 600), on_b(630, 1200, start=610, port=port)) == (
        "faults", {"upstream-loss": 20, "line-loss": 30})


@ports
@pytest.mark.parametrize("dies, result", [(600, HEALTHY), (599, line(1)), (300, line(300))])
def test_a_line_that_returns_with_the_next_session(judge, port, dies, result):
    a = sent(0, 600) + sent(600, 1200, start=600)
    assert judge(a, on_b(0, dies), on_b(600, 1200, start=600, port=port)) == result


def test_a_line_that_misses_a_whole_session(judge):
    a = sent(0, 300) + sent(300, 600, start=300) + sent(600, 900, start=600)
    assert judge(a, on_b(0, 300), on_b(600, 900, start=600)) == line(300)


@pytest.mark.parametrize("joins, options, result", [
    (igmp(0, B), (), line(599)), ([], EXPECT_B, line(599)), (igmp(59.9, B), (), HEALTHY),
    (igmp(59.9, B), EXPECT_B, HEALTHY), ([], (), OPEN)], ids=["joined", "expected", "joins late", "both", "unknown"])
def test_a_line_that_begins_late(judge, joins, options, result):
    assert judge(joins, sent(1, 1200), on_b(600, 1200), options=options) == result


def test_a_late_line_has_lost_only_what_came_after_its_join(judge):
    verdict, counts = judge(igmp(30, B), sent(1, 1200), on_b(600, 1200))
    assert (verdict, list(counts)) == ("faults", ["line-loss"]) and 280 <= counts["line-loss"] <= 300


def test_a_window_counts_no_loss_outside_it(judge):
    lists = igmp(0, B), sent(1, 1200), on_b(600, 1200)
    assert judge(*lists, options=("--from", "+70")) == HEALTHY


def fragments(count, came):
    """`came` names the fragments of the datagrams that lack some."""
    frames = []
    for n in range(800):
        size = 2000 // count - 2
        blocks = b"".join(struct.pack(">HQ", size, n * count + k).ljust(size + 2, b".") for k in range(count))
        whole = datagram(b"SESSION001" + struct.pack(">QH", 1 + n * count, count) + blocks)
        parts = (ip(n / 10, "10.0.0.1", GROUP, 17, whole[:1480], n, 0x2000),
                 ip(n / 10 + 1e-5, "10.0.0.1", GROUP, 17, whole[1480:], n, 185))
        frames += [parts[index] for index in came.get(n, (0, 1))]
    return frames


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("edges, absent", [({500: (0,)}, 199), ({700: (1,)}, 199), ({500: (0,), 700: (1,)}, 199),
                                           ({500: (0,), 501: (1,)}, 0)], ids=["start", "end", "both", "no outage"])
def test_a_partial_datagram_explains_no_outage(judge, count, edges, absent):
    came = {n: () for n in range(501, 501 + absent)} | edges
    expected = {"fragment-loss": count * len(edges)} | ({"upstream-loss": count * absent} if absent else {})
    assert judge(fragments(count, came)) == ("faults", expected)


def test_a_datagram_that_is_larger_than_all_whole_ones_explains_its_messages(judge):
    small = [ip(n / 10, "10.0.0.1", GROUP, 17, datagram(mold(1 + n + 199 * (n > 50), 1)))
             for n in range(100) if n != 50]
    large = ip(5, "10.0.0.1", GROUP, 17, datagram(mold(51, 200))[:1480], 7, 0x2000)
    assert list(judge(small, [large])[1]) == ["fragment-loss"]


def test_another_session_fills_no_gap(judge):
    assert judge(sent(0, 1200, lost=range(20, 500)), sent(1, 510, start=1, source=STANDBY, lag=10)) == upstream(480)


def test_a_start_that_the_pause_has_no_room_for_is_a_question(judge):
    assert judge(sent(0, 1000), sent(1310, 1500, start=1010, port=50001)) == upstream(300)
    assert judge(sent(0, 1000), sent(1310, 1500, start=1010, port=50001, lag=-30)) == OPEN


@pytest.mark.parametrize("resumes, result", [(100, HEALTHY), (120, OPEN)])
def test_a_failover_is_found_among_many_senders(judge, resumes, result):
    others = [sent(host, 200, start=host, source=f"10.0.2.{host}") for host in range(1, 71)]
    assert judge(sent(0, 100), sent(resumes, 200, source=STANDBY), *others) == result
