"""What `mcscope run` adds to each completion and its repost, on a provider that does almost nothing."""
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from tests.bench.report import result
from tests.support.harness import BUILD, MCSCOPE, ROOT

PROGRAM = BUILD / "bin" / "tapped-program"
RELEASE = "53565df"


def nanoseconds(under: list[object], poll_size: int, extended: bool) -> list[float]:
    """For each completion, burst by burst."""
    command = [*under, PROGRAM, "benchmark", poll_size, int(extended)]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    *bursts, received = done.stdout.split()
    # Dropping is cheaper than recording, so a run that lost anything measures nothing.
    if under and f"{int(received):,} multicast messages" not in done.stderr:
        raise RuntimeError(f"not all {received} completions were recorded: {done.stderr}")
    return list(map(float, bursts))


def with_released_tap(folder: Path) -> Path | None:
    """Today's launcher beside the release's preload library, which writes the same ring. None without the history."""
    if not shutil.which("git"):
        return None
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode != 0:
        return None
    build = folder / "build"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    unneeded = [f"-DMCSCOPE_{part}=OFF" for part in ("DPDK", "BPF", "GUI", "WIRESHARK", "TESTS", "WERROR")]
    for step in (["--preset", "default", *unneeded], ["--build", str(build), "--target", "tap-module"]):
        subprocess.run(["cmake", *step], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    (build / "bin").mkdir(exist_ok=True)
    return Path(shutil.copy(MCSCOPE, build / "bin"))


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory, tempfile.TemporaryDirectory(dir=BUILD) as folder:
        released = with_released_tap(Path(folder))
        if released is None:
            print(f"run: not compared with {RELEASE}, as this copy lacks git's history")
        # The bursts are far above any adapter's rate, so the ring is made to hold them all.
        run: list[object] = ["run", "--force", "--buffer-size", 256, "-w", Path(memory) / "run", "--"]
        ways: list[list[object]] = [[], *([launcher, *run] for launcher in (MCSCOPE, released) if launcher)]
        for name, poll_size, extended in (("ibv_poll_cq of 16", 16, False), ("ibv_poll_cq of 1", 1, False),
                                          ("extended CQ", 16, True)):
            bursts: list[list[float]] = [[] for _ in ways]
            for _ in range(3):
                for times, under in zip(bursts, ways):
                    times += nanoseconds(under, poll_size, extended)
            bare, ours, *theirs = (statistics.median(times) for times in bursts)
            result(f"run: added per completion and repost, {name}", f"{ours:.1f} ns against {bare:.1f} bare",
                   ours - bare, "ns")
            for before in theirs:
                result(f"  of what {RELEASE} adds", f"{ours - bare:.1f} and {before - bare:.1f} ns",
                       (ours - bare) / (before - bare), at_most=0.5)


if __name__ == "__main__":
    main()
