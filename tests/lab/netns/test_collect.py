"""mcscope collect against real sshd on three hosts, each a network namespace on a bridge of the test's own."""
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.bridge import Bridge
from tests.support.harness import MCSCOPE, alarms, analyze, namespace, require
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab

SSHD = "/usr/sbin/sshd"
GROUP = "239.9.9.9"
SEND = f"""
import socket, sys
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sender.bind(("", 4000))
for number in range(int(sys.argv[1]), int(sys.argv[2])):
    sender.sendto(b"message %06d." % number, ("{GROUP}", 5000))
"""


def processes_in(network):
    return [int(pid) for pid in subprocess.check_output(["ip", "netns", "pids", network.name]).split()]


def signal_all(network, number):
    """Every process in the namespace descends from the sshd that the test started there."""
    for pid in processes_in(network):
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            pass


class Cluster:
    def __init__(self, folder, cleanup):
        self.folder = folder
        self.head = cleanup.enter_context(namespace())
        Bridge(self.head).shell("ip address add 10.77.0.254/24 dev br0")
        for key in "host_key", "user_key":
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "known_hosts").write_text("* " + (folder / "host_key.pub").read_text())
        # The greeting stands for a login script that prints.
        (folder / "sshd_config").write_text(f"""
            HostKey {folder}/host_key
            AuthorizedKeysFile {folder}/user_key.pub
            PidFile none
            StrictModes no
            PermitUserRC no
            SetEnv HOME={folder}
            ForceCommand echo Welcome; PATH={MCSCOPE.parent}:$PATH; eval "$SSH_ORIGINAL_COMMAND"
            """)
        names = "".join(f"Host node0{number}\nHostName 10.77.0.{number}\n" for number in (1, 2, 3, 4))
        (folder / "ssh_config").write_text(f"""{names}
            Host *
            IdentityFile {folder}/user_key
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {folder}/known_hosts
            KexAlgorithms curve25519-sha256
            """)
        self.nodes = {f"node0{number}": self._add_node(number, cleanup) for number in (1, 2, 3)}

    def _add_node(self, number, cleanup):
        node = cleanup.enter_context(namespace())
        self.head.run("sh", "-ec", f"ip link add p{number} up master br0 type veth peer eth0 netns {node.name}")
        node.run("sh", "-ec", f"ip address add 10.77.0.{number}/24 dev eth0; ip link set eth0 up; "
                              "ip route add 224.0.0.0/4 dev eth0")
        log = self.folder / f"sshd{number}.log"
        log.touch()
        # sshd needs /run/sshd, which only this mount namespace gets.
        sshd = subprocess.Popen(node.command("sh", "-ec", 'mount -t tmpfs run /run; mkdir -m 755 /run/sshd; exec "$@"',
                                             "sh", SSHD, "-D", "-E", log, "-f", self.folder / "sshd_config"))
        cleanup.callback(sshd.wait)
        cleanup.callback(signal_all, node, signal.SIGKILL)
        wait_until(lambda: "Server listening" in log.read_text(), log.read_text)
        return node

    def command(self, hosts, *arguments):
        return self.head.command(MCSCOPE, "collect", "-F", self.folder / "ssh_config", "-o", self.folder / "out",
                                 "-i", "eth0", "--hosts", hosts, *arguments)

    def collect(self, hosts, *arguments):
        return subprocess.run(self.command(hosts, *arguments), capture_output=True, text=True, timeout=120)

    @contextmanager
    def collecting(self, hosts, *arguments):
        """In a process group of its own, as under a shell."""
        with open(self.folder / "progress", "w") as progress, subprocess.Popen(
                self.command(hosts, *arguments), stdout=subprocess.PIPE, stderr=progress,
                start_new_session=True) as collector:
            try:
                yield collector
            finally:
                collector.kill()

    def progress(self):
        return (self.folder / "progress").read_text()

    def wait_for(self, *lines):
        wait_until(lambda: all(line in self.progress() for line in lines), self.progress)

    def file(self, host):
        return self.folder / "out" / f"{host}.pcapng"

    def send(self, first, end, hosts):
        """Sends from node01, and waits until the last message has come back in these hosts' files."""
        self.nodes["node01"].run(sys.executable, "-c", SEND, first, end)
        last = b"message %06d." % (end - 1)
        wait_until(lambda: all(last in self.file(host).read_bytes() for host in hosts), self.progress)

    def agents(self):
        def is_agent(pid):
            try:
                return Path(f"/proc/{pid}/exe").readlink() == MCSCOPE.resolve()
            except OSError:
                return False

        return [pid for node in self.nodes.values() for pid in processes_in(node) if is_agent(pid)]


@pytest.fixture
def cluster(tmp_path):
    require(SSHD, "ssh", "ssh-keygen", root=True)
    with ExitStack() as cleanup:
        yield Cluster(tmp_path, cleanup)


def test_one_host_dies_midway_and_ctrl_c_keeps_everything(cluster):
    with cluster.collecting("node[01-03]", "--json") as collector:
        cluster.wait_for(*(f"{host}| Capturing on" for host in cluster.nodes))
        wait_until(lambda: all(cluster.file(host).exists() for host in cluster.nodes), cluster.progress)
        cluster.send(0, 50, cluster.nodes)
        signal_all(cluster.nodes["node03"], signal.SIGKILL)
        cluster.wait_for("node03: failed")
        cluster.send(50, 100, ["node01", "node02"])
        os.killpg(collector.pid, signal.SIGINT)
        report = json.loads(collector.communicate(timeout=120)[0])
    assert collector.returncode == 0 and "2 of 3 hosts finished; failed: node03" in cluster.progress()
    assert cluster.agents() == []
    rows = {row["point"]: (row["sent"], row["received"], row["missing"]) for row in report["deliveries"]}
    assert rows == {"node01": (100, 100, 0), "node02": (100, 100, 0), "node03": (100, 50, 0)}
    assert alarms(report) == {"capture-missing"} and report["verdict"] == "inconclusive"


def test_a_dead_host_keeps_the_verdict_from_healthy(cluster):
    (cluster.folder / "hostfile").write_text("# rack 1\nnode01 slots=4\nnode02 slots=4\nnode03 slots=4\n")
    signal_all(cluster.nodes["node03"], signal.SIGKILL)
    alive = ["node01", "node02"]
    with cluster.collecting(cluster.folder / "hostfile", "--json") as collector:
        cluster.wait_for("node01| Capturing on", "node02| Capturing on", "node03: failed")
        wait_until(lambda: all(cluster.file(host).exists() for host in alive), cluster.progress)
        cluster.send(0, 50, alive)
        collector.terminate()
        at_once = json.loads(collector.communicate(timeout=120)[0])
    for report in at_once, analyze(cluster.folder / "out"):
        finding, = (finding for finding in report["findings"] if finding["severity"] != "info")
        assert (finding["code"], finding["point"], report["verdict"]) == ("capture-missing", "node03", "inconclusive")
        assert "ssh could not log in" in finding["summary"]
    assert analyze(*map(cluster.file, alive))["verdict"] == "healthy"
    assert cluster.file("node01").stat().st_mode & 0o077 == 0


def test_hosts_that_hang_or_are_absent_do_not_hold_up_the_rest(cluster):
    signal_all(cluster.nodes["node03"], signal.SIGSTOP)  # its kernel still accepts the connection
    with cluster.collecting("node[01-04]", "--timeout", 6, "--no-analyze") as collector:
        cluster.wait_for("node01| Capturing on", "node02| Capturing on")
        signal_all(cluster.nodes["node02"], signal.SIGSTOP)
        cluster.wait_for("node02: failed: silent for 6", "node03: failed: no answer for 6", "node04: failed")
        collector.terminate()
        assert collector.wait(timeout=120) == 0
    assert "node01: done" in cluster.progress() and "1 of 4 hosts finished" in cluster.progress()
    assert not analyze(cluster.file("node01"))["inputs"][0]["cut_short"]
    assert not cluster.file("node03").exists()


def test_a_second_ctrl_c_gives_up_on_a_host_that_does_not_stop(cluster):
    with cluster.collecting("node01", "--timeout", 600, "--no-analyze") as collector:
        wait_until(cluster.file("node01").exists, cluster.progress)
        signal_all(cluster.nodes["node01"], signal.SIGSTOP)
        collector.send_signal(signal.SIGINT)
        cluster.wait_for("node01: stopping")
        collector.send_signal(signal.SIGINT)
        assert collector.wait(timeout=120) == 0
    assert "node01: failed: given up; kept" in cluster.progress()


def test_agents_end_when_the_collector_is_killed(cluster):
    with cluster.collecting("node01") as collector:
        cluster.wait_for("node01| Capturing on")
        assert len(cluster.agents()) == 1
        collector.kill()
    wait_until(lambda: not cluster.agents(), "the agent to end")


def test_a_spooled_run_ends_by_itself_and_overwrites_only_with_force(cluster):
    spool = cluster.folder / "spool $HOME's"
    spool.mkdir()
    arguments = "node0[1,2]", "--duration", 0.2, "--spool", spool, "--json"
    done = cluster.collect(*arguments)
    assert [file["cut_short"] for file in json.loads(done.stdout)["inputs"]] == [False, False], done.stderr
    assert list(spool.iterdir()) == []
    assert "node01.pcapng exists; --force" in cluster.collect(*arguments).stderr
    assert cluster.collect(*arguments, "--force").returncode == 0


def test_arguments_reach_the_agent_as_text(cluster):
    agent = cluster.folder / "the agent"
    agent.write_text('#!/bin/sh\nprintf "%s\\0" "$@"\n')
    agent.chmod(0o755)
    words = ["two words", "it's", '"$HOME"', "`date`; true", "[a]*", "back\\slash!", "line\nbreak", "", "--all"]
    done = cluster.collect("node01", "--agent", agent, "--no-analyze", "--", *words)
    assert done.returncode == 0, done.stderr
    assert cluster.file("node01").read_text().split("\0")[:-1] == [
        "capture", "-w", "-", "--name", "node01", "-i", "eth0", *words]


def test_an_agents_refusal_is_shown_with_its_host(cluster):
    done = cluster.collect("node01", "--agent", "/nowhere/mcscope")
    assert done.returncode == 2 and "node01: failed: /nowhere/mcscope is not installed there" in done.stderr
    done = cluster.collect("node02", "--", "--count", "0")
    assert done.returncode == 2 and "node02| mcscope: --count" in done.stderr


def test_a_terminal_shows_each_hosts_progress_in_place(cluster):
    ours, theirs = pty.openpty()
    with subprocess.Popen(cluster.command("node[01-02]", "--no-analyze"), stderr=theirs) as collector:
        os.close(theirs)
        try:
            shown = b""
            while shown.count(b"node02: capturing, ") < 2:
                shown += os.read(ours, 4096)
        finally:
            collector.terminate()
    os.close(ours)
    assert b"\x1b[2A\x1b[J" in shown
