"""The capture path beside dpdk-testpmd, dd and tcpdump."""
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Callable

from tests.bench.report import measure, result
from tests.support import packets
from tests.support.agent import Agent, Link
from tests.support.harness import BUILD, namespace

ROUNDS = 5
SECONDS = 1.0
FILE_BYTES = 768 << 20
EAL = "--no-huge -m 1024 --no-pci --no-shconf --no-telemetry"
CPUS = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))


def medians(*works: Callable[[], float], turns: int = ROUNDS) -> list[float]:
    """They take turns, so that the machine's moods fall on all alike."""
    rounds = [[work() for work in works] for _ in range(turns)]
    return [statistics.median(figures) for figures in zip(*rounds)]


def endless(replay: Path) -> str:
    return f"net_pcap0,rx_pcap={replay},infinite_rx=1"


def testpmd_rate(replay: Path, output: Path | None = None) -> float:
    device = endless(replay) + (f",tx_pcap={output}" if output else "")
    command = ["stdbuf", "-oL", "dpdk-testpmd", *EAL.split(), "--lcores", "0@(0-1),1@(0-1)", "--vdev", device, "--",
               "-i", "--no-flush-rx", "--total-num-mbufs=8191", "--port-topology=loop",
               f"--forward-mode={'io' if output else 'rxonly'}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
                          text=True) as peer:
        assert peer.stdin and peer.stdout
        print("start\nshow port stats 0", file=peer.stdin, flush=True)
        next(line for line in peer.stdout if "Rx-pps" in line)
        time.sleep(SECONDS)
        report = peer.communicate("show port stats 0\nquit\n")[0]
    if output:
        output.unlink()
    return float(re.findall(r"Rx-pps:\s*(\d+)", report)[0])


def our_rate(replay: Path, output: Path, unit: str, *limit: object) -> float:
    """Packets or bytes a second, until a file has reached its disk."""
    with Agent(output, "--dpdk-args", f"{EAL} --vdev {endless(replay)}", "--cpus", CPUS, *limit) as agent:
        began = time.perf_counter()
        while "Captured" not in agent.messages() and agent.process.poll() is None:
            time.sleep(0.005)
        if output.is_file():
            with output.open("rb") as written:
                os.fdatasync(written.fileno())
        elapsed = time.perf_counter() - began
        totals = agent.wait()
    assert totals["dropped"] == 0
    if output.is_file():
        output.unlink()
    return float(totals[unit] / max(elapsed, totals["seconds"]))


def dd_rate(output: Path, *flags: str, size: int = FILE_BYTES) -> float:
    usage = measure(["dd", "if=/dev/zero", f"of={output}", "bs=1M", f"count={size >> 20}", "conv=fdatasync", *flags])
    output.unlink()
    return size / usage.wall


def against_testpmd(replay: Path, memory: Path) -> None:
    rounds = [(our_rate(replay, Path("/dev/null"), "packets", "--duration", SECONDS), testpmd_rate(replay))
              for _ in range(ROUNDS)]
    ours, peer = (float(statistics.median(rates)) for rates in zip(*rounds))
    result("DPDK to /dev/null, of testpmd's rxonly rate", f"{ours / 1e6:.1f} and {peer / 1e6:.1f} Mpps", ours / peer)
    result("  in the worst round", "", min(mine / theirs for mine, theirs in rounds), at_least=0.9)
    ours, peer = medians(lambda: our_rate(replay, memory / "ours", "packets", "--count", FILE_BYTES // 164),
                         lambda: testpmd_rate(replay, memory / "peer"))
    result("DPDK to tmpfs, of testpmd's rate writing a pcap", f"{ours / 1e6:.1f} and {peer / 1e6:.1f} Mpps",
           ours / peer, at_least=1.5)


def warm_pages(folder: Path) -> None:
    """In a virtual machine, a page that has been free for a while costs several times more. Neither side gets those."""
    dd_rate(folder / "warm", size=2 * FILE_BYTES)


def against_dd(replays: dict[int, Path], name: str, folder: Path, memory: Path, ways: list[list[str]]) -> None:
    """The peer is the fastest of dd's `ways`."""
    def ours(size: int) -> float:
        warm_pages(memory)
        return our_rate(replays[size], folder / "ours", "bytes", "--count", FILE_BYTES // (size + 34))

    def dd(flags: list[str]) -> float:
        warm_pages(memory)
        return dd_rate(folder / "peer", *flags)

    figures = medians(*(partial(dd, flags) for flags in ways), *(partial(ours, size) for size in replays))
    peer, rates = max(figures[:len(ways)]), figures[len(ways):]
    for size, rate in zip(replays, rates):
        result(f"DPDK to {name}, {size}-byte frames, of dd's rate", f"{rate / 1e9:.2f} and {peer / 1e9:.2f} GB/s",
               rate / peer, at_least=0.85)


def cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def against_tcpdump(replay: Path, memory: Path) -> None:
    loops, rate = 100, 300_000
    offered = loops * 4096
    output = memory / "live"

    def cost(link: Link, pid: int) -> float:
        warm_pages(memory)
        before = cpu_seconds(pid)
        subprocess.run(link.network.command("tcpreplay", "-K", "--pps", rate, "--loop", loops, "-i", link.peer, replay),
                       check=True, capture_output=True)
        time.sleep(0.2)
        return (cpu_seconds(pid) - before) / offered

    def ours(link: Link, *arguments: str) -> float:
        agent = link.capture(output, *arguments)
        used = cost(link, agent.process.pid)
        assert agent.stop()["packets"] == offered
        output.unlink()
        return used

    def tcpdump(link: Link) -> float:
        command = link.network.command("tcpdump", "-Z", "root", "-B", 32768, "-i", link.name, "-w", output)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as peer:
            assert peer.stderr and "listening" in peer.stderr.readline()
            used = cost(link, peer.pid)
            peer.send_signal(signal.SIGINT)
            assert "\n0 packets dropped" in peer.communicate()[1]
        output.unlink()
        return used

    with namespace() as network, ExitStack() as cleanup:
        port = Link(network, "port", cleanup)
        theirs, *mine = medians(lambda: tcpdump(port), lambda: ours(port, "--no-taps"), lambda: ours(port), turns=3)
    for work, used in zip(("libpcap source", "libpcap source and host taps"), mine):
        result(f"{work}, of tcpdump's CPU per packet", f"{used * 1e9:.0f} and {theirs * 1e9:.0f} ns", used / theirs,
               at_most=0.8)


def main() -> None:
    chosen = sys.argv[1:] or ["testpmd", "tmpfs", "disk", "tcpdump"]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as in_memory, tempfile.TemporaryDirectory(dir=BUILD) as on_disk:
        memory = Path(in_memory)
        replays = {size: packets.write_pcap(memory / f"{size}.pcap", packets.stream(0, 4096, size))
                   for size in (130, 4162)}
        if "testpmd" in chosen:
            against_testpmd(replays[130], memory)
        if "tmpfs" in chosen:
            against_dd(replays, "tmpfs", memory, memory, [[]])
        if "disk" in chosen:
            against_dd(replays, "disk", Path(on_disk), memory, [[], ["oflag=direct"]])
        if "tcpdump" in chosen and os.geteuid() == 0:
            against_tcpdump(replays[130], memory)
        elif "tcpdump" in chosen:
            print("libpcap source: not measured, as it needs root")


if __name__ == "__main__":
    main()
