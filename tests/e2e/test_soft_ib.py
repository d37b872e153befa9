"""What the kernel's own InfiniBand stack does, on recordings of a software fabric."""
import os
import subprocess
import sys

import pytest

from tests.support.harness import MCSCOPE, ROOT, SAMPLES, SHARED, analyze, codes, needs_shared

DATA = ROOT / "tests/e2e/data/soft-ib"
REFUSED = "[  122.147050] ib0: multicast join failed for ff12:401b:ffff:0000:0000:0000:0f01:{}, status -22\n"


def recorded(scenario, *parts):
    return [DATA / scenario / part for part in parts or ("capture",)]


def column(report, name):
    return {row["point"]: row[name] for row in report["deliveries"] if row["place"] != "socket"}


@pytest.mark.parametrize("group", [None, "239.1.1.1", "ff12:401b:ffff::f01:101"])
def test_a_datagram_that_waited_for_the_senders_join_is_sent_once(group):
    report = analyze(*recorded("ipoib-switch-drop"), *(("--group", group) if group else ()))
    assert codes(report) == {"fabric-loss"}
    assert column(report, "received") == {"h1": 200, "h2": 200, "h3": 192}
    assert not any(column(report, "duplicated").values())


def test_igmp_and_router_solicitations_on_a_cable_are_no_feeds():
    report = analyze(*recorded("ipoib-healthy", "links"))
    assert (report["verdict"], [row["sent"] for row in report["deliveries"]]) == ("healthy", [200] * 3)


def test_an_mgid_of_another_partition_names_none_of_the_datagrams():
    assert not analyze(*recorded("ipoib-healthy", "links"), "--group", "ff12:401b:8001::f01:101")["deliveries"]


def test_a_default_capture_cannot_vouch_for_verbs_programs():
    for inputs in (recorded("cm-switch-drop"), recorded("cm-switch-drop", "capture/h3.pcapng.zst")):
        report = analyze(*inputs)
        assert report["verdict"] == "inconclusive"
        assert any("--backend mirror" in question["settle"] for question in report["open_questions"])
        assert [(entry["checked"], "h3" in entry["points"])
                for entry in report["coverage"] if entry["stage"] == "qp"] == [(False, True)]


@pytest.mark.parametrize("parts, count", [(("snapshot",), 1), (("capture", "snapshot"), 1),
                                          (("capture", "run", "snapshot"), 138)])
def test_a_capture_that_outlasts_the_programs_hides_no_broken_route(parts, count):
    report = analyze(*recorded("cm-route-missing", *parts))
    assert [(found["code"], found["count"]) for found in report["findings"]] == [("route-missing", count)]
    assert [incident["where"] for incident in report["incidents"]] == [{"node": "s1", "port": 8}]


def test_two_limited_members_do_not_hear_each_other():
    report = analyze(*recorded("ipoib-limited-members", "capture", "snapshot"))
    assert [(found["code"], found["point"]) for found in report["findings"]] == [("pkey-mismatch", "h3")]


def test_the_sm_under_run_beside_a_capture_shows_each_join_once():
    alone, both = (analyze(*recorded("cm-run-opensm", *parts)) for parts in (("capture",), ("capture", "run")))
    feed = [[(join["gid"], join["result"]) for join in report["joins"] if join["mgid"].startswith("ff12:4001")]
            for report in (alone, both)]
    assert feed[0] == feed[1] and len(feed[0]) == 6
    assert both["verdict"] == "healthy"
    assert {entry["stage"]: entry["points"] for entry in both["coverage"]
            if entry["checked"] and entry["stage"] in ("join", "route", "qp")} == {
        "join": ["h1", "h2", "h3"], "route": ["h1", "h3"], "qp": ["h1", "h3"]}


def test_a_dead_sm_is_one_incident_that_explains_every_receiver():
    report = analyze(SAMPLES / "sm-absent")
    assert [incident["code"] for incident in report["incidents"]] == ["sm-absent"]
    assert column(report, "causes") == {"h1": {"sm-absent": 200}, "h2": {}, "h3": {"sm-absent": 200}}


def test_hosts_that_join_again_are_charged_the_gap():
    report = analyze(*recorded("ipoib-sm-restart"))
    assert [(found["point"], found["count"], found["summary"].rpartition("and ")[2][:14])
            for found in report["findings"]] == [("h1", 13, "joined again 4"), ("h3", 14, "joined again 4")]
    assert [incident["code"] for incident in report["incidents"]] == ["membership-lost"]


def test_an_rdma_cm_listener_is_not_in_the_sockets_group():
    report = analyze(*recorded("ipoib-to-verbs"))
    assert [(found["code"], found["point"]) for found in report["findings"]] == [("similar-group", "h3")]


@needs_shared
def test_the_shared_cases_hold():
    done = subprocess.run([sys.executable, SHARED / "cases/check", "infiniband", "tables-before-and-after"],
                          env={**os.environ, "MCSCOPE_BIN": str(MCSCOPE.parent)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("scenario, code", [
    ("ipoib-dead-sm-leave", "sm-absent"), ("ipoib-dead-sm-join", "sm-absent"), ("ipoib-hung-sm", "join-unanswered")])
def test_the_sms_own_host_tells_a_dead_sm_from_one_that_hangs(scenario, code):
    assert codes(analyze(*recorded(scenario))) == {code}


@pytest.mark.parametrize("group, confidences", [("0301", []), ("0909", ["possible"])])
def test_the_kernels_line_about_a_join_that_met_no_sm_is_no_refusal(tmp_path, group, confidences):
    (tmp_path / "dmesg").write_text(REFUSED.format(group))
    findings = analyze(*recorded("ipoib-dead-sm-join"), tmp_path / "dmesg")["findings"]
    assert [found["confidence"] for found in findings if found["code"] != "sm-absent"] == confidences
    assert ("status -22" in str(findings[0]["evidence"])) == (not confidences)


@pytest.mark.parametrize("with_snapshot", [False, True])
def test_a_snapshot_is_advised_only_if_there_is_none(tmp_path, with_snapshot):
    (tmp_path / "dmesg").write_text(REFUSED.format("0909"))
    report = analyze(tmp_path / "dmesg", *recorded("ipoib-limited-members", "snapshot") * with_snapshot)
    fix, = (found["fix"] for found in report["findings"] if found["code"] == "join-rejected")
    assert ("mcscope snapshot" in fix, "mcscope capture" in fix) == (not with_snapshot, with_snapshot)


@pytest.mark.parametrize("scenario, blamed, asked", [
    ("cm-sender-beside-listener", [], True), ("cm-sender-beside-listener-mirror", [], False),
    ("cm-unattached-mirror", [772], False)])
def test_a_qp_without_an_attach_is_blamed_only_if_it_is_seen_not_to_send(scenario, blamed, asked):
    report = analyze(*recorded(scenario))
    assert [(found["code"], found["qpn"]) for found in report["findings"]] == [("qp-not-attached", n) for n in blamed]
    assert any("without an attach" in one["question"] for one in report["open_questions"]) == asked
    assert report["verdict"] == ("faults" if blamed else "inconclusive")


def test_a_retry_that_crosses_a_slow_sms_reply_is_no_lost_reply_and_no_second_join():
    report = analyze(*recorded("ipoib-slow-sm", "capture", "run"), "--group", "239.1.30.1")
    assert (codes(report), column(report, "received")) == (set(), {"h1": 100})
    # One before the SM's restart, and one after it.
    own = [(join["op"], join["result"]) for join in report["joins"] if join["gid"].endswith(":101")]
    assert own == [("join", "ok"), ("join", "ok"), ("leave", "ok")]


@pytest.mark.parametrize("scenario, sent, dropped, advice", [
    ("ipoib-sender-rejoin", 100, 30, "look in the SM's log"), ("ipoib-queue-overflow", 120, 36, "join the group from")])
def test_what_ipoib_drops_while_it_joins_is_the_senders_loss(scenario, sent, dropped, advice):
    report = analyze(*recorded(scenario))
    assert column(report, "received") == {"h2": sent, "h3": sent - dropped}
    [found] = report["findings"]
    assert (found["code"], found["point"], found["count"]) == ("sender-drop", "h2", dropped)
    assert found["fix"].startswith(advice)
