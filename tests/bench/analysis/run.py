"""The analysis beside tcpdump's bare read of the same files."""
import os
import subprocess
import tempfile
from pathlib import Path

from tests.bench.report import Usage, bare_read, result, side_by_side
from tests.support.harness import BUILD, MCSCOPE


def compare(work: str, packets: int, *, points: int, streams: int = 4, traffic: str = "roce",
            most_times: float, most_mib: float) -> Usage:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        shape = [packets, points, streams, 0.01, traffic]
        subprocess.run([BUILD / "bin" / "make-captures", folder, *map(str, shape)], check=True)
        files = sorted(Path(folder).iterdir())
        if len(files) > 16:
            # One tcpdump reads them all, so that starting it does not count 256 times in our favour.
            listing = Path(folder) / ".files"
            listing.write_text("".join(f"{file}\n" for file in files))
            stay_root = ["-Z", "root"] if os.geteuid() == 0 else []
            peers = [["tcpdump", *stay_root, "-V", listing, "-w", "/dev/null", "udp port 1"]]
        else:
            peers = [bare_read(file) for file in files]
        ours, peer = side_by_side([MCSCOPE, "analyze", folder], peers)
    figures = f"{ours.wall:.3f} s ({ours.cpu:.3f} s of CPU) against tcpdump's {peer:.3f} s"
    result(f"{work}: time", figures, ours.wall / peer, at_most=most_times)
    result(f"{work}: memory", "", ours.peak_mib, "MiB", at_most=most_mib)
    return ours


def main() -> None:
    compare("1 M packets, 1 point", 1_000_000, points=1, streams=1, most_times=2, most_mib=100)
    small = compare("1 M packets, 4 points", 1_000_000, points=4, most_times=2, most_mib=100)
    large = compare("10 M packets, 4 points", 10_000_000, points=4, most_times=0.45, most_mib=256)
    per_packet = small.wall / (large.wall / 10)
    result("time per packet, 1 M against 10 M", "", max(per_packet, 1 / per_packet), at_most=1.3)
    result("memory, 10 M against 1 M", "", large.peak_mib / small.peak_mib, at_most=2)
    compare("10 M packets, 4 points, 1 stream", 10_000_000, points=4, streams=1, most_times=0.45, most_mib=256)
    compare("10 M packets, 256 points", 10_000_000, points=256, most_times=0.8, most_mib=1024)
    compare("10 M packets, 10,000 streams", 10_000_000, points=4, streams=10_000, most_times=1.2, most_mib=150)
    small = compare("1 M UDP packets, 4 points", 1_000_000, points=4, traffic="udp", most_times=3, most_mib=100)
    large = compare("10 M UDP packets, 4 points", 10_000_000, points=4, traffic="udp", most_times=0.8, most_mib=100)
    result("UDP memory, 10 M against 1 M", "", large.peak_mib / small.peak_mib)


if __name__ == "__main__":
    main()
