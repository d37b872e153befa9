"""Tables, members and the SM are judged as they were when it mattered."""
import re
import shutil

import pytest

from tests.e2e.test_infiniband import GROUP, OTHER, Feed, both_ways, row
from tests.support.harness import SHARED, alarms, analyze, codes, needs_shared
from tests.support.scripted_subnet import BROADCAST, INVALID, SEND_ONLY_FULL, UNSUPPORTED


class Unwatched(Feed):
    """The SM's writes are not recorded, so the tables are known only when they are read."""

    def start_sm(self):
        super().start_sm()
        self.writes_seen = False


def all_leave(feed):
    for host in feed.hosts[:3]:
        feed.leave(host, GROUP)


def places(report):
    return [(incident["code"], incident["where"]) for incident in report["incidents"]]


@both_ways
@pytest.mark.parametrize("kind", [Feed, Unwatched])
@pytest.mark.parametrize("packets", [0, 10])
def test_a_reading_shows_an_entry_that_a_switch_lost(tmp_path, kind, packets, faulty):
    feed = kind(tmp_path)
    feed.feed(packets)
    if faulty:
        feed.spines[0].table[feed.mlid].remove(3)
    feed.feed(packets)
    feed.read_tables(feed.mlid)
    all_leave(feed)
    report = feed.report()
    assert places(report) == [("route-missing", {"node": "spine0", "port": 3})] * faulty
    assert not packets or row(report)["causes"] == ({"route-missing": 10} if faulty else {})


@both_ways
def test_the_sms_own_writes_are_judged_before_the_programs_leave(tmp_path, faulty):
    feed = Feed(tmp_path)
    if faulty:
        feed.write_entry(feed.victim.leaf, feed.mlid, {1})
    feed.wait(5)
    all_leave(feed)
    assert places(feed.report()) == [("route-missing", {"node": "leaf2", "port": 4})] * faulty


@pytest.mark.parametrize("read", ["before the join", "after the sender left"])
def test_a_table_of_another_time_is_not_blamed(tmp_path, read):
    feed = Unwatched(tmp_path, victim_joins=False)
    if read == "before the join":
        feed.read_tables(feed.mlid)
    feed.join(feed.victim, GROUP)
    feed.wait(3)
    feed.feed()
    capture, feed.victim.capture = feed.victim.capture, None
    feed.feed()
    feed.victim.capture = capture
    if read == "after the sender left":
        feed.leave(feed.sender, GROUP)
        feed.read_tables(feed.mlid)
    report = feed.report()
    assert (alarms(report), row(report)["causes"]) == ({"fabric-loss"}, {"fabric-loss": 10})


def test_one_port_that_two_groups_lack_is_one_incident_and_another_port_is_another(tmp_path):
    feed = Feed(tmp_path)
    for host in feed.hosts[:3]:
        feed.join(host, OTHER)
    for mlid in (feed.mlid, feed.groups[OTHER].mlid):
        feed.write_entry(feed.victim.leaf, mlid, {1})
    feed.write_entry(feed.steady.leaf, feed.mlid, {1})
    report = feed.report()
    assert sorted((incident["where"]["node"], len(incident["findings"]))
                  for incident in report["incidents"]) == [("leaf1", 1), ("leaf2", 2)]
    assert all(found["first"] and found["last"] for found in report["findings"])


def test_refusals_are_one_incident_for_each_reason(tmp_path):
    feed = Feed(tmp_path)
    for host, fields in zip(feed.hosts[3:], ({"qkey": 7}, {"qkey": 7}, {"sl": 2})):
        feed.join(host, GROUP, status=INVALID, **fields)
    assert sorted(len(incident["findings"]) for incident in feed.report()["incidents"]) == [1, 2]


@pytest.mark.parametrize("away, severity", [(1, "info"), (30, "error"), (None, "error")])
def test_an_sm_that_is_soon_back_is_no_fault(tmp_path, away, severity):
    feed = Feed(tmp_path)
    feed.join(feed.bystander, GROUP, status=UNSUPPORTED)
    if away:
        feed.wait(away)
        feed.join(feed.bystander, GROUP)
    assert [(found["code"], found["severity"]) for found in feed.report()["findings"]] == [("sm-absent", severity)]


@pytest.mark.parametrize("group, lost", [(OTHER, False), ("ff12:4001:ffff::f01:102", True)], ids=["ipoib", "verbs"])
def test_only_ipoib_joins_again_by_itself_when_it_next_sends(tmp_path, group, lost):
    feed = Feed(tmp_path)
    feed.join(feed.bystander, group, SEND_ONLY_FULL)
    feed.start_sm()
    for host in feed.hosts[:3]:
        feed.join(host, BROADCAST)
        feed.join(host, GROUP)
    assert codes(feed.report()) == ({"membership-lost"} if lost else set())


@needs_shared
@pytest.mark.parametrize("names", [("a.txt", "b.txt"), ("b.txt", "a.txt")])
@pytest.mark.parametrize("second", ["fts-after.txt", "fts-before.txt"])
def test_of_two_dumps_that_differ_neither_wins(tmp_path, names, second):
    given = SHARED / "cases/everyday/tables-before-and-after/in"
    for source, name in zip(("fts-before.txt", second), names):
        shutil.copyfile(given / source, tmp_path / name)
    report = analyze(given / "topology.txt", given / "opensm-sa.dump", tmp_path)
    differ = second == "fts-after.txt"
    assert (report["verdict"], codes(report)) == ("inconclusive" if differ else "healthy", set())
    assert [bool(re.search(r"leaf2.*a\.txt.*b\.txt", one["question"]))
            for one in report["open_questions"]] == [True] * differ
