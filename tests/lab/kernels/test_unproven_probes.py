"""Probes that cannot be trusted say so, and nothing is concluded from their silence."""
import pytest

from tests.lab.soft_roce.test_host_taps import start_capture
from tests.support.harness import alarms, analyze
from tests.support.host_records import records
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab
PROBED = ("attach", "cm-join", "kernel-mad", "key-violations")
KPROBES = "/sys/kernel/debug/kprobes/enabled"


@pytest.mark.parametrize("booted_lab, kprobes, reason", [
    ("rebuilt-without-btf", 1, "ib_core was built outside the kernel's tree and has no BTF"),
    ("default", 0, "are kprobes switched off?")], indirect=["booted_lab"], ids=["no BTF", "no kprobes"])
def test_the_file_and_the_coverage_say_why(lab, tmp_path, kprobes, reason):
    path, group = tmp_path / "h2.pcapng", lab.new_group()
    lab.h2.shell(f"echo {kprobes} >{KPROBES}", undo=f"echo 1 >{KPROBES}")
    wire = lab.tcpdump(lab.h1, tmp_path)
    capture = start_capture(lab.h2, path)
    receiver = lab.h2.receiver("-g", group)
    wait_until(lambda: records(path, "host_qp", pid=receiver.pid, state=3), "a poll of the QPs")
    lab.h1.send("-g", group, "-n", 50)
    assert receiver.counts()["received"] == 50
    assert reason in capture.stop().stderr

    for tap in PROBED:
        assert [(status.active, reason in status.reason) for status in records(path, "tap_status", tap=tap)] == [(0, 1)]
    report = analyze(wire.stop(), path)
    assert (report["verdict"], alarms(report)) == ("inconclusive", set())
    assert [(one["stage"], one["checked"], one["points"]) for one in report["coverage"] if reason in one["note"]] == [
        ("join", False, ["h2"]), ("qp", False, ["h2"])]
