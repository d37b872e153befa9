"""The agent's files and refusals. DPDK replays a file here, so these need neither root nor a network."""
import json
import os
import pty
import subprocess

import pytest

from tests.support.agent import Agent
from tests.support.harness import BUILD, MCSCOPE, mcscope
from tests.support.packets import roce, stream, write_pcap
from tests.support.recordings import entries, packets_in, tshark

pytestmark = pytest.mark.skipif(not (BUILD / "lib/mcscope/dpdk.so").exists(), reason="built without DPDK")

FRAMES = stream(0, 1000)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    replay = write_pcap(tmp_path_factory.mktemp("replay") / "in.pcap", FRAMES)
    return ["--backend", "dpdk", "--dpdk-args", f"--no-huge --vdev net_pcap0,rx_pcap={replay}", "--count", "1000"]


def test_an_existing_file_goes_only_with_force_and_a_source_that_opens(tmp_path, source):
    file = tmp_path / "out.pcapng"
    file.write_bytes(b"precious" * 100_000)
    assert "exists; --force" in mcscope("capture", "-w", file, *source, status=2).stderr
    mcscope("capture", "-w", file, "--force", "-i", "absent0", status=2)
    assert file.read_bytes() == b"precious" * 100_000
    totals = json.loads(mcscope("capture", "-w", file, "--force", "--json", *source).stdout)
    assert packets_in(file) == FRAMES
    assert (totals["packets"], totals["dropped"], totals["bytes"]) == (1000, 0, file.stat().st_size)


def test_standard_output_carries_only_the_capture(tmp_path, source):
    done = subprocess.run([MCSCOPE, "capture", "-w", "-", "--json", *source], check=True, capture_output=True)
    (tmp_path / "out.pcapng").write_bytes(done.stdout)
    assert len(tshark(tmp_path / "out.pcapng")) == json.loads(done.stderr.splitlines()[-1])["packets"] == 1000


def test_a_reader_that_goes_away_ends_the_capture(source):
    with subprocess.Popen([MCSCOPE, "capture", "-w", "-", *source[:-2]], stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE, text=True) as agent:
        agent.stdout.close()
        assert "standard output: Broken pipe" in agent.stderr.read() and agent.wait() == 2


def test_a_terminal_gets_a_status_line(tmp_path, source):
    ours, theirs = pty.openpty()
    with subprocess.Popen([MCSCOPE, "capture", "-w", tmp_path / "out.pcapng", *source[:-2]], stderr=theirs) as agent:
        os.close(theirs)
        shown = b""
        while b"packets/s, 1,000 packets, 0 dropped, 16" not in shown:
            shown += os.read(ours, 4096)
        agent.terminate()
    os.close(ours)
    assert agent.returncode == 0


def test_several_queues_each_keep_their_order(tmp_path):
    groups = {group: [roce(psn, group) for psn in range(700)] for group in ("239.1.1.1", "239.1.1.2", "239.1.1.3")}
    queues = ",".join(f"rx_pcap={write_pcap(tmp_path / group, frames)}" for group, frames in groups.items())
    with Agent(tmp_path / "out.pcapng", "--dpdk-args", f"--no-huge --vdev net_pcap0,{queues}") as agent:
        assert agent.stop()["packets"] == 2100
    kept = packets_in(agent.path)
    for frames in groups.values():
        assert [frame for frame in kept if frame[:6] == frames[0][:6]] == frames


def test_a_ring_keeps_its_newest_files_and_they_join_without_a_gap(tmp_path, source):
    ring = ["capture", "-w", tmp_path / "ring.pcapng", "--ring-size", "32K", "--ring-files", 3, *source]
    mcscope(*ring)
    files = sorted(tmp_path.iterdir())
    assert [file.name[:10] for file in files] == ["ring_00003", "ring_00004", "ring_00005"]
    assert all(32 << 10 <= file.stat().st_size < 40 << 10 for file in files[:-1])
    kept = [frame for file in files for frame in packets_in(file)]
    assert kept == FRAMES[-len(kept):]
    for earlier, later in zip(map(entries, files), map(entries, files[1:])):
        assert earlier[-1].fields["final"] and later[0].kind == "start" and later[0].time == earlier[-1].time

    mcscope(*ring)
    assert sorted(tmp_path.iterdir())[:3] == files and len(list(tmp_path.iterdir())) == 6
    mcscope(*ring, "--force")
    assert sorted(file.name[:10] for file in tmp_path.iterdir()) == ["ring_00013", "ring_00014", "ring_00015"]


@pytest.mark.parametrize("arguments, complaint", [
    ("--dedicated", "-i NETDEV or -d DEVICE"),
    ("--backend dpdk", "-i NETDEV or -d DEVICE"),
    ("-i absent0", "no netdev named absent0; this host has lo"),
    ("-i lo --group 10.0.0.1", "'10.0.0.1' is not a multicast group"),
    ("-i lo --ring-files 3", "needs --ring-size"),
    ("-i lo --ring-size 5X", "'5X' is not a size"),
    ("-i lo --ring-size 99999999999999T", "is not a size"),
    ("-i lo --count 0", "at least 1"),
    ("-i lo --join", "--backend mirror"),
    ("-i lo --backend pcap --dpdk-args=--no-huge", "no use with --backend pcap"),
    ("--dpdk-args=-affff:ff:1f.7", "applications, and it is a physical port.\nPass --dedicated"),
    ("--dpdk-args=--no-huge", "A physical one needs --dedicated"),
    ("--dpdk-args=--nonsense", "DPDK did not start"),
])
def test_a_refusal_says_why_and_leaves_no_file(tmp_path, arguments, complaint):
    done = mcscope("capture", "-w", tmp_path / "out.pcapng", *arguments.split(), status=2)
    assert complaint in done.stderr and not done.stdout and not list(tmp_path.iterdir())


def test_the_command_itself_links_no_capture_library():
    libraries = subprocess.run(["ldd", MCSCOPE], check=True, capture_output=True, text=True).stdout
    assert "libc.so" in libraries
    assert not [name for name in ("librte_", "libpcap", "libibverbs", "libbpf") if name in libraries]
