"""The probes give the same answers on each kernel, and with RDMA modules whose structures are not the kernel's."""
import pytest

from tests.lab.soft_roce import test_host_taps as taps
from tests.lab.soft_roce.test_mirror import start_mirror
from tests.support.harness import alarms, analyze
from tests.support.host_records import records
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.lab, pytest.mark.parametrize("booted_lab", ["default", "6.12", "rebuilt"], indirect=True)]

test_probes_and_tables_agree_with_the_programs = taps.test_probes_and_tables_agree_with_the_programs
test_tapped_mads_equal_those_on_the_wire = taps.test_tapped_mads_equal_those_on_the_wire


def test_a_qp_that_is_not_attached_is_named(lab, tmp_path):
    path, group = tmp_path / "h2.pcapng", lab.new_group()
    capture = taps.start_capture(lab.h2, path)
    good, bad = lab.h2.receiver("-g", group), lab.h2.receiver("-g", group, "--no-attach")
    wait_until(lambda: records(path, "host_qp", pid=bad.pid, state=3), "a poll of the QPs")
    lab.h1.send("-g", group, "-n", 50)
    good, bad = good.counts(), bad.counts()
    capture.stop()
    assert (good["received"], bad["received"]) == (50, 0)
    report = analyze(path)
    assert alarms(report) == {"qp-not-attached"}
    assert [one["qpn"] for one in report["findings"] if one["code"] == "qp-not-attached"] == [bad["qpn"]]


def test_the_mirror_follows_old_and_new_attachments(lab, tmp_path):
    path, old, new = tmp_path / "h2.pcapng", lab.new_group(), lab.new_group()
    lab.h2.receiver("-g", old)
    mirror = start_mirror(lab.h2, path, "--no-taps")
    lab.h2.receiver("-g", new)
    for group, count in ((old, 20), (new, 30)):
        wait_until(lambda: records(path, "mirror_group", mgid=group, attached=True), f"the mirror to follow {group}")
        lab.h1.send("-g", group, "-n", count)
    assert mirror.stop().json()["packets"] == 50
