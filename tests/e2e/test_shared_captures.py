"""The ledger against the truth that the Soft-RoCE lab recorded, and other people's captures."""
import csv
import json

import pytest

from tests.support.harness import SHARED, alarms, analyze, codes, needs_shared

pytestmark = needs_shared
LAB = SHARED / "captures" / "soft-roce"
RAISED = {"app-resend": {"sender-restart"}, "duplicates": {"fabric-duplicate"}, "late-join": {"late-join"},
          "loss": {"fabric-loss"}, "vlan": {"untagged-priority"}}


@pytest.mark.parametrize("folder", sorted(LAB.glob("*")), ids=lambda folder: folder.name)
def test_ledger_equals_the_wire(folder):
    truth = json.loads((folder / "truth.json").read_text())
    report = analyze(folder)
    rows = {(row["mgid"].removeprefix("::ffff:"), row["sender"]["gid"].removeprefix("::ffff:"), row["sender"]["qpn"],
             row["point"]): (row["received"] + row["duplicated"], row["sent"] - row["received"])
            for row in report["deliveries"]}
    if "mckey" in truth:
        assert list(rows.values()) == [(truth["mckey"]["count"], 0)] * len(truth["hosts"])
    else:
        assert rows == {(wire["group"], wire["src"], wire["src_qp"], point): (at["frames"], len(at["missing_psn"]))
                        for wire in truth["wire"] for point, at in wire["at"].items() if at["frames"]}
    assert codes(report) == RAISED.get(folder.name, set())


def test_addresses_settle_two_groups():
    assert analyze(LAB / "two-groups")["verdict"] == "inconclusive"
    report = analyze(LAB / "two-groups", "--address", "h2=10.10.0.2", "--address", "h3=52:54:00:00:00:03")
    assert report["verdict"] == "healthy"


def test_another_groups_psns_are_a_gap_and_not_loss():
    report = analyze(LAB / "two-groups" / "h2.pcap")
    assert [(finding["code"], finding["count"]) for finding in report["findings"]] == [("psn-gap", 99)]
    assert report["verdict"] == "inconclusive"


def test_public_captures_open_whole_without_alarms():
    with (SHARED / "public" / "SOURCES.tsv").open() as listing:
        captures = [row for row in csv.DictReader(listing, delimiter="\t") if row["packets"] != "-"]
    assert len(captures) > 80
    for capture in captures:
        report = analyze(SHARED / "public" / capture["file"])
        assert report["inputs"][0]["packets"] == int(capture["packets"]), capture["file"]
        assert not report["inputs"][0]["cut_short"] and not alarms(report), capture["file"]


def test_ipoibs_arp_and_neighbour_discovery_are_no_feeds():
    report = analyze(SHARED / "public" / "infiniband" / "infiniband.pcap")
    assert (report["findings"], report["deliveries"], report["verdict"]) == ([], [], "inconclusive")
