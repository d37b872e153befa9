"""Joins and leaves at a real OpenSM, recorded by `mcscope run` and checked against OpenSM's own view."""
import pytest

from tests.lab.opensm import mads
from tests.lab.opensm.checks import SM_FILE, assert_agrees, findings, keep_sample, row
from tests.lab.opensm.lab import DEFAULT_PARTITION, running_lab
from tests.lab.opensm.mads import BROADCAST, FULL, NON_MEMBER, SEND_ONLY, SEND_ONLY_FULL, ipoib_mgid
from tests.lab.opensm.topology import HOSTS, gid_of, guid_of
from tests.lab.opensm.wires import Wires
from tests.support.harness import alarms, analyze, codes

pytestmark = pytest.mark.lab

FEED = ipoib_mgid("239.1.1.1")
OTHER = ipoib_mgid("239.1.1.2")
INVALID, NO_RESOURCES, TOO_FEW_COMPONENTS = 0x0200, 0x0100, 0x0600


def finish(lab, *more, arguments=()):
    """Stops the SM. Returns the inputs and their report, which must agree with what the SM held."""
    truth = lab.groups()
    lab.stop_sm()
    inputs = [lab.folder / SM_FILE, *(lab.folder / name for name in more)]
    report = analyze(*inputs, *arguments)
    assert_agrees(report, truth)
    return inputs, report


def test_healthy_subnet(tmp_path):
    with running_lab(tmp_path, record=SM_FILE) as lab:
        wires = Wires(lab, "node01", "node02", "node03")
        mlid = lab.join("node02", FEED)[0].mlid
        for host, state in [("node03", FULL), ("node04", NON_MEMBER), ("node05", SEND_ONLY), ("node06", FULL),
                            ("node01", SEND_ONLY_FULL)]:
            assert lab.join(host, FEED, state=state)[0].status == 0
        lab.leave("node06", FEED)
        lab.join("node07", OTHER)
        lab.leave("node07", OTHER)
        copies = wires.send("node01", FEED, mlid, 50)
        _, report = finish(lab, *wires.save())
    assert (codes(report), report["verdict"]) == (set(), "healthy")
    for host in "node02", "node03":
        assert row(report, FEED, host)["received"] == copies[host] == 50


def test_each_refusal_has_its_cause(tmp_path):
    members = ", ".join(f"{guid_of(host) + 1:#x}=full" for host in HOSTS[:3])
    partitions = (f"{DEFAULT_PARTITION}feed=0x20, ipoib, rate=7, mtu=4 : {members};\n"
                  "jumbo=0x10, ipoib, rate=7, mtu=5 : ALL=full;\n")
    with running_lab(tmp_path, record=SM_FILE, partitions=partitions, slow_hosts=["node05"]) as lab:
        private, jumbo = ipoib_mgid("255.255.255.255", 0x8020), ipoib_mgid("255.255.255.255", 0x8010)
        lab.join("node01", FEED, private)
        statuses = [
            lab.join("node02", jumbo, create=False)[0].status,
            lab.join("node03", OTHER, create=False)[0].status,
            lab.join("node04", private, create=False)[0].status,
            lab.join("node05", FEED, create=False)[0].status,
            lab.join("node06", FEED, qkey=0x1234567)[0].status,
            lab.join("node07", OTHER, state=SEND_ONLY, create=False)[0].status,
        ]
        assert statuses == [INVALID, TOO_FEW_COMPONENTS, INVALID, INVALID, INVALID, INVALID]
        lab.snapshot("snapshot.pcapng")  # nobody could join the jumbo group, so only this shows its MTU
        _, report = finish(lab, "snapshot.pcapng")
    causes = {join["gid"]: join["cause"] for join in report["joins"] if join["result"] == "rejected"}
    assert causes == dict(zip(map(gid_of, HOSTS[2:]), ["mtu", "components", "pkey", "rate", "qkey", "no-such-group"]))
    assert codes(report) == {"join-rejected"}
    routine = [finding["gid"] for finding in report["findings"] if finding["severity"] == "info"]
    assert routine == [gid_of("node07")]
    assert alarms(analyze(tmp_path / "opensm.log")) == {"join-rejected"}


def test_slow_link_is_refused(tmp_path):
    with running_lab(tmp_path, record=SM_FILE, slow_hosts=["node05"]) as lab:
        statuses = [lab.join(host, BROADCAST, create=False)[0].status for host in ("node04", "node05", "node06")]
        assert statuses == [0, INVALID, 0]
        inputs, report = finish(lab)
    finding, = report["findings"]
    assert (finding["code"], finding["gid"]) == ("join-rejected", gid_of("node05"))
    assert "node05" in finding["summary"]
    keep_sample("join-rejected", """node05's link has come up at SDR. The broadcast group's rate is 40 Gb/s, so the SA
                refuses its join with the status that it also uses for MTU, P_Key and Q_Key.""", inputs, report)


def test_lost_request(tmp_path):
    with running_lab(tmp_path, record=SM_FILE) as lab:
        lab.join("node01", FEED)
        lab.join("node04", BROADCAST, record="node04-before.pcapng")
        lab.console('Error "leaf1"[2] 100')  # all that node04 sends
        request = mads.member_request(mads.SET, FEED, gid_of("node04"))
        assert lab.send("node04", [request], tries=3, record="node04.pcapng") == [None]
        lab.console('Error "leaf1"[2] 0')
        inputs, report = finish(lab, "node04-before.pcapng", "node04.pcapng")
    assert [join["result"] for join in report["joins"]] == ["ok", "ok", "unanswered"]
    finding, = report["findings"]
    assert (finding["code"], finding["gid"], finding["mgid"]) == ("join-unanswered", gid_of("node04"), FEED)
    keep_sample("join-unanswered", """node04 joins the broadcast group. Then its link drops all packets, and none of
                its three requests for 239.1.1.1 reaches the SM.""", inputs, report)


def test_one_time_out_is_enough_to_call_a_join_unanswered(tmp_path):
    """The kernel repeats a request below the tap, so the file holds it once."""
    with running_lab(tmp_path) as lab:
        lab.console('Error "leaf1"[2] 100')
        lab.send("node04", [mads.member_request(mads.SET, FEED, gid_of("node04"))], record="node04.pcapng")
    report = analyze(tmp_path / "node04.pcapng")
    assert [join["result"] for join in report["joins"]] == ["unanswered"]
    assert codes(report) == {"join-unanswered"}


@pytest.mark.parametrize("sample, pool", [("mlid-exhausted", 64), ("cases/vanishing-groups", 1024)])
def test_one_node_leaks_the_pool(tmp_path, sample, pool):
    leaked = pool - 1 - 5  # less the broadcast group and what is left for the second node
    with running_lab(tmp_path, record=SM_FILE, mlids=pool) as lab:
        first = lab.join("node01", *(ipoib_mgid(f"239.10.{n // 256}.{n % 256}") for n in range(leaked)))
        second = lab.join("node02", *(ipoib_mgid(f"239.20.0.{n}") for n in range(8)))
        assert {reply.status for reply in first} == {0}
        assert [reply.status for reply in second] == [0] * 5 + [NO_RESOURCES] * 3
        inputs, report = finish(lab)
    finding, = report["findings"]
    assert (finding["code"], finding["gid"]) == ("mlid-exhausted", gid_of("node01"))
    assert "node01" in finding["summary"]
    assert [join["cause"] for join in report["joins"] if join["result"] == "rejected"] == ["mlid-exhausted"] * 3
    keep_sample(sample, f"""The switches hold {pool:,} MLIDs. A program on node01 joins {leaked:,} groups and leaves
                none. node02 then gets five groups and is refused the next three, although the fault is not its
                own.""", inputs, report)


@pytest.mark.parametrize("left, cause", [(0, "mlid-exhausted"), (2, "mlid-exhausted"), (30, "unknown")])
def test_a_later_snapshot_convicts_a_pool_that_is_still_nearly_full(tmp_path, left, cause):
    groups = [ipoib_mgid(f"239.10.0.{n}") for n in range(63)]
    with running_lab(tmp_path, mlids=64) as lab:
        lab.join("node01", *groups)
        assert lab.join("node02", FEED, record="node02.pcapng")[0].status == NO_RESOURCES
        lab.leave("node01", *groups[:left])
        lab.sweep()
        lab.snapshot("fabric.pcapng")
    report = analyze(tmp_path / "node02.pcapng", tmp_path / "fabric.pcapng")
    assert [join["cause"] for join in report["joins"]] == [cause]
    assert alarms(report) == {"join-rejected" if cause == "unknown" else cause}


def test_one_leave_ends_two_joins(tmp_path):
    with running_lab(tmp_path, record=SM_FILE) as lab:
        wires = Wires(lab, "node01", "node04")
        mlid = lab.join("node01", FEED)[0].mlid
        lab.join("node04", FEED)
        lab.join("node04", FEED)
        before = wires.send("node01", FEED, mlid, 20)
        lab.leave("node04", FEED)
        after = wires.send("node01", FEED, mlid, 30)
        assert (before["node04"], after["node04"]) == (20, 0)
        _, report = finish(lab, *wires.save())
    assert codes(report) == {"shared-join-left"}
    assert row(report, FEED, "node04")["causes"] == {"shared-join-left": 30}


def test_sm_restart_loses_who_does_not_join_again(tmp_path):
    with running_lab(tmp_path, record="sm-before.pcapng.zst") as lab:
        for host in "node01", "node02", "node03":
            lab.join(host, FEED)
        lab.sweep()
        lab.stop_sm()
        lab.start_sm(record=SM_FILE)
        for host in "node01", "node02":
            lab.join(host, FEED)
        inputs, report = finish(lab, "sm-before.pcapng.zst")
    finding, = report["findings"]
    assert (finding["code"], finding["gid"]) == ("membership-lost", gid_of("node03"))
    keep_sample("membership-lost", """Three hosts are in 239.1.1.1 when OpenSM is killed and started again. node01 and
                node02 join again; node03 does not.""", inputs, report)


@pytest.mark.parametrize("joins_again", [False, True])
def test_port_bounce(tmp_path, joins_again):
    with running_lab(tmp_path, record=SM_FILE) as lab:
        for host in "node01", "node02", "node03":
            lab.join(host, FEED)
        for command in "Unlink", "ReLink":
            lab.console(f'{command} "node03"')
            lab.sweep()
            lab.sweep()
        if joins_again:
            lab.join("node03", FEED)
        _, report = finish(lab)
    assert alarms(report) == (set() if joins_again else {"membership-lost"})


def test_last_full_member_takes_the_group_along(tmp_path):
    with running_lab(tmp_path, record=SM_FILE) as lab:
        lab.join("node01", FEED)
        lab.join("node02", FEED, state=NON_MEMBER)
        lab.leave("node01", FEED)
        assert FEED not in lab.groups()
        inputs, report = finish(lab)
    assert alarms(report) == {"group-deleted"}
    keep_sample("group-deleted", """node02 listens to 239.1.1.1 as a non-member. node01, the only full member, leaves,
                and the SM deletes the group under node02.""", inputs, report)


@pytest.mark.parametrize("listens", [True, False])
def test_send_only_member(tmp_path, listens):
    arguments = ["--expect", "239.1.1.1=node03"] if listens else []
    with running_lab(tmp_path, record=SM_FILE) as lab:
        wires = Wires(lab, "node01", "node02", "node03")
        mlid = lab.join("node01", FEED)[0].mlid
        lab.join("node02", FEED)
        lab.join("node03", FEED, state=SEND_ONLY_FULL)
        wires.send("node01", FEED, mlid, 20)
        inputs, report = finish(lab, *wires.save(), arguments=arguments)
    assert [finding["gid"] for finding in report["findings"]] == ([gid_of("node03")] if listens else [])
    if listens:
        assert codes(report) == {"send-only-member"}
        keep_sample("send-only-member", """node03 is meant to listen to 239.1.1.1, as `--expect` says, but joined it to
                    send only. This OpenSM forwards to such ports all the same; the specification does not promise
                    it.""", inputs, report, arguments)


def test_sender_and_receiver_in_different_partitions(tmp_path):
    partitions = f"{DEFAULT_PARTITION}feed=0x10, ipoib, rate=7, mtu=4 : ALL=full;\n"
    sent_to = ipoib_mgid("239.1.1.1", pkey=0x8010)
    with running_lab(tmp_path, record=SM_FILE, partitions=partitions) as lab:
        wires = Wires(lab, "node01", "node02")
        lab.join("node02", FEED)
        mlid = lab.join("node01", sent_to, state=SEND_ONLY_FULL)[0].mlid
        assert not wires.send("node01", sent_to, mlid, 20)
        _, report = finish(lab, *wires.save())
    assert codes(report) == {"similar-group"}
    assert "0x8010" in findings(report, "similar-group")[0]["summary"]
