"""Real senders, with drops at the bridge and one capture at the receiver. The truth is the receiver's own count."""
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.netns.feed_lab import PORT, feed_lab
from tests.support.harness import alarms, analyze, cannot_start, require
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab
DROPPED = (20, 21, 22, 47, 70)
FFMPEG = ("ffmpeg", "-nostdin", "-nostats", "-hide_banner")
whole_or_headers = pytest.mark.parametrize("options", [[], ["--headers-only"]], ids=["whole", "headers-only"])


@pytest.fixture(scope="module")
def running_lab():
    with feed_lab() as started:
        yield started


@pytest.fixture
def lab(running_lab):
    yield running_lab
    running_lab.reset()


def start(host, log, *command):
    with log.open("w") as output:
        process = subprocess.Popen(host.network.command(*command), stdin=subprocess.PIPE, stdout=output,
                                   stderr=subprocess.STDOUT, text=True, bufsize=1)
    host.cleanup.callback(process.communicate)
    host.cleanup.callback(process.kill)
    return process


def start_receiver(lab, group, log, *command):
    process = start(lab.h2, log, *command)
    wait_until(lambda: lab.h2.is_member(group), log.read_text)
    return process


def drop(lab, which=DROPPED, match=""):
    lab.bridge.rule(lab.h2.link, f"udp dport {PORT} {match} numgen inc mod 1000000 {{ {str(list(which))[1:-1]} }} drop")


def lost_by(capture, protocol):
    report = analyze(capture)
    assert [feed["protocol"] for feed in report["feeds"]] == [protocol]
    # The capture outlasts the sender and the receiver.
    assert alarms(report) <= {"upstream-loss", "no-listener", "feed-silent"}
    return sum(finding["count"] for finding in report["findings"] if finding["code"] == "upstream-loss")


@whole_or_headers
def test_iperf(lab, tmp_path, options):
    require("iperf")
    group, log = lab.new_group(), tmp_path / "log"
    start_receiver(lab, group, log, "iperf", "-s", "-u", "-B", group, "-p", PORT)
    drop(lab)
    with lab.recording(tmp_path, *options, hosts=[lab.h2]):
        lab.h1.network.run("iperf", "-c", group, "-u", "-p", PORT, "-l", 200, "-n", 40_000, "-b", "1M")
        wait_until(lambda: "%)" in log.read_text(), log.read_text)
    assert lost_by(tmp_path / "h2.pcapng", "iperf2") == int(re.search(r"(\d+)/ *\d+ +\(", log.read_text())[1]) == 5


def ffmpeg_stream(lab, folder, url, sending, receiving, options=()):
    group, log = lab.new_group(), folder / "log"
    url = url.format(f"{group}:{PORT}")
    source = url
    if url.startswith("rtp"):
        # Without a description, ffmpeg closes its socket after the first packet and opens another.
        source = folder / "stream.sdp"
        source.write_text(f"v=0\nc=IN IP4 {group}\nm=audio {PORT} RTP/AVP 0\n")
    receiver = start_receiver(lab, group, log, *FFMPEG, "-analyzeduration", 100_000, *receiving,
                              "-protocol_whitelist", "file,udp,rtp", "-i", source, "-t", 3, "-f", "null", "-")
    with lab.recording(folder, *options, hosts=[lab.h2]):
        lab.h2.listen(group)  # keeps the stream coming after ffmpeg has had enough
        lab.h1.network.run(*FFMPEG, "-loglevel", "error", "-readrate", 4, "-f", "lavfi", "-i", "sine=d=5:r=48000",
                           *sending, url)
        assert receiver.wait(120) == 0
    return log.read_text()


@whole_or_headers
def test_ffmpeg_rtp(lab, tmp_path, options):
    require("ffmpeg", "tshark")
    drop(lab)
    log = ffmpeg_stream(lab, tmp_path, "rtp://{}?pkt_size=172", ["-ar", 8000, "-c:a", "pcm_mulaw", "-f", "rtp"],
                        ["-loglevel", "repeat+warning", "-reorder_queue_size", 2], options)
    capture = tmp_path / "h2.pcapng"
    streams = subprocess.run(["tshark", "-r", capture, "-d", f"udp.port=={PORT},rtp", "-q", "-z", "rtp,streams"],
                             capture_output=True, text=True, check=True).stdout
    assert lost_by(capture, "rtp") == sum(map(int, re.findall(r"RTP: missed (\d+) packets", log))) == 5
    assert options or int(re.search(r"(-?\d+) \(-?[\d.]+%\)", streams)[1]) == 5


def test_ffmpeg_mpegts(lab, tmp_path):
    require("ffmpeg")
    drop(lab, (20, 35, 36, 60))
    log = ffmpeg_stream(lab, tmp_path, "udp://{}?pkt_size=1316", ["-c:a", "mp2", "-b:a", "384k", "-f", "mpegts"],
                        ["-loglevel", "repeat+debug", "-f", "mpegts"])
    skips = re.findall(r"Continuity check failed for pid \d+ expected (\d+) got (\d+)", log)
    assert lost_by(tmp_path / "h2.pcapng", "mpegts") == sum((int(got) - int(due)) % 16 for due, got in skips) > 0


def has_read_all(process):
    sockets = Path(f"/proc/{process.pid}/net/udp").read_text().splitlines()[1:]
    threads = Path(f"/proc/{process.pid}/task").glob("*/status")
    return (all(line.split()[4].endswith(":00000000") for line in sockets)
            and all("(sleeping)" in thread.read_text() for thread in threads))


@pytest.mark.parametrize("repaired", [True, False], ids=["repaired", "for-good"])
def test_zeromq_pgm(lab, tmp_path, repaired):
    if importlib.util.find_spec("zmq") is None:
        cannot_start("python3-zmq is not installed")
    group, log = lab.new_group(), tmp_path / "log"
    peer = (sys.executable, Path(__file__).with_name("pgm_peer.py"))
    subscriber = start_receiver(lab, group, log, *peer, "receive", f"epgm://{lab.h2.address};{group}:{PORT}")
    original, repair = "@th,96,8 4", "@th,96,8 5"
    drop(lab, (95, 96) if repaired else (20, 21, 47), original)
    if not repaired:
        lab.bridge.rule(lab.h2.link, f"udp dport {PORT} {repair} drop")
    wire = lab.h3.listen(group).socket
    wire.settimeout(120)
    with lab.recording(tmp_path, hosts=[lab.h2]):
        sender = start(lab.h1, tmp_path / "sender", *peer, "send", f"epgm://{lab.h1.address};{group}:{PORT}")
        for number in range(100 if repaired else 5000):
            # After giving up on a message, the subscriber goes on only when more comes.
            if "message 99\n" in log.read_text():
                break
            # One at a time, or ZeroMQ packs several into a packet.
            sender.stdin.write(f"message {number}\n")
            while wire.recv(2048)[4] != 4:
                pass
            # ZeroMQ's subscriber stops for good if it meets a loss in the middle of a backlog.
            wait_until(lambda: has_read_all(subscriber), log.read_text)
        wait_until(lambda: "message 99" in log.read_text(), log.read_text)
    missed = len(set(range(100)) - set(map(int, re.findall(r"\d+", log.read_text()))))
    assert lost_by(tmp_path / "h2.pcapng", "pgm") == missed == (0 if repaired else 3)
    assert (analyze(tmp_path / "h2.pcapng")["feeds"][0]["repairs"] > 0) == repaired
