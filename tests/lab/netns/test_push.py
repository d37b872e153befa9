"""collect --push against real sshd, on hosts that lack mcscope. MCSCOPE_PORTABLE names a portable build to push."""
import json
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress

import pytest

from tests.lab.netns.cluster import GROUP, BareCluster, processes_in, pushable_agent
from tests.support.harness import MCSCOPE, alarms, analyze
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return pushable_agent(tmp_path_factory.mktemp("agent"))


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with ExitStack() as cleanup:
        yield BareCluster(tmp_path_factory.mktemp("cluster"), cleanup)


@pytest.fixture
def cluster(hosts):
    yield hosts
    hosts.reset()


def script(cluster, text):
    (cluster.folder / "script").write_text(f"#!/bin/sh\n{text}\n")
    return cluster.folder / "script"


def program_for(cluster, machine):
    """The ELF header of a program for that e_machine."""
    with MCSCOPE.open("rb") as ours:
        header = ours.read(64)
    path = cluster.folder / f"machine{machine}"
    path.write_bytes(header[:18] + machine.to_bytes(2, "little") + header[20:])
    return path


def test_a_user_with_sudo_names_only_the_group_and_ends_with_ctrl_c(cluster, agent):
    cluster.shell("node01", "ip route add 239.0.0.0/8 dev eth1")
    cluster.shell("node02", "mount -o remount,noexec /tmp")
    for host in "node02", "node03":
        cluster.join(host, cluster.FEED[host])
    cluster.bridge.rule("f3", "udp dport 5000 @ih,104,8 0x35 drop")  # the numbers that end in 5
    with cluster.collecting("user@node[01-03]", "--push-file", agent, "--sudo", "--group", GROUP,
                            "--json") as collector:
        cluster.wait_for(*(f"{host}| Capturing on" for host in cluster.nodes))
        # So a host that crashes now keeps nothing either.
        wait_until(lambda: not any(map(cluster.files_on, cluster.nodes)), "the running agents' files to go")
        cluster.send(0, 50, cluster.nodes)
        os.killpg(collector.pid, signal.SIGINT)
        report = json.loads(collector.communicate(timeout=120)[0])
    assert "3 of 3 hosts finished" in cluster.progress()
    assert {point["name"]: point["port"] for point in report["points"]} == cluster.FEED
    rows = {row["point"]: (row["received"], row["missing"]) for row in report["deliveries"] if row["place"] == "wire"}
    assert rows == {"node01": (50, 0), "node02": (50, 0), "node03": (45, 5)}
    assert alarms(report) == {"fabric-loss"}
    cluster.wait_until_clean()


def test_a_host_whose_login_is_slow_is_neither_blamed_nor_cleared_for_what_it_did_not_see(cluster, agent):
    """node02 starts amid the feed, and node03 after it."""
    for host in "node02", "node03":
        cluster.join(host, cluster.FEED[host])
    cluster.shell("node01", "ip route add 239.0.0.0/8 dev eth1")
    with ExitStack() as cleanup:
        for host in "node02", "node03":
            os.kill(cluster.servers[host], signal.SIGSTOP)
            cleanup.callback(os.kill, cluster.servers[host], signal.SIGCONT)
        collector = cleanup.enter_context(cluster.collecting(
            "node[01-03]", "--push-file", agent, "--group", GROUP, "--no-snapshot", "--timeout", 300, "--json"))
        cluster.wait_for("node01| Capturing on")
        for first, host, watching in (0, "node02", ["node01"]), (50, "node03", ["node01", "node02"]):
            cluster.send(first, first + 50, watching)
            os.kill(cluster.servers[host], signal.SIGCONT)
            cluster.wait_for(f"{host}| Capturing on")
        collector.send_signal(signal.SIGINT)
        report = json.loads(collector.communicate(timeout=120)[0])
    on_one_clock = analyze("--same-clock", *map(cluster.file, cluster.nodes))
    for each in report, on_one_clock:
        assert {row["point"]: (row["received"], row["unknown"]) for row in each["deliveries"]} == {
            "node01": (100, 0), "node02": (50, 50), "node03": (0, 100)}
        assert (each["verdict"], alarms(each)) == ("inconclusive", set())
        assert [one["question"].startswith("the capture at node03 was not") for one in each["open_questions"]] == [True]
    cluster.wait_until_clean()


def test_nothing_is_left_after_a_dropped_connection_or_a_killed_collector(cluster, agent):
    with cluster.collecting("node[01-03]", "--push-file", agent, "--no-snapshot", "-i", "eth0", "-i",
                            "node03=eno1", "--", "--buffer-size", "1M", "--no-taps") as collector:
        cluster.wait_for(*(f"{host}| Capturing on" for host in cluster.nodes))
        # From OpenSSH 10 on, a second process holds the connection too.
        server = str(cluster.servers["node02"])
        daemons = subprocess.check_output(["pgrep", "--ns", server, "--nslist", "net", "^sshd"], text=True).split()
        for session in set(daemons) - {server}:
            with suppress(ProcessLookupError):
                os.kill(int(session), signal.SIGKILL)
        cluster.wait_for("node02: failed: the connection was lost")
        wait_until(lambda: processes_in(cluster.nodes["node02"]) == [cluster.servers["node02"]], "node02's agent")
        assert len(cluster.leftovers()) >= 2
        collector.kill()
    cluster.wait_until_clean()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_captures_wait_for_the_last_copy_and_an_end_meanwhile_leaves_nothing(cluster, number):
    # This host takes its time over the copy: its `head` first waits for the test.
    cluster.shell("node01", """mkdir /run/bin; mkfifo /run/bin/gate
        printf '#!/bin/sh\\n[ "$3" ] || read _ </run/bin/gate\\nexec /usr/bin/head "$@"\\n' >/run/bin/head
        chmod +x /run/bin/head""")
    large = script(cluster, "exit 0\n" + "#" * (8 << 20))
    with cluster.collecting("node[01-02]", "--push-file", large, "--no-snapshot") as collector:
        cluster.wait_for("node01: copying the agent", "node02: waiting for the other hosts")
        assert cluster.shell("node02", "stat -c %a /tmp/mcscope.*; cat /tmp/mcscope.*/bin/mcscope") == (
            "700\n" + large.read_text())
        collector.send_signal(number)
        if number == signal.SIGINT:
            cluster.wait_for("node01: stopping")
        cluster.shell("node01", "echo >/run/bin/gate")
        collector.wait(timeout=120)
    assert "capturing" not in cluster.progress()
    if number == signal.SIGINT:
        assert cluster.progress().count("failed: stopped before the agent started") == 2
        assert not any(map(cluster.files_on, cluster.nodes))
    cluster.wait_until_clean()


def test_a_folder_that_is_noexec_or_full_is_passed_over_and_a_failing_agent_is_removed(cluster):
    cluster.shell("node02", "mount -o remount,noexec /tmp; mount -o remount,size=64k /var/tmp")
    cluster.shell("node03", f"for folder in {cluster.TEMPORARY}; do mount -o remount,noexec $folder; done")
    failing = script(cluster, 'echo "$1 from ${0%/mcscope.*}" >&2; exit 3\n' + "#" * (1 << 20))
    done = cluster.collect("node[01-03]", "--push-file", failing, "--spool", "/run/home")
    assert done.returncode == 2 and not any(map(cluster.files_on, cluster.nodes))
    for line in ("node01| snapshot from /tmp", "node01| capture from /tmp", "node02| capture from /dev/shm",
                 "node02: failed: the agent ended with status 3", "node03: failed: none of $TMPDIR, /tmp"):
        assert line in done.stderr
    cluster.wait_until_clean()


def test_each_host_gets_the_file_for_its_architecture(cluster):
    riscv = program_for(cluster, 243)
    done = cluster.collect("node01", "--push-file", riscv, "--no-snapshot")
    assert f"node01: failed: its architecture is {os.uname().machine}, and the agent is for riscv64" in done.stderr
    done = cluster.collect("node01", "--push-file", riscv, "--push-file", "/bin/echo",
                           "--no-snapshot", "--no-analyze")
    assert cluster.file("node01").read_text() == "capture -w - --name node01\n", done.stderr
    cluster.wait_until_clean()


def test_a_host_without_mcscope_suggests_push_which_finds_the_portable_build(cluster):
    assert "node02: failed: mcscope is not installed there; --push" in cluster.collect("node02").stderr
    prefix = cluster.folder / "prefix"
    (prefix / "bin").mkdir(parents=True)
    cluster.program = shutil.copy(MCSCOPE, prefix / "bin")
    assert "`./dev portable` makes it" in cluster.collect("node02", "--push").stderr
    for place in "lib/mcscope/portable", "portable":
        (prefix / place).mkdir(parents=True)
        shutil.copy(script(cluster, f"echo {place}"), prefix / place / "mcscope")
        done = cluster.collect("node02", "--push", "--no-snapshot", "--no-analyze", "--force")
        assert cluster.file("node02").read_text() == place + "\n", done.stderr
