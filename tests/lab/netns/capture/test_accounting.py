"""Whatever befalls the agent, packets written plus drops equal packets offered, and the network is not blamed."""
import json
import os
import shutil
import signal
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.harness import BUILD, alarms, analyze, cannot_start
from tests.support.packets import GROUP, stream, write_pcap
from tests.support.recordings import entries, packets_in, tshark
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab

SECOND = 10**9


class Path:
    """A sender, recorded faultlessly, and a receiver to which the network delivers every packet."""

    def __init__(self, link, folder):
        self.sender, self.receiver = link("sender", mac="52:54:00:00:00:01"), link("receiver")
        self.reference = self.sender.capture(folder / "sender.pcapng", "--headers-only", "--buffer-size", "128M")
        self.file = folder / "receiver.pcapng"
        self.sent = 0

    def carry(self, count, size=130, arrives=True):
        for frame in stream(self.sent, self.sent + count, size):
            self.sender.send([frame])
            self.receiver.deliver([frame] * arrives)
        self.sent += count

    def wait_until_vouched(self, file=None):
        now = time.time_ns()
        wait_until(lambda: any(entry.time > now for entry in entries(file or self.file, "progress")), "progress")

    def row(self, *files, link_down=(0,)):
        """The receiver's row, in which nothing may be missing but while its link was down."""
        assert self.reference.stop()["packets"] == self.sent
        report = analyze(self.reference.path, *(files or [self.file]), "--expect", f"{GROUP}=receiver")
        assert alarms(report) <= {"capture-loss", "capture-missing", "link-down"}, json.dumps(report["findings"])
        row, = (row for row in report["deliveries"] if row["point"] == "receiver")
        assert (row["sent"], row["duplicated"]) == (self.sent, 0)
        assert row["missing"] == row["causes"].get("link-down", 0) and row["missing"] in link_down
        return row


@pytest.fixture
def path(link, tmp_path):
    return Path(link, tmp_path)


def assert_accounted(path, totals):
    assert totals["dropped"] > 0 and totals["packets"] + totals["dropped"] == path.sent
    assert len(packets_in(path.file)) == totals["packets"]
    assert sum(entry.fields.get("count", 0) for entry in entries(path.file, "drops")) == totals["dropped"]
    assert path.row()["unknown"] == totals["dropped"]


@pytest.mark.parametrize("source", ["pcap", "dpdk", "af_xdp"])
def test_overload(path, source):
    agent = path.receiver.capture(path.file, "--buffer-size", "1M", source=source)
    path.carry(100)
    agent.pause()
    path.carry(9000)
    agent.resume()
    path.wait_until_vouched()
    path.carry(100)
    assert_accounted(path, agent.stop(signal.SIGTERM))


def test_stalled_disk(path, tmp_path):
    stalled = tmp_path / "stalled"
    os.mkfifo(stalled)
    with open(os.open(stalled, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader, ThreadPoolExecutor() as thread:
        agent = path.receiver.capture(stalled, "--buffer-size", "1M")
        for end in (path.sender, path.receiver):
            end.network.run("sh", "-ec", f"ip link set {end.name} mtu 9000; ip link set {end.peer} mtu 9000")
        path.carry(20000, size=8066)  # more than all of the agent's buffers hold
        os.set_blocking(reader.fileno(), True)
        copied = thread.submit(lambda: path.file.write_bytes(reader.read()))
        path.carry(100)
        totals = agent.stop()
        copied.result()
    assert_accounted(path, totals)


def test_full_disk(path, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200k", "small", small]).returncode != 0:
        cannot_start("no tmpfs can be mounted")
    try:
        agent = path.receiver.capture(small / "out.pcapng")
        path.carry(100)
        path.wait_until_vouched(agent.path)
        agent.pause()  # so that all of the rest is offered before the agent can end
        path.carry(3000)
        agent.resume()
        totals = agent.wait(status=2)
        shutil.copy(agent.path, path.file)
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)
    assert "out.pcapng: No space left on device" in agent.messages()
    assert len(tshark(path.file)) == totals["packets"] >= 100
    assert_accounted(path, totals)


@pytest.mark.parametrize("source", ["pcap", "dpdk"])
def test_link_down(path, source):
    agent = path.receiver.capture(path.file, source=source)
    path.carry(100)
    path.receiver.network.run("ip", "link", "set", "receiver", "down")
    path.carry(50, arrives=False)
    wait_until(lambda: entries(path.file, "drops"), "the blind interval")
    path.receiver.network.run("ip", "link", "set", "receiver", "up")
    path.receiver.wait_for("UP")
    path.carry(100)
    assert agent.stop()["packets"] == 200
    assert {entry.fields["reason"] for entry in entries(path.file, "drops")} == {"the link was down"}
    assert path.row(link_down=(50,))["unknown"] == 0


@pytest.mark.parametrize("source", ["pcap", "dpdk"])
def test_device_gone(path, source):
    agent = path.receiver.capture(path.file, source=source)
    path.carry(100)
    path.receiver.network.run("ip", "link", "delete", "receiver")
    path.carry(50, arrives=False)
    assert agent.wait(status=2)["packets"] == 100
    assert entries(path.file)[-1].fields["reason"] == "receiver: the device has gone"
    # The kernel may report the link as down before the device goes, and then the cause is known for as many as were
    # sent before the capture ended.
    row = path.row(link_down=range(51))
    assert row["unknown"] + row["missing"] == 50


@pytest.mark.parametrize("seconds", [3600, -3600])
def test_stepped_clock(path, tmp_path, seconds):
    step = tmp_path / "step"
    step.write_bytes(bytes(8))
    # DPDK stamps packets in the process, where the clock can be faked.
    agent = path.receiver.capture(path.file, source="dpdk", prefix=[
        "env", f"LD_PRELOAD={BUILD}/tests/clock-step.so", f"CLOCK_STEP_FILE={step}"])
    path.carry(300)
    with step.open("r+b") as shared:
        shared.write(struct.pack("<q", seconds))
    path.carry(300)
    wait_until(lambda: entries(path.file, "step"), "the clock step")
    path.carry(300)
    assert agent.stop()["packets"] == 900
    record, = entries(path.file, "step")
    assert abs(record.fields["step"] - seconds * SECOND) < SECOND // 100
    shift = 0
    for entry in entries(path.file):
        assert abs(entry.time - shift - time.time_ns()) < 600 * SECOND
        shift += entry.fields["step"] if entry.kind == "step" else 0
    assert path.row()["received"] == 900


@pytest.mark.parametrize("name", ["receiver.pcapng", "receiver.pcapng.zst"])
def test_sigkill(path, name):
    path.file = path.file.with_name(name)
    agent = path.receiver.capture(path.file)
    path.carry(100)
    path.wait_until_vouched()
    agent.pause()
    path.carry(50)
    agent.process.kill()
    agent.process.wait()
    assert len(tshark(path.file)) == 100
    row = path.row()
    assert (row["received"], row["unknown"]) == (100, 50)


def test_a_fault_inside_one_file_of_a_ring_is_explained_from_that_file_alone(path, tmp_path):
    path.receiver.network.run("ip", "address", "add", f"{GROUP}/32", "dev", "receiver", "autojoin")
    agent = path.receiver.capture(tmp_path / "ring.pcapng.zst", "--ring-files", 3, "--ring-size", "16K")
    while all(file.name < "ring_00005" for file in tmp_path.glob("ring_*")):
        path.carry(200)
        time.sleep(0.01)
    path.carry(20)
    path.carry(5, arrives=False)
    path.carry(20)
    assert agent.stop()["dropped"] == 0
    path.reference.stop()
    files = sorted(tmp_path.glob("ring_*.pcapng.zst"))
    assert len(files) == 3
    lost = []
    for file in files:
        report = analyze(path.reference.path, file)
        row, = (row for row in report["deliveries"] if row["point"] == "receiver")
        assert row["not_member"] == 0 and alarms(report) == ({"fabric-loss"} if row["missing"] else set())
        lost.append(row["missing"])
    assert lost[0] == 0 and sum(lost) == 5


def test_the_last_frame_before_a_stop_is_kept_although_net_pcap_gathers_frames(link, tmp_path):
    port = link("port")
    for attempt in range(5):
        agent = port.capture(tmp_path / f"{attempt}.pcapng", "--no-taps", source="net_pcap")
        port.deliver(stream(attempt, attempt + 1))
        assert agent.stop()["packets"] == 1


def test_a_capture_that_starts_amid_a_feed_has_no_hole_where_its_filter_went_in(link, tmp_path):
    port, frames = link("port"), stream(0, 4096)
    replay = write_pcap(tmp_path / "feed.pcap", frames)
    # On one core, the frames keep their order.
    command = port.network.command("taskset", "-c", min(os.sched_getaffinity(0)), "tcpreplay", "-K", "--topspeed",
                                   "--loop", 0, "-i", port.peer, replay)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as feed:
        try:
            for attempt in range(10):
                agent = port.capture(tmp_path / f"{attempt}.pcapng", "--no-taps", "--count", 4096)
                agent.wait()
                kept = packets_in(agent.path)
                first = frames.index(kept[0])
                assert kept == frames[first:] + frames[:first]
        finally:
            feed.kill()
