"""Digests that are made on the hosts, under Open MPI and through ssh."""
import json
import os
import signal
import socket
import subprocess
from contextlib import ExitStack

import pytest

from tests.lab.netns.cluster import GROUP, Cluster
from tests.lab.netns.steady_feed import PORT, lose_marked, mold_packet
from tests.support.agent import socket_in
from tests.support.harness import MCSCOPE, analyze, require
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab

SENT, LOST = 2000, 25
OPTIONS = "--no-taps", "--buffer-size", "16M"


class MpiCluster(Cluster):
    def _login(self):
        """Open MPI's daemons now and then hang at their start if they share a host name and a temporary folder."""
        own_folder = f"export TMPDIR=$(mktemp -d -p {self.folder});"
        return super()._login().replace("ForceCommand", f"ForceCommand {own_folder}")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as cleanup:
        made = MpiCluster(tmp_path_factory.mktemp("cluster"), cleanup, size=4)
        for host in "node02", "node03", "node04":
            made.join(host)
        lose_marked(made.bridge, ["p2", "p3"])
        yield made


def send_feed(cluster):
    with socket_in(cluster.nodes["node01"], socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for number in range(1, SENT + 1):
            sender.sendto(mold_packet(number, marked=1000 <= number < 1000 + LOST), (GROUP, PORT))


def check(report, folder):
    rows = {row["point"]: (row["sent"], row["received"], row["missing"]) for row in report["deliveries"]}
    assert rows == {"node01": (SENT, SENT, 0), "node02": (SENT, SENT - LOST, LOST),
                    "node03": (SENT, SENT - LOST, LOST), "node04": (SENT, SENT, 0)}
    assert [(incident["code"], incident["points"], incident["count"]) for incident in report["incidents"]
            if incident["severity"] != "info"] == [("fabric-loss", ["node02", "node03"], LOST)]
    for host in rows:
        digest = (folder / f"{host}.pcapng").read_bytes()
        assert b"message " not in digest and len(digest) < SENT * len(mold_packet(1)) / 2


def test_collect_brings_back_digests(cluster):
    with cluster.collecting("node[01-04]", "--digest", "--no-snapshot", "--json", "--", *OPTIONS) as collector:
        cluster.wait_for(*(f"{host}| Capturing on" for host in cluster.nodes))
        send_feed(cluster)
        collector.send_signal(signal.SIGINT)
        report = json.loads(collector.communicate(timeout=120)[0])
    check(report, cluster.folder / "out")


def test_mpirun_writes_a_digest_on_each_host(cluster, tmp_path):
    """mpirun logs in to each host, and starts its daemon there."""
    require("mpirun", "unshare")
    log = tmp_path / "log"
    as_a_host = ["unshare", "--uts", "sh", "-c", 'hostname "node0$((OMPI_COMM_WORLD_RANK + 1))" && exec "$@"', "sh"]
    command = cluster.head.command(
        "mpirun", "--allow-run-as-root", "--host", ",".join(f"10.77.0.{number}" for number in range(1, 5)),
        "--map-by", "ppr:1:node", "--bind-to", "none", "--mca", "plm_rsh_no_tree_spawn", 1,
        "--mca", "plm_rsh_args", f"-F {cluster.folder / 'ssh_config'}", *as_a_host,
        MCSCOPE, "capture", "--digest", "-i", "eth0", *OPTIONS, "-w", tmp_path / "out/%h.pcapng")
    (tmp_path / "out").mkdir()
    with log.open("w") as output, subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=output) as launcher:
        try:
            wait_until(lambda: log.read_text().count("Capturing on") == 4 or launcher.poll() is not None, log.read_text)
            send_feed(cluster)
            for agent in cluster.agents():
                os.kill(agent, signal.SIGINT)
            assert launcher.wait(timeout=120) == 0, log.read_text()
        finally:
            launcher.kill()
    check(analyze(tmp_path / "out"), tmp_path / "out")
