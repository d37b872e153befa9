"""The analysis of a recognised feed beside tcpdump's bare read and tshark's RTP analysis."""
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from tests.bench.report import bare_read, measure, result, side_by_side
from tests.support.harness import BUILD, MCSCOPE, analyze


@contextmanager
def feed(packets: int, mold_messages: int = 0) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path = Path(folder) / "feed.pcap"
        subprocess.run([BUILD / "bin" / "make-feed", path, str(packets), str(mold_messages)], check=True)
        if [finding["code"] for finding in analyze(path)["findings"]] != ["upstream-loss"]:
            raise RuntimeError("the feed's losses were not found")
        yield path


def against_tcpdump(work: str, mold_messages: int, at_most: float | None) -> None:
    with feed(10_000_000, mold_messages) as path:
        ours, peer = side_by_side([MCSCOPE, "analyze", path], [bare_read(path)])
    figures = f"{ours.wall:.3f} s ({ours.cpu:.3f} s of CPU) against tcpdump's {peer:.3f} s"
    result(f"10 M packets of {work}: time", figures, ours.wall / peer, at_most=at_most)
    result(f"10 M packets of {work}: memory", "", ours.peak_mib, "MiB", at_most=256)


def against_tshark() -> None:
    """A million packets, for tshark keeps every one of them in memory."""
    with feed(1_000_000) as path:
        ours = measure([MCSCOPE, "analyze", path])
        peer = measure(["tshark", "-r", path, "-d", "udp.port==5004,rtp", "-q", "-z", "rtp,streams"])
    result("1 M packets of RTP: speed against tshark -z rtp,streams", f"{ours.wall:.3f} s against {peer.wall:.1f} s",
           peer.wall / ours.wall)
    result("1 M packets of RTP: tshark's memory against ours",
           f"{peer.peak_mib:.0f} MiB against {ours.peak_mib:.0f} MiB", peer.peak_mib / ours.peak_mib)


def main() -> None:
    against_tcpdump("RTP", 0, at_most=0.8)
    against_tcpdump("MoldUDP64, 1 message each", 1, at_most=0.8)
    against_tcpdump("MoldUDP64, 4 messages each", 4, at_most=None)
    against_tshark()


if __name__ == "__main__":
    main()
