"""A host that got nothing shares no message with the others, so only `collect`'s clock says when it was watched."""
import ipaddress

import pytest

from tests.e2e.test_host_records import GROUP, HOST_GROUP, IP_GROUPS, LISTED, PROGRESS, SECOND, START, record
from tests.support import packets, pcapng
from tests.support.harness import alarms, analyze, mcscope

COLLECTOR_CLOCK, GROUP_JOIN = 8, 133
HOUR = 3600 * SECOND
FEED = [(number * 100_000 + 50_000, packets.udp("239.1.1.1", 5000, bytes([number]) * 40)) for number in range(60)]
SENDER = str(ipaddress.IPv4Address(FEED[0][1][26:30]))


def host(folder, name, timed=(), *, ahead=0, began=0, run=7, doubt=0, member=True):
    """It records for 6 s from `began` on the collector's clock. Its own is `ahead` of that."""
    start = [record(START, name, name, name, "eth0", "pcap", "system", 0, 1, 1, "", "", 1),
             *[record(COLLECTOR_CLOCK, run, began * 1000, doubt * 1000)] * bool(run),
             record(LISTED, IP_GROUPS, 10**8), *[record(HOST_GROUP, 1, IP_GROUPS, "eth0", GROUP, 1)] * member]
    timed = [*((0, each) for each in start), *timed, (6 * SECOND, record(PROGRESS, 0, 0, 1))]
    pcapng.write(folder / f"{name}.pcapng", pcapng.section(pcapng.OURS),
                 pcapng.frames(0, [(time + began + ahead, frame) for time, frame in timed]))


def outcome(*arguments):
    report = analyze(*arguments)
    rows = [(row["missing"], row["unknown"]) for row in report["deliveries"] if row["point"] == "h3"]
    return report["verdict"], alarms(report), rows


@pytest.fixture
def run(tmp_path):
    """Two members that got all of the feed."""
    folder = tmp_path / "run"
    folder.mkdir()
    host(folder, "h1", FEED)
    host(folder, "h2", FEED, ahead=-5 * SECOND)
    return folder


@pytest.mark.parametrize("ahead", [0, 2 * SECOND, HOUR, -HOUR])
@pytest.mark.parametrize("others", [1, 2])
def test_a_member_that_got_nothing_lost_it_whatever_its_clock_says(run, ahead, others):
    host(run, "h3", ahead=ahead)
    if others == 1:
        (run / "h2.pcapng").unlink()
    assert outcome(run) == ("faults", {"fabric-loss"}, [(60, 0)])


@pytest.mark.parametrize("given, missing", [({"began": 2 * SECOND}, 40), ({"doubt": SECOND}, 40)])
def test_only_the_time_that_it_surely_watched_counts(run, given, missing):
    host(run, "h3", ahead=HOUR, **given)
    assert outcome(run) == ("faults", {"fabric-loss"}, [(missing, 60 - missing)])
    assert analyze(run)["open_questions"] == []


@pytest.mark.parametrize("given", [{"began": 10 * SECOND, "ahead": -10 * SECOND}, {"doubt": 4 * SECOND}, {"run": 8},
                                   {"run": None}, {"doubt": 2**62 // 1000}],
                         ids=["afterwards", "slow answer", "another run", "not collected", "absurd"])
def test_clocks_that_merely_agree_prove_nothing(run, given):
    host(run, "h3", **given)
    assert outcome(run) == ("inconclusive", set(), [(0, 60)])


def test_a_host_that_did_not_want_the_group_lost_nothing(run):
    host(run, "h3", ahead=HOUR, member=False)
    assert outcome(run) == ("healthy", set(), [])


@pytest.mark.parametrize("included, arguments, missing", [
    (SENDER, [], 60), ("10.9.9.9", [], 0), ("10.9.9.9", ["--expect", "239.1.1.1=h3"], 60)])
def test_a_host_that_asked_for_another_sender_lost_nothing(run, included, arguments, missing):
    host(run, "h3", [(0, record(GROUP_JOIN, 0, 1, 0, "eth0", GROUP, included, "", 1))], ahead=HOUR)
    assert outcome(run, *arguments)[1:] == ({"fabric-loss"} if missing else set(), [(missing, 0)])


@pytest.mark.parametrize("command", [["merge"], ["merge", "--anonymize"], ["digest"]], ids=" ".join)
def test_files_made_from_the_run_tell_the_same(run, tmp_path, command):
    host(run, "h3", ahead=HOUR)
    mcscope(*command, run, "-w", tmp_path / "made.pcapng")
    assert [(one["code"], one["count"]) for one in analyze(tmp_path / "made.pcapng")["findings"]] == [
        ("fabric-loss", 60)]
