"""Service levels and port counters, as a real OpenSM and the switches give them."""
import subprocess

import pytest

from tests.lab.opensm import mads
from tests.lab.opensm.checks import findings, keep_sample
from tests.lab.opensm.lab import DEFAULT_PARTITION, running_lab
from tests.lab.opensm.topology import SM_HOST
from tests.support.harness import MCSCOPE, alarms, analyze, codes

pytestmark = pytest.mark.lab
PARTITIONS = DEFAULT_PARTITION + "feed=0x10, ipoib, sl=1, rate=7, mtu=4 : ALL=full;\n"
FULL_POLICY = """qos-levels
qos-level
name: DEFAULT
sl: 0
end-qos-level
qos-level
name: Feed
sl: 5
end-qos-level
end-qos-levels
qos-match-rules
qos-match-rule
pkey: 0x10
qos-level-name: Feed
end-qos-match-rule
end-qos-match-rules
"""


def short_policy(sl):
    return f"qos-ulps\n  default : 0\n  ipoib, pkey 0x10 : {sl}\nend-qos-ulps\n"


def survey(folder, policy):
    """A snapshot with both files, and the SL that OpenSM gives a path in the partition."""
    with running_lab(folder, partitions=PARTITIONS, qos_policy=policy) as lab:
        for host in "node01", "node02":
            lab.join(host, mads.ipoib_mgid("255.255.255.255", 0x8010), create=False)
            lab.join(host, mads.ipoib_mgid("239.1.1.1", 0x8010), sl=1)
        path_sl = lab.path("node01", "node02", 0x8010).path_sl
        lab.sweep()
        lab.snapshot("snapshot.pcapng.zst")
        return [lab.folder / name for name in ("snapshot.pcapng.zst", "partitions.conf", "qos-policy.conf")], path_sl


@pytest.mark.parametrize("policy, line", [(short_policy(4), 3), (FULL_POLICY, 13)], ids=["short", "full"])
def test_the_policy_moves_only_unicast(tmp_path, policy, line):
    inputs, path_sl = survey(tmp_path, policy)
    for chosen in inputs[:1], inputs[1:], inputs:
        report = analyze(*chosen)
        assert codes(report) == alarms(report) == {"sl-mismatch"}
        finding, = report["findings"]
        assert "0x8010 multicast uses SL 1" in finding["summary"] and f"unicast uses SL {path_sl}" in finding["summary"]
    cited = {(item["path"], item.get("line")) for item in finding["evidence"]}
    assert {(str(inputs[1]), 2), (str(inputs[2]), line)} < cited
    if line == 3:
        keep_sample("cases/which-sl", """The QoS policy gives partition 0x10 SL 4, yet its IPoIB multicast uses SL 1.
                    Which SL counts, and does the rule apply only to IPoIB?""", inputs, report)
        keep_sample("sl-mismatch", """The QoS policy gives partition 0x10 SL 4, while partitions.conf gives its groups
                    SL 1. The snapshot alone shows it.""", inputs[:1], analyze(inputs[0]))


def test_a_policy_that_agrees(tmp_path):
    inputs, path_sl = survey(tmp_path, short_policy(1))
    report = analyze(*inputs)
    assert (path_sl, codes(report)) == (1, set())
    keep_sample("healthy-sl", "The QoS policy and partitions.conf both give partition 0x10 SL 1.", inputs, report)


def test_counters_name_the_link_that_loses(tmp_path):
    group = mads.ipoib_mgid("239.1.1.1")
    with running_lab(tmp_path) as lab:
        for host in "node01", "node02":
            lab.join(host, group)
        lab.sweep()
        path = lab.folder / "counters.pcapng"
        command = lab.command(SM_HOST, MCSCOPE, "snapshot", "-w", path, "--rate", 0, "--counters", group)
        with subprocess.Popen(command, cwd=lab.folder, stdout=subprocess.DEVNULL) as snapshot:
            errors = 0
            while snapshot.poll() is None:
                errors += 1
                lab.console(f'PerformanceSet "leaf2"[7] PortCounters.PortRcvErrors={errors}')
                lab.console(f'PerformanceSet "leaf2"[8] PortCounters.PortRcvErrors={errors}')
        assert snapshot.returncode == 0
    report = analyze(path)
    assert alarms(report) == {"link-errors"}
    finding, = findings(report, "link-errors")
    assert "leaf2 port" in finding["summary"] and "towards spine" in finding["summary"]
    assert 0 < finding["count"] <= errors
