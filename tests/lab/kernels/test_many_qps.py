"""On mlx5 each query of a QP is a firmware command under that QP's lock, so the taps must not repeat them."""
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.lab.soft_roce.test_host_taps import start_capture
from tests.support.host_records import records
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.lab, pytest.mark.parametrize("booted_lab", ["default"], indirect=True)]
COUNT = 5000
TRACING = "/sys/kernel/tracing"
WITHOUT_PROBES = ("setpriv", "--bounding-set", "-bpf,-sys_admin,-perfmon")


def take_queries(guest):
    """How often the kernel has queried each QP since the last call, by the QP's address."""
    return Counter(re.findall(r"qp=(\w+)", guest.shell(f"cat {TRACING}/trace; echo >{TRACING}/trace")))


def test_connected_qps_are_queried_once(lab, tmp_path):
    host = lab.h2
    host.start("/usr/bin/python3", "-IS", Path(__file__).with_name("connected_qps.py"), COUNT).wait_for("ready")
    host.shell(f"cd {TRACING}; echo 8192 >buffer_size_kb; echo 'p:query ib_query_qp qp=$arg1' >kprobe_events\n"
               "echo 1 >events/kprobes/query/enable; rdma resource show qp >/dev/null",
               undo=f"cd {TRACING}; echo 0 >events/kprobes/query/enable; echo -:query >>kprobe_events")
    connected = set(take_queries(host))
    assert len(connected) == COUNT + 1  # and QP 1

    for prefix in (), WITHOUT_PROBES:
        path, group = tmp_path / f"{len(prefix)}.pcapng", lab.new_group()
        early = host.receiver("-g", group)
        capture = start_capture(host, path, *prefix)
        wait_until(lambda: records(path, "host_qp", pid=early.pid, state=3), "the old QP")
        for _ in range(2):
            receiver = host.receiver("-g", group)
            wait_until(lambda: records(path, "host_qp", pid=receiver.pid, state=3), "the new QP", 300)
            receiver.stop()
            wait_until(lambda: records(path, "host_qp", pid=receiver.pid, present=False), "its end")
        capture.stop()
        early.stop()
        assert bool(records(path, "tap_status", tap="attach", active=True)) == (not prefix)
        queries = take_queries(host)
        assert Counter(queries[qp] for qp in connected) == {0: COUNT // 10, 1: COUNT - COUNT // 10 + 1}
