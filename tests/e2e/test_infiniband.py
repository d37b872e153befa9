"""The Join and Route findings, each beside a healthy twin, on a scripted subnet that also carries data."""
import pytest

from tests.support.harness import alarms, analyze, codes, mcscope
from tests.support.scripted_subnet import (BROADCAST, FULL, GET, INVALID, NO_RESOURCES, NON_MEMBER, SEND_ONLY,
                                           SEND_ONLY_FULL, SET, TO_JOIN, TOO_FEW_COMPONENTS, Subnet, ipoib_group,
                                           one_port_limited)

GROUP, OTHER = ipoib_group(0x101), ipoib_group(0x102)
both_ways = pytest.mark.parametrize("faulty", [True, False], ids=["faulty", "twin"])


class Feed(Subnet):
    """`sender` sends to GROUP, and `steady` and `victim` are recorded, each on a leaf of its own."""

    def __init__(self, folder, victim_joins=True):
        super().__init__()
        self.folder = folder
        self.sender, self.steady, self.victim, self.bystander = self.hosts[:4]
        self.record(self.sender, self.steady, self.victim)
        self.start_sm()
        for host in self.hosts[:3]:
            self.join(host, BROADCAST)
        for host in self.hosts[:3 if victim_joins else 2]:
            self.join(host, GROUP)
        self.wait(3)
        self.mlid = self.groups[GROUP].mlid

    def feed(self, count=10, **options):
        self.send(self.sender, GROUP, count, **options)

    def report(self, *arguments):
        return analyze(*self.save(self.folder), *arguments)


@pytest.fixture
def feed(tmp_path):
    return Feed(tmp_path)


@pytest.fixture
def waiting(tmp_path):
    return Feed(tmp_path, victim_joins=False)


def row(report, point="host2"):
    [found] = [delivery for delivery in report["deliveries"]
               if delivery["point"] == point and delivery["mgid"] == GROUP]
    return found


def check(report, faulty, code, missing=10):
    assert alarms(report) == ({code} if faulty else set())
    assert row(report)["causes"] == ({code: missing} if faulty and missing else {})


def causes(report):
    return [join["cause"] for join in report["joins"] if join["result"] == "rejected"]


def test_an_orderly_leave_is_no_loss(feed):
    feed.feed()
    feed.leave(feed.victim, GROUP)
    feed.feed(7)
    report = feed.report()
    assert (report["verdict"], row(report)["received"], row(report)["not_member"]) == ("healthy", 10, 7)


@both_ways
def test_one_leave_ends_two_joins(feed, faulty):
    state = FULL if faulty else NON_MEMBER
    feed.join(feed.victim, GROUP, state)
    feed.feed()
    feed.leave(feed.victim, GROUP, state)
    feed.feed()
    check(feed.report(), faulty, "shared-join-left")


def test_a_join_after_a_time_out_is_not_a_second_user(waiting):
    waiting.join(waiting.victim, GROUP, lost="reply")
    waiting.join(waiting.victim, GROUP)
    waiting.leave(waiting.victim, GROUP)
    assert codes(waiting.report()) == {"join-unanswered"}


def test_two_programs_may_use_the_same_lower_id(waiting):
    for agent in (1, 2):
        waiting.join(waiting.victim, GROUP, transaction=agent << 32 | 1)
    waiting.leave(waiting.victim, GROUP)
    assert codes(waiting.report()) == {"shared-join-left"}


@both_ways
def test_a_port_bounces(feed, faulty):
    feed.feed()
    feed.port_info(feed.victim.leaf.route, GET, feed.victim, state=1, number=feed.victim.port)
    del feed.groups[GROUP].members[feed.victim]
    feed.route(feed.groups[GROUP])
    feed.port_info(feed.victim.leaf.route, GET, feed.victim, number=feed.victim.port)
    feed.join(feed.victim, BROADCAST)
    if not faulty:
        feed.join(feed.victim, GROUP)
    feed.feed()
    check(feed.report(), faulty, "membership-lost")


@both_ways
@pytest.mark.parametrize("sign", ["discovery", "sm_info", "reregister"])
def test_the_sm_restarts(feed, sign, faulty):
    feed.sm_info(5000)
    feed.wait(1)
    feed.forget_groups()
    if sign == "discovery":
        feed.start_sm()
    elif sign == "sm_info":
        feed.sm_info(3)
    else:
        for host in feed.hosts:
            feed.port_info(host.route, SET, host, reregister=True)
    for host in feed.hosts[:2 if faulty else 3]:
        feed.join(host, BROADCAST)
        feed.join(host, GROUP)
    findings = feed.report()["findings"]
    assert [(found["code"], found["gid"], found["count"])
            for found in findings] == [("membership-lost", feed.victim.gid, 2)] * faulty


def test_a_client_alone_learns_of_the_loss_from_its_refused_leave(feed):
    feed.forget_groups()
    feed.leave(feed.victim, GROUP)
    assert codes(analyze(feed.save(feed.folder)[-1])) == {"membership-lost"}


@both_ways
def test_the_last_full_member_leaves(waiting, faulty):
    waiting.join(waiting.victim, GROUP, NON_MEMBER if faulty else FULL)
    waiting.feed()
    for host in (waiting.sender, waiting.steady):
        waiting.leave(host, GROUP)
    for host in (waiting.sender, waiting.steady):
        waiting.join(host, GROUP)
    waiting.feed()
    check(waiting.report(), faulty, "group-deleted")


def test_a_notice_tells_a_client_that_its_group_is_gone(waiting):
    waiting.join(waiting.victim, GROUP, SEND_ONLY)
    waiting.announce_deletion(waiting.victim, GROUP)
    assert codes(analyze(waiting.save(waiting.folder)[-1])) == {"group-deleted"}


@both_ways
def test_a_listener_joins_to_send_only(waiting, faulty):
    waiting.join(waiting.victim, GROUP, SEND_ONLY if faulty else NON_MEMBER)
    waiting.feed()
    check(waiting.report("--expect", f"{GROUP}=host2"), faulty, "send-only-member", missing=0)


@both_ways
@pytest.mark.parametrize("similar, difference", [
    ("ff12:4001:ffff::f01:101", "signature"), ("ff15:401b:ffff::f01:101", "scope"),
    ("ff12:401b:8010::f01:101", "P_Key")])
def test_a_receiver_joins_a_similar_group(waiting, similar, difference, faulty):
    waiting.join(waiting.victim, similar)
    if not faulty:
        waiting.join(waiting.bystander, similar, SEND_ONLY_FULL)
    waiting.feed()
    findings = waiting.report()["findings"]
    assert [(found["code"], difference in found["summary"]) for found in findings] == [("similar-group", True)] * faulty


@both_ways
def test_a_sender_keeps_its_old_mlid(feed, faulty):
    feed.feed()
    for host in feed.hosts[:3]:
        feed.leave(host, GROUP)
    feed.join(feed.bystander, OTHER)
    for host in feed.hosts[:3]:
        feed.join(host, GROUP)
    feed.feed(mlid=feed.mlid if faulty else 0)
    check(feed.report(), faulty, "mlid-stale")


@both_ways
def test_a_sender_outlives_its_group(feed, faulty):
    for host in feed.hosts[:3]:
        feed.leave(host, GROUP)
    if faulty:
        feed.join(feed.bystander, OTHER)
    feed.feed(mlid=feed.mlid)
    assert alarms(feed.report()) == ({"mlid-stale"} if faulty else set())


@both_ways
def test_groups_share_an_mlid(feed, faulty):
    first, second = (OTHER, ipoib_group(3)) if faulty else ("ff12:601b:ffff::1:ff00:1", "ff12:601b:ffff::1:ff00:2")
    feed.join(feed.steady, first)
    feed.join(feed.victim, second, mlid=feed.groups[first].mlid)
    assert [(found["code"], found["severity"])
            for found in feed.report()["findings"]] == [("mlid-shared", "warning" if faulty else "info")]


@both_ways
@pytest.mark.parametrize("switch, ports, words",
                         [("leaf", {1}, "leaf2 lacks port 4"), ("spine", {1, 2}, "spine0 lacks port 3")])
def test_a_table_lacks_a_port(feed, switch, ports, words, faulty):
    feed.feed()
    target = feed.victim.leaf if switch == "leaf" else feed.spines[0]
    feed.write_entry(target, feed.mlid if faulty else feed.mlid + 1, ports)
    feed.feed()
    report = feed.report()
    check(report, faulty, "route-missing")
    assert [(found["gid"], found["count"], words in found["summary"])
            for found in report["findings"]] == [(feed.victim.gid, 10, True)] * faulty


@both_ways
def test_the_order_of_many_table_writes_is_kept(feed, faulty):
    """They are worked in by batches, and the last one decides."""
    for write in range(40_000 + faulty):
        feed.write_entry(feed.victim.leaf, feed.mlid, {1, feed.victim.port} if write % 2 else {1})
    feed.feed()
    check(feed.report(), faulty, "route-missing")


def test_a_table_that_is_mended_still_explains_its_hole(feed):
    feed.feed()
    feed.write_entry(feed.victim.leaf, feed.mlid, {1})
    feed.feed()
    feed.route(feed.groups[GROUP])
    feed.feed()
    report = feed.report()
    check(report, True, "route-missing")
    assert "leaf2 lacks port 4" in report["findings"][0]["summary"]
    way = ["why", feed.folder, "--group", GROUP, "--psn"]
    assert "leaf2 lacks port 4" in mcscope(*way, 15).stdout
    assert "leaf0 > spine0 > leaf2" in mcscope(*way, 25).stdout


def test_a_route_that_is_not_ready_makes_a_late_join(waiting):
    waiting.routes_itself = False
    waiting.join(waiting.victim, GROUP)
    waiting.feed(4)
    waiting.route(waiting.groups[GROUP])
    waiting.feed()
    report = waiting.report()
    assert (codes(report), row(report)["causes"]) == ({"late-join"}, {"late-join": 4})


def test_a_capture_that_ends_before_the_tables_are_written_shows_no_fault(waiting):
    waiting.routes_itself = False
    waiting.join(waiting.victim, GROUP)
    assert not codes(analyze(waiting.sm.save(waiting.folder / "cut.pcap")))


@both_ways
def test_the_tables_loop(feed, faulty):
    feed.write_entry(feed.spines[1], feed.mlid, {1, 3} if faulty else {1})
    feed.write_entry(feed.leaves[0], feed.mlid, {1, 2, feed.sender.port})
    if faulty:
        feed.write_entry(feed.leaves[2], feed.mlid, {1, 2, feed.victim.port})
    feed.feed()
    report = feed.report()
    assert alarms(report) == ({"route-loop"} if faulty else set())
    assert (row(report)["duplicated"] > 0) == faulty


@pytest.mark.parametrize("fields, cause, words", [
    ({"qkey": 7}, "qkey", "Q_Key 0x00000007, and the group has 0x00000b1b"),
    ({"mtu": 3}, "mtu", "exactly 1024, and the group has 2048"),
    ({"rate": 3}, "rate", "exactly 10 Gb/s, and the group has 40 Gb/s"),
    ({"pkey": 0x8001}, "pkey", "P_Key 0x8001, and the group has 0xffff"),
    ({"sl": 2}, "other", "SL 2, and the group has 0"),
    ({}, "unknown", "all fit"),
])
def test_a_refusal_shows_both_values_and_explains_the_loss(waiting, fields, cause, words):
    waiting.join(waiting.victim, GROUP, status=INVALID, **fields)
    waiting.feed()
    report = waiting.report()
    check(report, True, "join-rejected")
    assert causes(report) == [cause]
    assert words in report["findings"][0]["summary"]


def test_a_client_alone_cannot_tell_why(tmp_path):
    subnet = Subnet()
    slow = subnet.hosts[1]
    slow.width = 1
    subnet.record(slow)
    subnet.start_sm()
    subnet.join(subnet.hosts[0], BROADCAST)
    subnet.join(slow, BROADCAST, status=INVALID)
    sm, client = subnet.save(tmp_path)
    assert (causes(analyze(sm, client)), causes(analyze(client))) == (["rate"], ["unknown"])


@pytest.mark.parametrize("state, status, cause, severity", [
    (SEND_ONLY, INVALID, "no-such-group", "info"), (NON_MEMBER, INVALID, "no-such-group", "error"),
    (SEND_ONLY_FULL, TOO_FEW_COMPONENTS, "components", "info"), (FULL, TOO_FEW_COMPONENTS, "components", "error")])
def test_only_a_sender_may_find_no_group(feed, state, status, cause, severity):
    feed.join(feed.victim, OTHER, state, status=status, mask=TO_JOIN)
    report = feed.report()
    assert (causes(report), [found["severity"] for found in report["findings"]]) == ([cause], [severity])


@pytest.mark.parametrize("hours", [0, -3, 5])
@pytest.mark.parametrize("lost, words", [("request", "never reached the SM"), ("reply", "lost on its way back")])
def test_an_unanswered_join_is_placed_whatever_the_clocks(tmp_path, lost, words, hours):
    subnet = Subnet()
    host = subnet.hosts[0]
    subnet.record(host)
    host.capture.clock_offset = hours * 3600 * 10**6
    subnet.start_sm()
    subnet.join(host, BROADCAST)
    subnet.join(host, GROUP, lost=lost)
    report = analyze(*subnet.save(tmp_path))
    assert [join["result"] for join in report["joins"]] == ["ok", "unanswered"]
    assert [words in found["summary"] for found in report["findings"]] == [True]
    assert any(group["mgid"] == GROUP for group in report["groups"]) == (lost == "reply")


@both_ways
def test_a_stalled_sm_reads_all_retries_at_once(waiting, faulty):
    waiting.routes_itself = False
    waiting.join(waiting.bystander, OTHER)
    waiting.sm.records[-2:-1] *= 3 if faulty else 2
    assert codes(waiting.report()) == ({"join-unanswered"} if faulty else set())


@both_ways
def test_a_leak_empties_the_pool(tmp_path, faulty):
    subnet = Subnet(capacity=64)
    subnet.start_sm()
    leaker, victim = subnet.hosts[:2]
    for number in range(60):
        subnet.join(leaker, ipoib_group(number))
    for number in range(5 if faulty else 2):
        subnet.join(victim, ipoib_group(100 + number), status=NO_RESOURCES if number >= 3 else 0)
    report = analyze(*subnet.save(tmp_path))
    assert [(found["code"], found["gid"], found["count"])
            for found in report["findings"]] == [("mlid-exhausted", leaker.gid, 2)] * faulty


def test_no_port_is_blamed_for_groups_that_the_sm_keeps(tmp_path):
    subnet = Subnet(capacity=64)
    subnet.start_sm()
    subnet.join(subnet.hosts[0], GROUP, mlid=0xC03F)
    subnet.join(subnet.hosts[0], OTHER, status=NO_RESOURCES)
    assert [(found["code"], found["gid"])
            for found in analyze(*subnet.save(tmp_path))["findings"]] == [("mlid-exhausted", None)]


@pytest.mark.parametrize("refilled", [0, 6])
def test_a_pool_that_had_room_at_the_refusal_is_not_convicted_by_a_fuller_time(tmp_path, refilled):
    subnet = Subnet(capacity=64)
    subnet.start_sm()
    holder, victim = subnet.hosts[:2]
    for number in range(63):
        subnet.join(holder, ipoib_group(number))
    for number in range(57, 63):
        subnet.leave(holder, ipoib_group(number))
    subnet.join(victim, ipoib_group(500), status=NO_RESOURCES)
    subnet.wait(600)
    for number in range(refilled):
        subnet.join(holder, ipoib_group(100 + number))
    assert "mlid-exhausted" not in causes(analyze(*subnet.save(tmp_path)))


def test_no_resources_alone_does_not_convict_the_pool(feed):
    feed.join(feed.victim, OTHER, status=NO_RESOURCES)
    report = analyze(feed.save(feed.folder)[-1])
    assert (codes(report), causes(report)) == ({"join-rejected"}, ["unknown"])


@pytest.mark.parametrize("with_smps", [True, False])
def test_one_port_stuck_at_5_is_not_put_down_to_the_pool(tmp_path, with_smps):
    subnet = one_port_limited()
    subnet.sm.records = [record for record in subnet.sm.records if with_smps or record[61] != 0x81]
    report = analyze(subnet.sm.save(tmp_path / "sm.pcap"))
    [finding] = report["findings"]
    assert (finding["code"], finding["gid"], set(causes(report))) == ("port-group-limit", subnet.hosts[1].gid,
                                                                      {"other"})
    assert "holds 5 groups" in finding["summary"] and "holds 886" in finding["summary"]


@both_ways
def test_ipoib_lists_a_join_that_never_completed(tmp_path, faulty):
    listing = tmp_path / "ib0_mcg"
    listing.write_text(f"GID: ff12:401b:ffff:0:0:0:f01:101\n  created: 1\n  queuelen: 0\n  complete: no\n"
                       f"  send_only: {'no' if faulty else 'yes'}\n")
    assert any("239.1.1.1" in question["question"] for question in analyze(listing)["open_questions"]) == faulty


@pytest.mark.parametrize("sm_first", [True, False])
def test_a_short_capture_at_the_sm_does_not_answer_a_join_that_timed_out(tmp_path, sm_first):
    subnet = Subnet()
    host = subnet.hosts[0]
    subnet.record(host)
    subnet.forget_groups()
    subnet.routes_itself = False
    subnet.join(host, GROUP, lost="reply")
    files = [subnet.sm.save(tmp_path / "sm.pcap"), host.capture.save(tmp_path / "host0.pcap")]
    report = analyze(*(files if sm_first else reversed(files)))
    assert ([join["result"] for join in report["joins"]], codes(report)) == (["unanswered"], {"join-unanswered"})


@pytest.mark.parametrize("own_limits", [True, False])
def test_a_port_with_its_own_limit_is_no_witness_of_a_full_pool(tmp_path, own_limits):
    subnet = Subnet()
    subnet.forget_groups()
    large, first, second = subnet.hosts[:3]
    for number in range(40):
        subnet.join(large, ipoib_group(number))
    for base, host in ((100, first), (200, second)):
        for number in range(0 if own_limits else 5, 8):
            subnet.join(host, ipoib_group(base + number), status=NO_RESOURCES if number >= 5 else 0)
    report = analyze(*subnet.save(tmp_path))
    assert {(found["code"], found["gid"]) for found in report["findings"]} == (
        {("port-group-limit", first.gid), ("join-rejected", second.gid)} if own_limits
        else {("mlid-exhausted", large.gid)})
    assert causes(report)[-1] == ("unknown" if own_limits else "mlid-exhausted")


@pytest.mark.parametrize("second_holds", [20, 0])
def test_ports_that_are_refused_last_convict_the_pool_only_if_one_holds_nothing(tmp_path, second_holds):
    subnet = Subnet()
    subnet.forget_groups()
    first, second = subnet.hosts[:2]
    subnet.join(second, BROADCAST)
    for number in range(40):
        subnet.join(second if number < second_holds else first, ipoib_group(number))
    for number, host in enumerate((first, second)):
        subnet.join(host, ipoib_group(100 + number), status=NO_RESOURCES)
    assert causes(analyze(*subnet.save(tmp_path))) == ["unknown" if second_holds else "mlid-exhausted"] * 2


def route_findings(report):
    return [(found["code"], found["gid"], found["count"], "for a time" in found["summary"])
            for found in report["findings"]]


def test_a_member_that_was_never_routed_is_one_fault(waiting):
    waiting.routes_itself = False
    waiting.write_entry(waiting.victim.leaf, waiting.mlid, ())
    waiting.join(waiting.victim, GROUP)
    waiting.feed()
    assert route_findings(waiting.report()) == [("route-missing", waiting.victim.gid, 10, False)]


@pytest.mark.parametrize("wiped", [False, True])
def test_one_entry_that_cuts_off_two_members_is_one_fault(feed, wiped):
    feed.feed()
    feed.write_entry(feed.sender.leaf, feed.mlid, () if wiped else {feed.sender.port})
    feed.feed()
    named = feed.sender if wiped else feed.steady
    assert route_findings(feed.report()) == [("route-missing", named.gid, 20, False)]


@pytest.mark.parametrize("fate, code", [({"lost": "request"}, "join-unanswered"),
                                        ({"status": INVALID}, "join-rejected"), ({}, "late-join")])
def test_only_a_join_that_took_effect_is_late(waiting, fate, code):
    waiting.feed()
    waiting.join(waiting.victim, GROUP, **fate)
    waiting.feed()
    report = waiting.report()
    assert (codes(report), row(report)["not_member"]) == ({code}, 10)


@pytest.mark.parametrize("history", ["whole", "late", "cut"])
def test_stray_packets_reach_a_port_that_is_no_member(waiting, history):
    waiting.record(waiting.bystander)
    waiting.join(waiting.bystander, BROADCAST)
    waiting.send(waiting.steady, GROUP, 5)
    waiting.feed()
    for host in (waiting.sender, waiting.steady):
        waiting.leave(host, GROUP)
    if history == "late":
        waiting.sm.records.clear()
    for host in (waiting.victim, waiting.sender):
        waiting.join(host, OTHER)
    for host in (waiting.sender, waiting.steady):
        waiting.join(host, GROUP)
    before_the_strays = len(waiting.sm.records)
    waiting.feed(mlid=waiting.mlid)
    files = waiting.save(waiting.folder)
    if history == "cut":
        del waiting.sm.records[before_the_strays:]
        waiting.sm.save(files[0])
    report = analyze(*files)
    stray = row(report)
    assert (stray["received"], stray["not_member"], stray["unknown"]) == (
        (10, 10, 0) if history == "whole" else (10, 0, 10))
    assert "host3" not in {delivery["point"] for delivery in report["deliveries"]}
