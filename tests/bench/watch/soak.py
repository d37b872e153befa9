"""Watches 200,000 packets a second with a fault every 10 s. As root: python3 -m tests.bench.watch.soak [SECONDS]

Each fault must be told once, with its exact count, and memory and disk must be flat after the first minute.
"""
import os
import random
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.bench.report import result
from tests.bench.watch.feed import fast_feed
from tests.support.agent import Link
from tests.support.harness import analyze, namespace
from tests.support.watch import Watch

RATE = 200_000
INTERVAL = 10
SAVE_MIB = 64
CODES = {"drop": "upstream-loss", "double": "fabric-duplicate", "swap": "reordered"}


def memory_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def disk_mib(pid: int, saved: Path) -> float:
    """The saved files, and the nameless ones that it has open."""
    size = 0
    for path in [*saved.iterdir(), *Path(f"/proc/{pid}/fd").iterdir()]:
        with suppress(FileNotFoundError):
            status = path.stat()
            size += status.st_size if path.parent == saved or status.st_nlink == 0 else 0
    return size / 2**20


def main() -> None:
    seconds = int(sys.argv[1]) if len(sys.argv) > 1 else 3600
    choice = random.Random(1)
    injected: list[tuple[str, int]] = []
    memory, disk = [], []
    with namespace() as network, ExitStack() as cleanup:
        saved = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        link = Link(network, "port", cleanup)
        watch = cleanup.enter_context(Watch("-i", link.name, "--backend", "pcap", "--buffer-size", "128M", "--save",
                                            saved, "--save-size", f"{SAVE_MIB}M", prefix=network.command()))
        with fast_feed(link, RATE) as sender:
            began = time.monotonic()
            for second in range(1, seconds + 1):
                time.sleep(max(0, began + second - time.monotonic()))
                memory.append(memory_mib(watch.process.pid))
                disk.append(disk_mib(watch.process.pid, saved))
                if second % INTERVAL == 3 and second + INTERVAL // 2 < seconds:
                    fault, count = choice.choice(list(CODES)), choice.randint(1, 5000)
                    time.sleep(choice.random() * 0.9)
                    print(fault, count, file=sender.stdin, flush=True)
                    injected.append((CODES[fault], count))
                if second % 60 == 0:
                    print(f"{second:5} s: {min(memory[-60:]):.0f} to {max(memory[-60:]):.0f} MiB of memory, "
                          f"{max(disk[-60:]):.0f} MiB of disk, {len(injected)} faults, "
                          f"{len(watch.lines('ended'))} incidents", flush=True)
            sent = int(sender.communicate()[0])
        watch.stop()
        print(watch.messages().splitlines()[-1])
        told = watch.counts("ended")
        wrong = [(index, *pair) for index, pair in enumerate(zip(injected, told)) if pair[0] != pair[1]]
        in_files = [[(one["code"], one["count"]) for one in analyze(path)["incidents"]]
                    for path in sorted(saved.iterdir())]
        began_once = [line["id"] for line in watch.lines("began")] == list(range(1, len(injected) + 1))

    result("packets a second", f"{sent:,} in {seconds} s", sent / seconds, "", at_least=0.99 * RATE)
    result("faults that were not told once with their count", f"of {len(injected)}; {len(told)} incidents {wrong[:3]}",
           len(wrong) + abs(len(told) - len(injected)), "", at_most=0)
    # The peaks are those of saving, which come and go.
    early, late = (sorted(part)[len(part) // 2] for part in (memory[60:120], memory[-60:]))
    result("memory in the last minute, of that in the second",
           f"{late:.0f} and {early:.0f} MiB, at most {max(memory):.0f}", late / early, at_most=1.05)
    result("most disk", "", max(disk), "MiB", at_most=SAVE_MIB)
    assert told == injected and began_once
    assert in_files and in_files == [[fault] for fault in injected[-len(in_files):]], in_files
    assert sent >= 0.99 * RATE * seconds and late <= 1.05 * early and max(disk) <= SAVE_MIB


if __name__ == "__main__":
    main()
