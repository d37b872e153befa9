"""--exec, --metrics with a real Prometheus, and the terminal's table. Several watches see one loss at the same time."""
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from tests.lab.netns.cluster import GROUP, Cluster, processes_in
from tests.lab.netns.steady_feed import PORT, lose_marked, steady_feed
from tests.support.agent import socket_in
from tests.support.harness import MCSCOPE, ROOT, SAMPLES, analyze, require
from tests.support.served_watch import ServedWatch, http_get
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab

MONITORING = ROOT / "packaging/monitoring"
CAPTURE = "-i", "eth0", "--backend", "pcap", "--no-taps"
POINT = 'a"}\\\n\x1b[2J'
REFUSALS = SAMPLES / "mlid-exhausted/sm.pcapng.zst"
LOST = 25


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def start_prometheus(lab, cleanup):
    targets = [f"127.0.0.1:{watcher.port()}" for watcher in (lab.main, lab.fabric)]
    (lab.folder / "prometheus.yml").write_text(json.dumps({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(MONITORING / "alerts.yml")],
        "scrape_configs": [{"job_name": "mcscope", "static_configs": [{"targets": targets}]}]}))
    server = cleanup.enter_context(subprocess.Popen(lab.node.command(
        "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn",
        "--web.listen-address=127.0.0.1:9090"), cwd=lab.folder))
    cleanup.callback(server.kill)


def ask_prometheus(lab, path, **parameters):
    answer = json.loads(http_get(lab.node, 9090, f"/api/v1/{path}?{urlencode(parameters)}"))
    assert answer["status"] == "success", answer
    return answer["data"]


def tmux(lab, *arguments):
    return lab.node.run("tmux", "-S", lab.folder / "tmux", "-f", "/dev/null", *arguments)


def screen(lab):
    """With what has scrolled off."""
    return tmux(lab, "capture-pane", "-p", "-S", "-").rstrip("\n")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    require("prometheus", "promtool", "tmux", "zstd")
    folder = tmp_path_factory.mktemp("outlets")
    with ExitStack() as cleanup:
        cluster = Cluster(folder, cleanup, size=2)
        lab = SimpleNamespace(folder=folder, node=cluster.nodes["node02"])
        cluster.join("node02")
        lose_marked(cluster.bridge, ["p2"])

        def watch(name, program, *options):
            hook = script(folder / f"{name} $(hook)", f"cd {folder}\n{program}")
            return cleanup.enter_context(ServedWatch(lab.node, *CAPTURE, *options, "--exec", hook,
                                                     prefix=["sh", "-c", 'exec "$@" 7</dev/zero', "sh"]))

        lab.main = watch("main", "ls -l /proc/$$/fd/ >descriptors; cat >>heard", "--name", POINT)
        lab.hanging = watch("hanging", "sleep 1234 & sleep 1234", "--exec-timeout", 0.5)
        lab.failing = watch("failing", r"seq 100000; printf 'no \033pager\n' >&2; exit 3", "--exec-rate", 1)
        # An InfiniBand host, played from a recording.
        agent = script(folder / "agent", f"zstd -dc {shlex.quote(str(REFUSALS))}; exec sleep 600")
        lab.fabric = cleanup.enter_context(ServedWatch(
            lab.node, "--hosts", "node02", "-F", folder / "ssh_config", "--agent", agent,
            "--timeout", 600))
        tmux(lab, "new-session", "-d", "-x", 100, "-y", 16,
             shlex.join([str(MCSCOPE), "watch", *CAPTURE, "--name", POINT]) + "; echo status $?; exec sleep 600")
        start_prometheus(lab, cleanup)
        lab.feed = cleanup.enter_context(steady_feed(cluster.nodes["node01"], cluster.sender_address, GROUP))
        wait_until(lambda: GROUP in screen(lab), lambda: screen(lab))
        lab.feed.send(100)
        lab.feed.send(LOST, marked=True)
        for watcher in lab.main, lab.hanging, lab.failing:
            watcher.wait_until(lambda: watcher.alarms("ended"))
            assert [(code, count) for code, _, count in watcher.alarms("ended")] == [("upstream-loss", LOST)]
        yield lab


def test_the_program_hears_each_change_and_inherits_nothing(lab):
    heard = lab.folder / "heard"
    lab.main.wait_until(lambda: heard.exists() and heard.read_text().count("\n") == 2)
    assert list(map(json.loads, heard.read_text().splitlines())) == lab.main.lines()
    opened = dict(re.findall(r"(\d+) -> (.*)", (lab.folder / "descriptors").read_text()))
    assert {"0", "1", "2"} <= set(opened)
    # The shell has its script open, and keeps its output aside.
    assert [target for target in opened.values() if not target.startswith(("pipe:", str(lab.folder)))] == []
    assert "--exec" not in lab.main.messages()


def test_a_program_that_hangs_is_killed_with_its_children(lab):
    lab.hanging.wait_until(lambda: lab.hanging.messages().count("was killed after") == 2)

    def commands():
        for pid in processes_in(lab.node):
            with suppress(OSError), open(f"/proc/{pid}/cmdline") as file:
                yield file.read()

    wait_until(lambda: "sleep\0001234\0" not in commands(), "its children to end")
    assert subprocess.run(["pgrep", "--parent", str(lab.hanging.process.pid)]).returncode == 1  # nor a zombie


def test_a_failure_and_what_the_rate_held_back_are_told(lab):
    lab.failing.stop()
    assert re.search(r"beginning of incident 1 \(upstream-loss\), .* status 3: no \\x1bpager\n", lab.failing.messages())
    assert "the limit of 1 run a minute is reached" in lab.failing.messages()
    assert "not run for the end of incident 1 (upstream-loss)" in lab.failing.messages()


def test_the_metrics_count_exactly_and_promtool_passes_them(lab):
    # printable() comes first, and then the format's own escapes.
    labels = rf'group="{GROUP}:{PORT}",point="a\"}}\\\\x0a\\x1b[2J",place="wire"'
    assert lab.main.metrics("messages_missing_total") == {labels + ',cause="upstream-loss"': LOST}
    assert 100 <= lab.main.metrics("messages_received_total")[labels] <= lab.feed.sent - LOST
    assert lab.main.metrics("messages_duplicated_total") == {labels: 0}
    assert lab.main.metrics("incidents_total") == {'code="upstream-loss",severity="error"': 1}
    assert 0 < lab.main.metrics("watermark_age_seconds")[""] < 100

    report = analyze(REFUSALS)
    refused = sum(join["result"] == "rejected" for join in report["joins"])
    lab.fabric.wait_until(lambda: lab.fabric.metrics("joins_refused_total") == {'cause="mlid-exhausted"': refused})
    assert lab.fabric.metrics("mlids_in_use") == {"": report["mlid_pool"]["used"]}
    for watcher in lab.main, lab.fabric:
        subprocess.run(["promtool", "check", "metrics"], input=watcher.scrape(), text=True, check=True)


def test_only_loopback_is_served_and_a_silent_client_holds_up_nobody(lab):
    assert f"127.0.0.1:{lab.main.port()} " in lab.node.run("ss", "-Hltn")
    with socket_in(lab.node, socket.AF_INET, socket.SOCK_STREAM) as silent:
        silent.connect(("127.0.0.1", lab.main.port()))
        assert lab.main.metrics("hosts_connected") == {"": 1}
    second = subprocess.run(lab.node.command(MCSCOPE, "watch", *CAPTURE, "--metrics", lab.main.port()),
                            capture_output=True, text=True, timeout=60)
    assert second.returncode == 2 and f"127.0.0.1:{lab.main.port()}: Address already in use" in second.stderr


def test_the_alerts_fire_and_each_query_of_the_dashboard_has_data(lab):
    def firing():
        with suppress(ConnectionError, json.JSONDecodeError):
            return {alert["annotations"]["summary"] for alert in ask_prometheus(lab, "alerts")["alerts"]
                    if alert["state"] == "firing"}

    expected = {f"Messages of {GROUP}:{PORT} went missing: upstream-loss",
                "The subnet administrator refused joins: mlid-exhausted"}
    wait_until(lambda: expected <= (firing() or set()), lambda: str(firing()))
    queries = [target["expr"].replace("$instance", ".+").replace("$__rate_interval", "1m")
               for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]
               for target in panel["targets"]]
    assert len(queries) > 10
    for query in queries:
        wait_until(lambda: ask_prometheus(lab, "query", query=query, time=time.time())["result"], query, 30)
    served = set(ask_prometheus(lab, "label/__name__/values"))
    assert set(re.findall(r"mcscope_\w+", (MONITORING / "alerts.yml").read_text())) <= served
    assert set(re.findall(r"mcscope_\w+", (ROOT / "docs/monitoring.md").read_text())) == {
        name for name in served if name.startswith("mcscope_")}


def test_the_rules_pass_their_own_tests():
    require("promtool")
    subprocess.run(["promtool", "test", "rules", MONITORING / "alerts_test.yml"], check=True)


def test_the_table_stays_below_the_incidents_fits_the_window_and_goes_at_the_end(lab):
    def shows(pattern):
        wait_until(lambda: re.search(pattern, screen(lab)), lambda: screen(lab))

    shows(rf"0 open incidents, 1 feed\n +Feed +Messages/s +Missing .* Protocol\n +{GROUP}:{PORT} +[\d,]+ +{LOST} .*$")
    tmux(lab, "resize-window", "-x", 45, "-y", 10)
    shows(rf"1 feed\n +Feed +Messages/s +Missing\n +{GROUP}:{PORT} +[\d,]+ +{LOST}$")
    tmux(lab, "resize-window", "-x", 400, "-y", 40)
    watch, = subprocess.check_output(["pgrep", "--parent", tmux(lab, "display", "-p", "#{pane_pid}").strip()]).split()
    os.kill(int(watch), signal.SIGTERM)
    shows("status 0$")
    text = screen(lab)
    assert "Watching" in text and text.count("#1 began") == text.count("#1 ended") == 1
    assert "Messages/s" not in text and "open incident" not in text


@pytest.mark.parametrize("arguments, complaint", [
    (["--exec", "/nowhere/hook"], "cannot run '/nowhere/hook': No such file"),
    (["--exec", "true --now"], "there is no shell"),
    (["--exec", "/"], "Is a directory"),
    (["--exec", "true", "--exec-rate", 0], "--exec-rate must be from 1"),
    (["--exec-timeout", 1], "need --exec"),
    (["--metrics", "9798s"], "is not [ADDRESS:]PORT"),
    (["--metrics", 65536], "is not [ADDRESS:]PORT"),
    (["--metrics", ":9798"], "is not [ADDRESS:]PORT"),
    (["--metrics", "[::1]:9798"], "with an IPv4 address"),
    (["--metrics", "10.77.9.9:9798"], "Cannot assign requested address"),
])
def test_a_mistake_is_refused_at_the_start(lab, arguments, complaint):
    done = subprocess.run(lab.node.command(MCSCOPE, "watch", *CAPTURE, *arguments), capture_output=True, text=True,
                          timeout=60)
    assert done.returncode == 2 and complaint in done.stderr and "Watching" not in done.stderr
