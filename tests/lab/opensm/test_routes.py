"""MLIDs and the switches' tables under a real OpenSM. Tables are damaged behind its back, as a faulty switch would."""
import time

import pytest

from tests.lab.opensm.checks import SM_FILE, assert_agrees, findings, keep_sample, row
from tests.lab.opensm.lab import running_lab
from tests.lab.opensm.mads import SEND_ONLY, ipoib_mgid
from tests.lab.opensm.topology import SM_HOST, gid_of
from tests.lab.opensm.wires import Wires
from tests.support.harness import alarms, analyze, codes

pytestmark = pytest.mark.lab

FEED = ipoib_mgid("239.1.1.1")
MEMBERS = ("node03", "node01", "node02")  # one on each leaf; the first sends


def join_all(lab):
    mlid = [lab.join(host, FEED)[0].mlid for host in MEMBERS][0]
    lab.groups()
    time.sleep(0.6)  # mcscope trusts no table that is read within half a second of a join
    return mlid


def mail(lab):
    """What an admin would paste, quoted in a reply."""
    commands = [["ibnetdiscover"], ["dump_fts", "-M"], ["cat", "opensm-sa.dump"]]
    pasted = "".join(f"[root@{SM_HOST} ~]# {' '.join(words)}\n{lab.run(SM_HOST, *words).stdout}" for words in commands)
    path = lab.folder / "mail.txt"
    path.write_text("Is anything wrong here?\n\n" + "".join(f"> {line}\n" for line in pasted.splitlines()))
    return path


def test_text_of_a_healthy_subnet(tmp_path):
    with running_lab(tmp_path) as lab:
        join_all(lab)
        truth = lab.groups()
        report = analyze(mail(lab))
    assert_agrees(report, truth)
    assert codes(report) == set()


def test_port_missing_from_a_table(tmp_path):
    with running_lab(tmp_path) as lab:
        wires = Wires(lab, *MEMBERS)
        mlid = join_all(lab)
        lab.set_ports("leaf1", mlid, lab.tables()["leaf1"][mlid] - {1})
        assert wires.send("node03", FEED, mlid, 40, sweep=False) == {"node02": 40}
        text = mail(lab)
        lab.snapshot("snapshot.pcapng.zst")
        inputs = [tmp_path / "snapshot.pcapng.zst", *wires.save()]
    report = analyze(*inputs)
    for evidence in report, analyze(text), analyze(inputs[0]):
        finding, = evidence["findings"]
        assert (finding["code"], finding["gid"]) == ("route-missing", gid_of("node01"))
        assert "leaf1" in finding["summary"]
    assert row(report, FEED, "node01")["causes"] == {"route-missing": 40}
    assert row(report, FEED, "node02")["received"] == 40


def test_cycle_through_both_spines(tmp_path):
    with running_lab(tmp_path) as lab:
        wires = Wires(lab, *MEMBERS)
        mlid = join_all(lab)
        tables = lab.tables()
        idle, = [spine for spine in ("spine0", "spine1") if mlid not in tables[spine]]
        lab.set_ports(idle, mlid, {2, 3})
        for leaf in "leaf1", "leaf2":
            lab.set_ports(leaf, mlid, tables[leaf][mlid] | {7, 8})
        copies = wires.send("node03", FEED, mlid, 10, sweep=False)
        text = mail(lab)
        lab.snapshot("snapshot.pcapng.zst")
        inputs = [tmp_path / "snapshot.pcapng.zst", *wires.save()]
    report = analyze(*inputs)
    for evidence in report, analyze(text), analyze(inputs[0]):
        assert alarms(evidence) == {"route-loop"}
    assert row(report, FEED, "node01")["duplicated"] == copies["node01"] - 10 > 0
    keep_sample("route-loop", """The tree of 239.1.1.1 runs through both spines, which closes a cycle with leaf1 and
                leaf2. Each packet is followed for two laps; on a real fabric it would go on.""", inputs, report)


@pytest.mark.parametrize("asks_again", [False, True])
def test_sender_keeps_an_mlid_that_has_moved(tmp_path, asks_again):
    with running_lab(tmp_path, record=SM_FILE) as lab:
        wires = Wires(lab, "node01", "node02")
        lab.join("node02", FEED)
        old = lab.join("node01", FEED, state=SEND_ONLY, create=False)[0].mlid
        wires.send("node01", FEED, old, 20)
        lab.leave("node01", FEED, state=SEND_ONLY)
        lab.leave("node02", FEED)
        assert lab.join("node05", ipoib_mgid("239.9.9.9"))[0].mlid == old
        lab.join("node02", FEED)
        new = lab.join("node01", FEED, state=SEND_ONLY, create=False)[0].mlid
        copies = wires.send("node01", FEED, new if asks_again else old, 30)
        inputs = [tmp_path / SM_FILE, *wires.save()]
        truth = lab.groups()
    report = analyze(*inputs)
    assert_agrees(report, truth)
    assert row(report, FEED, "node02")["received"] == 20 + copies["node02"]
    assert codes(report) == (set() if asks_again else {"mlid-stale"})
    if not asks_again:
        assert row(report, FEED, "node02")["causes"] == {"mlid-stale": 30}


def test_solicited_node_groups_on_one_mlid(tmp_path):
    with running_lab(tmp_path, record=SM_FILE, settings={"consolidate_ipv6_snm_req": "TRUE"}) as lab:
        mlids = {lab.join(host, f"ff12:601b:ffff::1:ffa1:{host[-1]}1")[0].mlid for host in MEMBERS}
        assert len(mlids) == 1
        truth = lab.groups()
    report = analyze(tmp_path / SM_FILE)
    assert_agrees(report, truth)
    assert codes(report) == {"mlid-shared"}
    assert [finding["severity"] for finding in findings(report, "mlid-shared")] == ["info"]
    keep_sample("mlid-shared", """With `consolidate_ipv6_snm_req`, OpenSM puts three hosts' IPv6 solicited-node groups
                on one MLID. That is intended, and saves MLIDs.""", [tmp_path / SM_FILE], report)
