"""What `mcscope run` adds to each completion and its repost, on a provider that does almost nothing."""
import statistics
import subprocess
import tempfile
from pathlib import Path

from tests.bench.report import result
from tests.support.harness import BUILD, MCSCOPE

PROGRAM = BUILD / "bin" / "tapped-program"


def nanoseconds(under: list[object], poll_size: int, extended: bool) -> list[float]:
    """For each completion, burst by burst."""
    command = [*under, PROGRAM, "benchmark", poll_size, int(extended)]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    *bursts, received = done.stdout.split()
    # Dropping is cheaper than recording, so a run that lost anything measures nothing.
    if under and f"{int(received):,} multicast messages" not in done.stderr:
        raise RuntimeError(f"not all {received} completions were recorded: {done.stderr}")
    return list(map(float, bursts))


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        # The bursts are far above any adapter's rate, so the ring is made to hold them all.
        tap: list[object] = [MCSCOPE, "run", "--force", "--buffer-size", 256, "-w", Path(folder) / "run", "--"]
        for name, poll_size, extended in (("ibv_poll_cq of 16", 16, False), ("ibv_poll_cq of 1", 1, False),
                                          ("extended CQ", 16, True)):
            bare, tapped = [], []
            for _ in range(3):
                bare += nanoseconds([], poll_size, extended)
                tapped += nanoseconds(tap, poll_size, extended)
            ours, theirs = statistics.median(tapped), statistics.median(bare)
            result(f"run: added per completion and repost, {name}",
                   f"{ours:.1f} ns against {theirs:.1f} bare; fastest bursts {min(tapped):.1f} and {min(bare):.1f}",
                   ours - theirs, "ns", at_most=50)


if __name__ == "__main__":
    main()
