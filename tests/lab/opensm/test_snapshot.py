"""`mcscope snapshot` against the live lab."""
import json
import re
import struct

import pytest

from tests.lab.opensm import mads
from tests.lab.opensm.checks import SM_FILE, assert_agrees, contents, mads_in, reported_groups
from tests.lab.opensm.lab import DEFAULT_PARTITION, SA_KEY, running_lab
from tests.lab.opensm.mads import ipoib_mgid
from tests.lab.opensm.topology import HOSTS, PEERS, SM_HOST, guid_of, net_file
from tests.support.harness import BUILD, MCSCOPE, alarms, analyze, codes

pytestmark = pytest.mark.lab

FEED = ipoib_mgid("239.1.1.1")
DIRECTED, PERFORMANCE, REPLY = 0x81, 0x04, 0x81


def populate(lab):
    """More groups and members than fit one MAD, beyond the first block of the tables, in every join state."""
    groups = [ipoib_mgid(f"239.1.1.{number}") for number in range(1, 41)]
    lab.join("node01", *groups)
    lab.join("node02", *groups[::3])
    for host, state in zip(HOSTS[3:], [1, 2, 4, 8, 9, 6]):
        lab.join(host, FEED, groups[-1], state=state)
    return lab.groups()


def take(lab, *options, **where):
    done = lab.snapshot("snapshot.pcapng", "--force", "--json", *options, **where)
    return json.loads(done.stdout), done.stderr, lab.folder / "snapshot.pcapng"


def incomplete(summary):
    return {name for name, part in summary["parts"].items() if not part["complete"]}


def tables_in(path, host):
    """Follows each directed route through the lab's cabling."""
    tables = {}
    for mad in mads_in(path):
        attribute, modifier = struct.unpack_from(">H2xI", mad, 16)
        if (mad[1], mad[3], attribute) != (DIRECTED, REPLY, 0x1b):
            continue
        node = host
        for port in mad[129:129 + mad[7]]:
            node = PEERS[node, port][0]
        table = tables.setdefault(node, {})
        for slot, mask in enumerate(struct.unpack_from(">32H", mad, 64)):
            if mask:
                table[0xc000 + 32 * modifier + slot] = {port for port in range(16) if mask >> port & 1}
    return tables


@pytest.mark.parametrize("host, keys", [(SM_HOST, ["--keys", "opensm.conf"]), ("node04", [])])
def test_equals_the_dumps(tmp_path, host, keys):
    with running_lab(tmp_path) as lab:
        truth, tables = populate(lab), lab.tables()
        summary, messages, path = take(lab, *keys, host=host)
        assert (lab.groups(), lab.tables()) == (truth, tables)
    assert summary["complete"]
    assert "came back cut" in messages
    assert summary["parts"]["members"]["count"] == sum(len(group.members) for group in truth.values())
    assert {mad[3] & 0x7f for mad in mads_in(path)} == {mads.GET, mads.GET_TABLE}
    assert tables_in(path, host) == tables
    report = analyze(path)
    assert reported_groups(report) == truth == reported_groups(analyze(tmp_path / "opensm-sa.dump"))
    assert codes(report) == set()


def test_long_table_as_the_kernel_delivers_it(tmp_path):
    with running_lab(tmp_path) as lab:
        done = lab.run(SM_HOST, "sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"',
                       BUILD / "lib/mcscope/long-table-double.so", MCSCOPE, "snapshot", "-w", "long.pcapng")
    assert "cut" not in done.stderr
    mlids = [group.mlid for group in reported_groups(analyze(tmp_path / "long.pcapng")).values()]
    assert sorted(mlids) == list(range(0xc000, 0xc000 + 500))


def take_from_strict_sa(lab, habit, *options):
    done = lab.run("node04", habit, "sh", "-c", 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"',
                   BUILD / "lib/mcscope/strict-sa-double.so", MCSCOPE, "snapshot", "-w", "strict.pcapng", "--force",
                   "--json", *options)
    return json.loads(done.stdout), done.stderr, analyze(lab.folder / "strict.pcapng")


def test_a_table_that_takes_three_seconds(tmp_path):
    with running_lab(tmp_path) as lab:
        lab.join("node01", FEED)
        truth = lab.groups()
        summary, _, report = take_from_strict_sa(lab, "SA_TABLE_MS=3000")
    assert summary["complete"] and summary["sent"] == summary["answered"] + 1
    assert reported_groups(report) == truth
    assert codes(report) == set()


def test_an_sa_that_lists_nothing_without_its_key(tmp_path):
    with running_lab(tmp_path) as lab:
        for host in "node01", "node02", "node03":
            lab.join(host, FEED)
        truth = lab.groups()
        keyed, keyed_messages, keyed_report = take_from_strict_sa(lab, "SA_NEEDS_KEY=1", "--keys", "opensm.conf")
        keyless, messages, report = take_from_strict_sa(lab, "SA_NEEDS_KEY=1")
    assert incomplete(keyed) == {"groups"} and "omits groups without members" in keyed_messages
    assert reported_groups(keyed_report) == {FEED: truth[FEED]} != truth
    assert incomplete(keyless) == {"groups", "members"} and keyless["parts"]["paths"]["count"] == 3
    assert "sa_enhanced_trust_model" in messages and "sa_enhanced_trust_model" not in keyed_messages
    assert keyless["sm_absent"] is None and report["verdict"] == "inconclusive"
    assert alarms(report) == alarms(keyed_report) == set()


def test_no_file_holds_a_key(tmp_path):
    keys = {"sm_key": 0x5ec2e7_51_89ab_cdef, "m_key": 0x5ec2e7_01_0246_8ace}
    with running_lab(tmp_path, record=SM_FILE, settings={name: hex(key) for name, key in keys.items()}) as lab:
        lab.join("node01", FEED)
        summary, messages, path = take(lab, "--keys", "opensm.conf")
    assert summary["complete"] and "port by port" not in messages
    for recording in path, tmp_path / SM_FILE:
        assert sum(1 for _ in mads_in(recording)) > 100
        for key in SA_KEY, *keys.values():
            assert key.to_bytes(8, "big") not in contents(recording)


def test_wrong_key_still_gives_the_members(tmp_path):
    (tmp_path / "keys").write_text("sm_key 0x1234\n")
    with running_lab(tmp_path) as lab:
        lab.join("node01", FEED)
        truth = lab.groups()
        _, messages, path = take(lab, "--keys", "keys", "--retries", 0, "--timeout", 0.5)
    assert "did not accept the SM_Key" in messages
    assert_agrees(analyze(path), truth)


def test_silent_switch_is_no_broken_route(tmp_path):
    with running_lab(tmp_path) as lab:
        populate(lab)
        lab.console('Error "leaf1" 100 27')  # MulticastForwardingTable
        summary, messages, path = take(lab)
    assert incomplete(summary) == {"multicast_tables"}
    assert "no answer from leaf1" in messages
    assert alarms(analyze(path)) == set()


def test_silent_switch_is_told_from_others_of_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.lab.opensm.lab.net_file", lambda slow: re.sub(r'# "(leaf|spine)\d"', '# "Quantum"',
                                                                             net_file(slow)))
    with running_lab(tmp_path) as lab:
        before = take(lab)[0]
        lab.console('Error "leaf1" 100 23')  # SLtoVLMappingTable
        after, messages, _ = take(lab)
    assert f"no answer from Quantum ({guid_of('leaf1'):#018x})" in messages
    links = sum(node == "leaf1" for node, _ in PEERS)
    assert after["parts"]["sl_to_vl"]["count"] == before["parts"]["sl_to_vl"]["count"] - links


def test_aliases_are_looked_for_in_the_whole_guid_table(tmp_path):
    with running_lab(tmp_path) as lab:
        replies = [mad for mad in mads_in(take(lab)[2]) if (mad[1], mad[3]) == (DIRECTED, REPLY)]
    capacity = max(mad[64 + 50] for mad in replies if mad[16:18] == b"\0\x15")  # PortInfo's GUIDCap
    assert capacity > 8
    assert {mad[23] for mad in replies if mad[16:18] == b"\0\x14"} == set(range(capacity // 8))


def test_a_hangup_does_not_end_it_under_nohup(tmp_path):
    script = 'trap "" HUP; "$@" & while kill -HUP $! 2>/dev/null; do sleep 0.05; done & wait'
    with running_lab(tmp_path) as lab, lab.frozen_sm():
        done = lab.run(SM_HOST, "sh", "-c", script, "sh", MCSCOPE, "snapshot", "-w", "s.pcapng", "--time-limit", 1)
    assert "the time limit was reached" in done.stderr and "interrupted" not in done.stderr


def test_fabric_that_ignores_discovery(tmp_path):
    with running_lab(tmp_path) as lab:
        for host in "node01", "node02":
            lab.join(host, FEED)
        truth = lab.groups()
        lab.console('Error "leaf0" 100 17')  # NodeInfo
        summary, messages, path = take(lab, "--keys", "opensm.conf")
    assert {"topology", "multicast_tables"} <= incomplete(summary)
    assert not {"groups", "members"} & incomplete(summary)
    assert "M_Key" in messages
    report = analyze(path)
    assert_agrees(report, truth)
    assert alarms(report) == set()


def test_time_limit_keeps_what_there_is(tmp_path):
    with running_lab(tmp_path) as lab, lab.frozen_sm():
        summary, messages, path = take(lab, "--time-limit", 0.5)
    assert {"groups", "members"} <= incomplete(summary)
    assert "the time limit was reached" in messages
    assert analyze(path)["verdict"] == "inconclusive"


@pytest.mark.parametrize("seconds", [0.02, 0.15, 0.3, 0.5])
def test_time_limit_during_discovery(tmp_path, seconds):
    with running_lab(tmp_path) as lab:
        done = lab.run(SM_HOST, MCSCOPE, "snapshot", "-w", "s.pcapng", "--json", "--rate", 50, "--time-limit", seconds,
                       status=None)
    assert json.loads(done.stdout)["parts"]["topology"]["reason"] == "the time limit was reached"
    assert not analyze(tmp_path / "s.pcapng")["inputs"][0]["cut_short"]


def test_silent_sa(tmp_path):
    with running_lab(tmp_path) as lab, lab.frozen_sm():
        summary, messages, path = take(lab, "--retries", 0, "--timeout", 0.5, host="node04")
    assert incomplete(summary) == {"groups", "members", "paths"}
    assert "the SA did not answer" in messages and "sa_enhanced_trust_model" not in messages
    assert analyze(path)["verdict"] == "inconclusive"


def test_foreign_partition_is_named(tmp_path):
    private = ", ".join(f"{guid_of(host) + 1:#x}=full" for host in HOSTS[:2])
    partitions = f"{DEFAULT_PARTITION}feed=0x20, ipoib, rate=7, mtu=4 : {private};\n"
    with running_lab(tmp_path, partitions=partitions) as lab:
        outside, messages, _ = take(lab, host="node04")
        inside, quiet, path = take(lab, host="node01")
    assert "outside partition 0x0020" in messages and "outside" not in quiet
    assert [summary["parts"]["groups"]["count"] for summary in (outside, inside)] == [1, 2]
    paths = {mad[106:108].hex() for mad in mads_in(path) if (mad[3], mad[17]) == (0x92, 0x35)}
    assert paths == {"ffff", "8020"}


def test_rate_limit(tmp_path):
    with running_lab(tmp_path) as lab:
        summary, _, path = take(lab, "--rate", 800)
    assert summary["sent"] == summary["answered"] == sum(1 for _ in mads_in(path)) / 2
    assert summary["seconds"] >= (summary["sent"] - 2) / 800


def test_counters_are_read_twice_along_the_tree(tmp_path):
    with running_lab(tmp_path) as lab:
        mlid = [lab.join(host, FEED)[0].mlid for host in ("node01", "node02")][0]
        lab.sweep()
        tree = {(switch, port) for switch, table in lab.tables().items() for port in table.get(mlid, ())}
        lab.console('PerformanceSet "leaf1"[1] PortCounters.PortXmitWait=77')
        summary, _, path = take(lab, "--counters", "239.1.1.1", "--interval", 0.01)
    ports = tree | {PEERS[port] for port in tree}
    assert summary["parts"]["counters"] == {"count": len(ports), "complete": True, "reason": None}
    waits = [int.from_bytes(mad[104:108], "big") for mad in mads_in(path)
             if (mad[1], mad[3], mad[17]) == (PERFORMANCE, REPLY, 0x12)]
    assert sorted(waits) == [0] * (2 * len(ports) - 2) + [77, 77]
