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

    def check_queries():
        queries = take_queries(host)
        times = Counter(queries[qp] for qp in connected)
        print("QPs by how often they were queried:", times)
        # The kernel itself starts over with a QP that does not fit into one of the dump's messages of 32 KiB.
        assert set(times) <= {1, 2} and times[2] <= COUNT // 300

    # With probes, programs may come and go.
    path = tmp_path / "probed.pcapng"
    capture = start_capture(host, path)
    for _ in range(3):
        receiver = host.receiver("-g", lab.new_group())
        wait_until(lambda: records(path, "host_qp", pid=receiver.pid, state=3), "the new QP")
        receiver.stop()
        wait_until(lambda: records(path, "host_qp", pid=receiver.pid, present=False), "its end")
    capture.stop()
    check_queries()

    # Without them, the dump is repeated only when the device's resources change.
    path = tmp_path / "unprobed.pcapng"
    group = lab.new_group()
    receiver = host.receiver("-g", group)
    capture = start_capture(host, path, *WITHOUT_PROBES)
    for sent in (1, 2, 3):
        lab.h1.send("-g", group, "-n", 1)
        wait_until(lambda: sum(one.rise for one in records(path, "rdma_counter", name="rcvd_pkts")) == sent, "a poll")
    capture.stop()
    assert records(path, "host_qp", pid=receiver.pid, state=3)
    check_queries()
