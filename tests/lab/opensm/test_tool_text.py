"""The tools' real output must tell what a snapshot tells, and routes what ibdmchk finds."""
import re
import subprocess

import pytest

from tests.lab.opensm import mads
from tests.lab.opensm.lab import DEFAULT_PARTITION, running_lab
from tests.lab.opensm.topology import SM_HOST, guid_of
from tests.support.harness import alarms, analyze, require

GROUP = mads.ipoib_mgid("239.1.1.1")
PARTITIONS = DEFAULT_PARTITION + "named=0x1 : ALL=full;\nQuotes, ipoib, rate=3 : ALL=full;\n"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab"), slow_hosts=["node05"], partitions=PARTITIONS,
                     settings={"log_flags": "0x47"}) as running:
        for host in "node01", "node02", "node03":
            running.join(host, GROUP)
        running.groups()
        yield running


def saved(lab, name, *commands):
    path = lab.folder / name
    with path.open("a") as file:
        for command in commands:
            file.write(f"[root@node00 ~]# {command}\n{lab.run(SM_HOST, *command.split(), status=None).stdout}")
    return path


def told(report, code):
    return [(each["summary"].split(" in ")[0], each["count"]) for each in report["findings"] if each["code"] == code]


def test_counters_agree_with_snapshots(lab):
    lid = lab.lids()["leaf2"]
    texts = {"sweep": "ibqueryerrors", "ports": "ibqueryerrors --report-port --data", "one": f"perfquery {lid} 7"}
    for name, errors in ("before.pcapng", 150), ("after.pcapng", 1650):
        lab.console(f'PerformanceSet "leaf2"[7] PortCounters.PortRcvErrors={errors}')
        lab.snapshot(name, "--counters", "all")
        for text, command in texts.items():
            saved(lab, text, command)
    truth = told(analyze(lab.folder / "before.pcapng", lab.folder / "after.pcapng"), "link-errors")
    assert truth == [("leaf2 port 7, towards spine0 port 3, received 1,500 damaged packets", 1500)]
    assert told(analyze(lab.folder / "ports"), "link-errors") == truth
    for topology in "ibnetdiscover", "iblinkinfo":
        cabling = saved(lab, topology, topology)
        for text in texts:
            assert told(analyze(lab.folder / text, cabling), "link-errors") == truth, (text, topology)


def test_every_listing_shows_the_link_that_is_too_slow_for_the_group(lab):
    lab.snapshot("links.pcapng")
    groups = saved(lab, "groups", "saquery -g")
    listings = [saved(lab, f"links{number}", command) for number, command in enumerate(
        ["iblinkinfo", "iblinkinfo --line", "iblinkinfo --switches-only", "ibnetdiscover"])]
    listings.append(lab.folder / "opensm-subnet.lst")
    snapshot = lab.folder / "links.pcapng"
    for inputs in [snapshot], *([groups, each] for each in listings), [groups, *listings, snapshot]:
        (summary, _), = told(analyze(*inputs), "slow-link")
        assert re.match(r".* leaf2 port 2 and node05.* runs at 10 Gb/s.* below the 40 Gb/s", summary), inputs
    (lab.folder / "ibstat").write_text(lab.run("node05", "ibstat").stdout)
    (summary, _), = told(analyze(groups, lab.folder / "ibstat"), "slow-link")
    assert "runs at 10 Gb/s, below the 40 Gb/s" in summary


def test_the_logs_rate_codes_are_decoded(lab):
    assert lab.join("node05", "ff12:401b:ffff::ffff:ffff", create=False)[0].status != 0
    (summary, _), = told(analyze(lab.folder / "opensm.log"), "join-rejected")
    assert "the port has 10 Gb/s, and the group needs 40 Gb/s" in summary


def test_a_partition_without_a_pkey_gets_opensms(lab):
    assert "ff12:401b:8002::ffff:ffff" in lab.groups()
    question = analyze(lab.folder / "partitions.conf")["open_questions"][0]["question"]
    assert "Quotes has no P_Key in partitions.conf, so OpenSM gives it 0x0002" in question


@pytest.mark.parametrize("switch", [None, "leaf1", "leaf2"])
def test_lst_and_mcfdbs_agree_with_ibdmchk(lab, tmp_path, switch):
    require("ibdmchk")
    mlid = lab.groups()[GROUP].mlid
    tables = (lab.folder / "opensm.mcfdbs").read_text()
    if switch:
        uplink = rf"(?s)(Switch {guid_of(switch):#018x}.*?0x{mlid:X} :[^\n]*?) 0x00[78] "
        tables, changed = re.subn(uplink, r"\1", tables, count=1)
        assert changed
    (tmp_path / "mcfdbs").write_text(tables)
    cabling = lab.folder / "opensm-subnet.lst"
    checked = subprocess.run(["ibdmchk", "-s", cabling, "-f", lab.folder / "opensm.fdbs", "-m", tmp_path / "mcfdbs"],
                             cwd=tmp_path, capture_output=True, text=True).stdout
    assert "Scanning all multicast groups" in checked
    broken = bool(re.search(r"-E-.*(multicast groups|MLID|group)", checked, re.IGNORECASE))
    report = analyze(cabling, tmp_path / "mcfdbs", lab.folder / "opensm-sa.dump")
    assert ("route-missing" in alarms(report)) == broken == bool(switch), checked
