"""Captures of a real OpenSM, against its own view."""
import json

import pytest

from tests.support.harness import SHARED, alarms, analyze, codes, mcscope, needs_shared

pytestmark = needs_shared
FOLDER = SHARED / "captures" / "opensm"
SCENARIOS = {
    "duplicate-join": {"shared-join-left"},
    "healthy": set(),
    "join-timeout": {"join-unanswered"},
    "mlid-exhaustion": {"mlid-exhausted"},
    "mlid-reuse": {"group-deleted"},
    "mlid-shared": {"mlid-shared"},
    "qos-agree": set(),
    "qos-mismatch": set(),
    "reject-components": {"join-rejected"},
    "reject-mtu": {"join-rejected"},
    "reject-pkey": {"join-rejected"},
    "reject-qkey": {"join-rejected"},
    "reject-rate": {"join-rejected"},
    "sm-restart": {"membership-lost"},
}
CAUSES = {"mlid_exhausted": "mlid-exhausted", "insufficient_components": "components", "group_mtu_exceeds_port": "mtu",
          "group_rate_exceeds_port": "rate", "port_not_in_partition": "pkey", "qkey_differs_from_group": "qkey",
          "group_does_not_exist": "no-such-group"}


def truth_of(name):
    return json.loads((FOLDER / name / "truth.json").read_text())


def memberships(groups, key):
    return {group["mgid"]: (group["mlid"], {member[key]: member["join_state"] for member in group["members"]})
            for group in groups if group["members"]}


@pytest.mark.parametrize("inputs", ["*.pcap*", "sm.pcap*", "*"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_groups_causes_and_findings_are_opensms(name, inputs):
    truth = truth_of(name)
    report = analyze(*([FOLDER / name] if inputs == "*" else sorted((FOLDER / name).glob(inputs))))
    assert memberships(report["groups"], "gid") == memberships(truth["groups"], "port_gid")
    asked = sum(operation["op"] in ("join", "leave") for operation in truth["operations"])
    never_arrived = sum(join["cause"] == "request_dropped" for join in truth["timed_out_joins"])
    assert len(report["joins"]) == asked - (never_arrived if inputs == "sm.pcap*" else 0)
    refused = sorted((join["gid"], join["mgid"], join["status"], join["cause"])
                     for join in report["joins"] if join["result"] == "rejected")
    assert refused == sorted((join["port_gid"], join["mgid"], join["status"], CAUSES[join["cause"]])
                             for join in truth["rejected_joins"] + truth["rejected_leaves"])
    assert codes(report) - {"sl-mismatch"} == SCENARIOS[name]


@pytest.mark.parametrize("name", SCENARIOS)
def test_text_alone_gives_the_members_and_sound_routes(name):
    report = analyze(*(FOLDER / name / file for file in ("topology.txt", "opensm-sa.dump", "dump_fts-M.txt")))
    assert memberships(report["groups"], "gid") == memberships(truth_of(name)["groups"], "port_gid")
    assert alarms(report) == ({"slow-link"} if name == "reject-rate" else set())


def test_healthy_is_healthy():
    assert analyze(*(FOLDER / "healthy").glob("*.pcap"))["verdict"] == "healthy"


@pytest.mark.parametrize("name", ["healthy", "duplicate-join", "join-timeout"])
def test_clients_alone_show_their_own_faults(name):
    assert codes(analyze(*(FOLDER / name).glob("client-*.pcap"))) == SCENARIOS[name]


def test_each_unanswered_join_says_where_it_died():
    report = analyze(*(FOLDER / "join-timeout").glob("*.pcap"))
    summaries = {finding["gid"]: finding["summary"] for finding in report["findings"]}
    words = {"request_dropped": "never reached the SM", "response_dropped": "lost on its way back"}
    lost = truth_of("join-timeout")["timed_out_joins"]
    assert {join["gid"] for join in report["joins"] if join["result"] == "unanswered"} == {join["port_gid"]
                                                                                           for join in lost}
    for join in lost:
        assert words[join["cause"]] in summaries[join["port_gid"]]


def test_the_leaker_is_named():
    truth = truth_of("mlid-exhaustion")
    report = analyze(FOLDER / "mlid-exhaustion" / "sm.pcap.zst")
    [finding] = report["findings"]
    assert finding["gid"] == next(port["port_gid"] for port in truth["ports"] if port["host"] == truth["leaker"])
    assert truth["leaker"] in finding["summary"]
    assert report["mlid_pool"]["size"] == report["mlid_pool"]["used"] == truth["multicast_fdb_cap"]


def test_the_timeline_shows_an_mlid_change():
    text = mcscope("analyze", "--timeline", FOLDER / "mlid-reuse" / "sm.pcap").stdout
    assert text.index("leaves") < text.index("is deleted") < text.index("it had 0xc002")
