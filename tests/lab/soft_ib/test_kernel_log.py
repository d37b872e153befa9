"""The kernel's own log of a refused join, beside what a snapshot finds."""
import pytest

from tests.lab.soft_ib.lab import BROADCAST
from tests.support.harness import analyze

pytestmark = pytest.mark.lab


def test_the_log_names_the_group_that_the_snapshot_finds_without_the_port(lab, tmp_path):
    log, snapshot = tmp_path / "dmesg.txt", tmp_path / "fabric.pcapng"
    lab.set_mtu(lab.h3, 1024)
    try:
        lab.h3.watch_for_refusal(BROADCAST).wait()
        log.write_text(lab.h3.shell("dmesg"))
        lab.h1.run("mcscope", "snapshot", "--timeout", 20, "-w", snapshot)
    finally:
        lab.set_mtu(lab.h3, 4096)
        lab.wait_for_ipoib()

    def errors(report):
        return [(found["code"], found["mgid"]) for found in report["findings"] if found["severity"] == "error"]

    assert errors(analyze(log)) == [("join-rejected", BROADCAST)]
    both = analyze(log, snapshot)
    assert ("join-rejected", BROADCAST) in errors(both)
    [group] = [group for group in both["groups"] if group["mgid"] == BROADCAST]
    assert {member["gid"] for member in group["members"]} == {guest.gid for guest in (lab.h1, lab.h2, lab.h4)}
