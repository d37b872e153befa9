"""What the kernel's own InfiniBand stack does, on recordings of a software fabric."""
import pytest

from tests.support.harness import ROOT, analyze, codes

DATA = ROOT / "tests/e2e/data/soft-ib"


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
