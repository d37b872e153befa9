"""mcscope collect against real sshd on three hosts, each a network namespace on a bridge of the test's own."""
import json
import os
import pty
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest

from tests.lab.netns.cluster import GROUP, Cluster, signal_all
from tests.support.harness import alarms, analyze
from tests.support.host_records import records
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab


@pytest.fixture
def cluster(tmp_path):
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


def test_a_member_that_gets_nothing_lost_it_all_and_a_bystander_nothing(cluster):
    cluster.join("node02")
    for link in "p2", "p3":
        cluster.bridge.rule(link, "ip daddr 224.0.0.0/4 drop")

    def watch_beyond_doubt():
        """However slowly the hosts were told the time, the feed must lie well within their captures."""
        files = [cluster.file(host) for host in cluster.nodes]
        wait_until(lambda: all(records(file, "collector_clock") for file in files), cluster.progress)
        time.sleep(0.1 + 4e-9 * max(records(file, "collector_clock")[0].doubt for file in files))

    with cluster.collecting("node[01-03]", "--json", "--no-snapshot", "--group", GROUP) as collector:
        cluster.wait_for(*(f"{host}| Capturing on" for host in cluster.nodes))
        watch_beyond_doubt()
        cluster.send(0, 50, ["node01"])
        watch_beyond_doubt()
        collector.terminate()
        at_once = json.loads(collector.communicate(timeout=120)[0])
    for report in at_once, analyze(cluster.folder / "out"):
        assert [(one["code"], one["point"], one["count"]) for one in report["findings"]] == [
            ("fabric-loss", "node02", 50)]
        assert report["open_questions"] == []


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


def test_the_snapshot_takes_the_port_that_is_named_for_the_capture(cluster):
    agent = cluster.folder / "agent"
    agent.write_text('#!/bin/sh\necho "$@"\n')
    agent.chmod(0o755)
    cluster.options = "--agent", agent, "--no-analyze", "--force"
    for port in ["-i", "ib1"], ["--device=mlx5_1:2"], ["-iib1", "--device", "mlx5_1"], []:
        done = cluster.collect("node01", "--", "--all", *port, "--no-taps")
        asked = cluster.file("node01.before").read_text().split()
        assert asked[5:asked.index("--if-infiniband")] == (port or ["--port-for", "auto"]), done.stderr


def test_an_agents_refusal_is_shown_with_its_host(cluster):
    done = cluster.collect("node01", "--agent", "/nowhere/mcscope")
    assert done.returncode == 2 and "node01: failed: /nowhere/mcscope is not installed there" in done.stderr
    done = cluster.collect("node02", "--", "--count", "0")
    assert done.returncode == 2 and "node02| mcscope: --count" in done.stderr


def test_an_agent_fails_also_where_the_caller_ignores_its_children(cluster):
    agent = cluster.folder / "agent"
    agent.write_text("#!/bin/sh\necho half; exit 3\n")
    agent.chmod(0o755)
    command = cluster.command("node01", "--agent", agent, "--no-analyze", "--no-snapshot")
    done = subprocess.run(["env", "--ignore-signal=CHLD", *command], capture_output=True, text=True, timeout=120)
    assert "node01: failed: the agent ended with status 3" in done.stderr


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
