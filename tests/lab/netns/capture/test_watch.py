"""`mcscope watch` on one host. Each test waits for seconds of the feed's own time, so they run side by side."""
import os
import re
import socket
import stat
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, Iterator

import pytest

from tests.support import packets
from tests.support.agent import Link, socket_in
from tests.support.feeds import GROUP, mold
from tests.support.harness import BUILD, MCSCOPE, analyze, mcscope, namespace, require
from tests.support.watch import Watch

pytestmark = pytest.mark.lab
# Watches that all start at once take so long that they rightly call the feed silent before it begins.
STARTING = threading.Lock()


class Host:
    """A port that gets a MoldUDP64 feed for as long as `flowing` is set."""

    def __init__(self, link: Link, folder: Path) -> None:
        self.link, self.folder, self.saved = link, folder, folder / "saved"
        self.flowing = False
        self.sent = 0
        self._next = 1
        self._lock = threading.RLock()
        self._ended = threading.Event()
        thread = threading.Thread(target=self._flow)
        thread.start()
        link.cleanup.callback(thread.join)
        link.cleanup.callback(self._ended.set)

    def _flow(self) -> None:
        while not self._ended.wait(0.02):
            with self._lock:
                if self.flowing:
                    self.send(2)

    def pause(self) -> None:
        with self._lock:
            self.flowing = False

    def send(self, count: int, skipped: int = 0, copies: int = 1) -> None:
        with self._lock:
            first = self._next + skipped
            self._next = first + count
            self.sent = self._next - 1
            self.link.deliver(packets.udp(GROUP, 5000, mold(number, 1))
                              for number in range(first, first + count) for _ in range(copies))

    def watch(self, *arguments: object, prefix: tuple[str, ...] = (), backend: str = "pcap", **options: Any) -> Watch:
        with STARTING:
            watch = self.link.cleanup.enter_context(
                Watch("-i", self.link.name, "--backend", backend, "--name", "h1", *arguments,
                      prefix=self.link.network.command(*prefix), **options))
            self.send(100)
            self.flowing = True
        return watch

    def listen(self) -> socket.socket:
        self.link.network.run("sh", "-ec", f"ip address add 10.0.0.2/8 dev {self.link.name}; "
                              f"ip route add default dev {self.link.name}")
        receiver = self.link.cleanup.enter_context(socket_in(self.link.network, socket.AF_INET, socket.SOCK_DGRAM))
        receiver.setsockopt(socket.SOL_SOCKET, 33, 1 << 26)  # SO_RCVBUFFORCE
        receiver.bind((GROUP, 5000))
        receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(GROUP) + bytes(4))
        return receiver


def incidents_in(path: Path) -> list[tuple[str, int]]:
    return [(one["code"], one["count"]) for one in analyze(path)["incidents"]]


def healthy_feed_tells_nothing(host: Host) -> None:
    host.listen()
    watch = host.watch("--save", host.saved)
    time.sleep(6)
    host.pause()
    watch.stop()
    assert watch.lines() == [] and list(host.saved.iterdir()) == []
    assert watch.messages().endswith(f"Watched {host.sent:,} messages in 1 stream at 1 point: 0 incidents\n")


def each_fault_is_told_once_and_saved(host: Host) -> None:
    host.listen()
    watch = host.watch("--save", host.saved)
    host.send(1, skipped=7)
    watch.wait_for("ended")
    host.send(1, skipped=12)
    watch.wait_for_message("Saved #2")
    host.send(3, copies=2)
    watch.wait_for_message("Saved #3")
    watch.stop()
    expected = [("upstream-loss", 7), ("upstream-loss", 12), ("fabric-duplicate", 3)]
    assert watch.counts("began") == watch.counts("ended") == expected
    assert [line["id"] for line in watch.lines("ended")] == [1, 2, 3]
    assert watch.lines()[0]["points"] == ["h1"] and watch.lines()[2]["summary"].startswith("12 messages")
    files = sorted(host.saved.iterdir())
    assert [stat.S_IMODE(path.stat().st_mode) for path in files] == [0o600] * 3
    assert all(fault in incidents_in(path) for fault, path in zip(expected, files))
    assert incidents_in(files[0]) == expected[:1]
    # The socket was listed once, long before this window.
    assert {row["place"] for row in analyze(files[2])["deliveries"]} == {"wire", "socket"}


def stopped_feed_ends_when_it_is_back(host: Host) -> None:
    host.listen()
    watch = host.watch("--save", host.saved)
    host.pause()
    watch.wait_for_message("Saved #1")
    host.flowing = True
    watch.wait_for("ended")
    watch.stop()
    assert watch.counts("") == [("feed-silent", 0)] * 2
    assert [incidents_in(path) for path in host.saved.iterdir()] == [[("feed-silent", 0)]]


def saved_outage_has_both_its_sides(host: Host) -> None:
    watch = host.watch("--save", host.saved)
    host.pause()
    time.sleep(11)
    host.send(2, skipped=1100)
    host.flowing = True
    while ("upstream-loss", 1100) not in watch.counts("ended"):
        assert watch.process.poll() is None and host.sent < 10_000
        time.sleep(0.1)
    watch.stop()
    files = list(host.saved.glob("*upstream-loss*"))
    assert files and all(("upstream-loss", 1100) in incidents_in(path) for path in files)
    assert "too little" not in watch.messages()


def saved_slow_feed_is_recognised_beside_a_fast_one(host: Host) -> None:
    watch = host.watch("--save", host.saved)
    for number, pause in (1, 0), (2, 3), (3, 6), (5, 0):
        host.link.deliver([packets.udp("239.9.9.9", 5000, mold(number, 1))])
        time.sleep(pause)
    watch.wait_for_message("-upstream-loss.pcapng")
    assert ("upstream-loss", 1) in incidents_in(next(host.saved.glob("*-upstream-loss.pcapng")))
    assert "too little" not in watch.messages()


def file_that_lacks_its_incident_is_told_as_such(host: Host) -> None:
    watch = host.watch("--save", host.saved, "--save-memory", "1M")
    host.pause()
    for _ in range(20):
        host.link.deliver(packets.udp("239.9.9.9", 5000, os.urandom(1400)) for _ in range(50))
        time.sleep(0.05)
    time.sleep(3)
    host.send(2, skipped=1)
    host.flowing = True
    watch.wait_for_message("too little to show the upstream-loss")
    assert "upstream-loss" not in dict(incidents_in(next(host.saved.glob("*-upstream-loss.pcapng"))))


def full_socket_is_told_with_the_kernels_count(host: Host) -> None:
    receiver = host.listen()
    watch = host.watch()
    host.pause()
    receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    host.send(40)
    receiver.setsockopt(socket.SOL_SOCKET, 33, 1 << 26)
    host.flowing = True
    watch.wait_for("ended")
    watch.stop()
    assert watch.counts("ended") == [("socket-drop", 40)]


def only_its_own_oldest_files_go(host: Host) -> None:
    host.saved.mkdir()
    names = ["mine.pcapng", *(f"mcscope-2026010{day}T000000Z-1-reordered.pcapng" for day in (1, 2))]
    for name in names:
        (host.saved / name).write_bytes(bytes(2**19 - 100))
        time.sleep(0.02)
    watch = host.watch("--save", host.saved, "--save-size", "1M")
    host.send(1, skipped=2)
    watch.wait_for_message("Saved #1")
    assert [(host.saved / name).exists() for name in names] == [True, False, True]


@contextmanager
def small_disk(folder: Path) -> Iterator[Path]:
    """A tmpfs in a mount namespace of its own, as the path by which all others reach it."""
    folder.mkdir()
    command = ["unshare", "--mount", "sh", "-ec", f"mount -t tmpfs -o size=1M none {folder}; echo; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline()
        yield Path(f"/proc/{holder.pid}/root{folder}")


def full_disk_loses_no_incident(host: Host) -> None:
    with small_disk(host.folder / "disk") as disk:
        (disk / "filler").write_bytes(bytes(2**20))
        watch = host.watch("--save", disk, output=disk / "incidents")
        host.send(1, skipped=5)
        watch.wait_for_message("#1 were not saved")
        assert "No space left" in watch.messages() and watch.lines() == []
        (disk / "filler").unlink()
        watch.wait_for("ended")
        host.send(1, skipped=6)
        watch.wait_for_message("Saved #2")
        watch.stop()
        assert watch.counts("began") == watch.counts("ended") == [("upstream-loss", 5), ("upstream-loss", 6)]
        assert [incidents_in(path) for path in disk.glob("mcscope-*")] == [[("upstream-loss", 6)]]


def sigkill_loses_nothing_that_was_told(host: Host) -> None:
    watch = host.watch("--save", host.saved)
    host.send(1, skipped=9)
    watch.wait_for_message("Saved #1")
    watch.process.kill()
    watch.process.wait()
    assert watch.counts("began") == [("upstream-loss", 9)]
    assert [incidents_in(path) for path in host.saved.iterdir()] == [[("upstream-loss", 9)]]


def clock_step(host: Host, seconds: int) -> None:
    step = host.folder / "step"
    step.write_bytes(bytes(8))
    # DPDK stamps packets in the process, where the clock can be faked.
    watch = host.watch("--save", host.saved, backend="dpdk",
                       prefix=("env", f"LD_PRELOAD={BUILD}/tests/clock-step.so", f"CLOCK_STEP_FILE={step}"))
    host.send(1, skipped=4)
    watch.wait_for("began")
    with step.open("r+b") as shared:
        shared.write(struct.pack("<q", seconds))
    watch.wait_for("ended")
    host.send(1, skipped=8)
    watch.wait_for_message("Saved #2")
    watch.stop()
    assert watch.counts("ended") == [("upstream-loss", 4), ("upstream-loss", 8)]
    first, second = (datetime.fromisoformat(line["first"]).timestamp() for line in watch.lines("ended"))
    assert 0 < second - first - seconds < 600
    assert sorted(map(incidents_in, host.saved.iterdir())) == [[("upstream-loss", 4)], [("upstream-loss", 8)]]


def clock_set_back(host: Host) -> None:
    clock_step(host, -3600)


def clock_set_forward(host: Host) -> None:
    clock_step(host, 86400)


def text_tells_begin_and_end(host: Host) -> None:
    command = host.link.network.command(MCSCOPE, "watch", "-i", host.link.name, "--backend", "pcap", "--count", 200)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
        assert any(line.startswith("Watching") for line in watch.stderr or ())
        host.send(100)
        host.send(100, skipped=3)
        lines = watch.communicate(timeout=120)[0].splitlines()
    assert watch.returncode == 0
    assert re.match(r"\S+Z #1 began error\[upstream-loss\]: 3 messages of the MoldUDP64 feed", lines[0])
    assert re.match(r"\S+Z #1 ended error\[upstream-loss\]: 3 messages", lines[-1])


CASES = [healthy_feed_tells_nothing, each_fault_is_told_once_and_saved, stopped_feed_ends_when_it_is_back,
         saved_outage_has_both_its_sides, saved_slow_feed_is_recognised_beside_a_fast_one,
         file_that_lacks_its_incident_is_told_as_such,
         full_socket_is_told_with_the_kernels_count, only_its_own_oldest_files_go, full_disk_loses_no_incident,
         sigkill_loses_nothing_that_was_told, clock_set_back, clock_set_forward, text_tells_begin_and_end]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    require("unshare", root=True)

    def run(case, folder):
        with namespace() as network, ExitStack() as cleanup:
            case(Host(Link(network, "port", cleanup), folder))

    with ThreadPoolExecutor(len(CASES)) as pool:
        yield {case: pool.submit(run, case, tmp_path_factory.mktemp("watch")) for case in CASES}


@pytest.mark.parametrize("case", CASES)
def test_watch(outcomes, case):
    outcomes[case].result()


@pytest.mark.parametrize(("arguments", "message"), [
    (["--save-size", "1G"], "need --save DIR"),
    (["--save", "/dev/null/saved"], "/dev/null"),
    (["-i", "no-such-port"], "no-such-port")])
def test_refusals(arguments, message):
    assert message in mcscope("watch", *arguments, status=2).stderr
