"""How small digests are, and how quickly those of a whole cluster are analysed."""
import json
import subprocess
import tempfile
from pathlib import Path

from tests.bench.report import bare_read, measure, result, side_by_side
from tests.support.harness import BUILD, MCSCOPE

MESSAGES = 10_000_000
# The generator frees megabytes for each stretch, and takes several times as long if they go back to the kernel.
KEEP_HEAP = ["env", f"MALLOC_TOP_PAD_={128 << 20}", f"MALLOC_MMAP_THRESHOLD_={32 << 20}",
             f"MALLOC_TRIM_THRESHOLD_={1 << 30}"]


def make_capture(folder: Path, packets: int, points: int, faults: float, traffic: str) -> Path:
    subprocess.run([BUILD / "bin" / "make-captures", folder, *map(str, [packets, points, 1, faults, traffic])],
                   check=True)
    return max(folder.glob("*.pcap"))


def sizes(folder: Path) -> None:
    packets = 1_000_000
    for traffic, faults, most in (("roce", 0, 1.3), ("roce", 0.01, 1.3), ("udp", 0.01, 8)):
        capture = make_capture(folder, 2 * packets, 2, faults, traffic)
        digest = folder / "digest"
        command = [MCSCOPE, "digest", capture, "-w", digest, "--force"]
        ours, peer = side_by_side(command, [bare_read(capture)], rounds=3)
        work = f"{traffic}, {faults:.0%} faults"
        size = digest.stat().st_size
        result(f"{work}: a packet's share", f"{size:,} bytes of {capture.stat().st_size:,}", size / packets, "B",
               at_most=most)
        result(f"{work}: time to digest", f"{ours.wall:.3f} s against tcpdump's {peer:.3f} s", ours.wall / peer)
    for file in folder.iterdir():
        file.unlink()


def check_answer(digests: Path, hosts: int) -> None:
    """A quick wrong answer would be no result."""
    report = json.loads(subprocess.run([MCSCOPE, "analyze", "--json", digests], check=True, capture_output=True).stdout)
    found = {(len(incident["points"]), incident["count"]) for incident in report["incidents"]}
    missing = sum(row["missing"] for row in report["deliveries"])
    injected = hosts // 4 * 1000 + 32 * 300 + 100_000 + 2 * (hosts - 1)
    if missing != injected or not {(hosts // 4, 1000), (32, 300)} <= found:
        raise RuntimeError(f"{missing} of {injected} losses were found, as {sorted(found)}")


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder = Path(name)
        sizes(folder)
        peers = [bare_read(make_capture(folder, MESSAGES, 1, 0, "roce"))] * 10
        for hosts, most_times, most_mib in ((1000, 1.0, 1024.0), (4000, None, None)):
            digests = folder / str(hosts)
            digests.mkdir()
            measure([*KEEP_HEAP, BUILD / "bin" / "make-digests", digests, hosts, MESSAGES])
            check_answer(digests, hosts)
            ours, peer = side_by_side([MCSCOPE, "analyze", digests], peers, rounds=3 if most_times else 1)
            work = f"{hosts:,} hosts' digests of 10 M messages"
            stored = sum(file.stat().st_size for file in digests.iterdir()) / (1 << 20)
            result(f"{work}: time", f"{ours.wall:.2f} s against tcpdump's {peer:.2f} s for ten captures",
                   ours.wall / peer, at_most=most_times)
            result(f"{work}: memory", f"the digests take {stored:.0f} MiB", ours.peak_mib, "MiB", at_most=most_mib)


if __name__ == "__main__":
    main()
