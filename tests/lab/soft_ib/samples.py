"""Records the samples that this lab can make: python3 -m tests.lab.soft_ib.samples [NAME...], as root.

It leaves each sample's expect.json alone, so the tests of the samples show whether a new recording still fits.
"""
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from random import Random
from typing import Callable, Iterable

from tests.lab.opensm.mads import DELETE, SET, member_request
from tests.lab.soft_ib import scenarios
from tests.lab.soft_ib.guest import IbGuest
from tests.lab.soft_ib.lab import Lab, boot
from tests.lab.soft_ib.recording import COUNT, UdpFeed, VerbsFeed
from tests.support.guests.guest import PATIENCE
from tests.support.harness import BUILD, SAMPLES
from tests.support.waiting import wait_until

ORIGIN = ("Recorded in the software InfiniBand lab (`python3 -m tests.lab.soft_ib.samples`), where the kernel's own "
          "InfiniBand stack and OpenSM run on a software adapter and software switches.")


def _ask_sa(lab: Lab, guest: IbGuest, method: int, mgid: str) -> None:
    """A join or a leave that goes past the kernel, which therefore does not count it."""
    request = member_request(method, mgid, guest.gid, create=False).hex()
    guest.shell(f"echo {lab.fabric.port('spine', 0).sm_lid} 1 60000 {request} | {BUILD}/bin/mad-client")


def shared_join_left(lab: Lab, folder: Path) -> None:
    """Two programs on h3 each join the group straight at the SA. One leaves, which removes the port, and the other
    misses the last 30 of h2's 50 messages."""
    feed = VerbsFeed(lab, None)
    feed.listen(lab.h1).wait_for("ready: ")
    for _ in range(2):
        _ask_sa(lab, lab.h3, SET, feed.truth.mgid)
    feed.wait_for_routes(lab.h1, lab.h3)
    feed.send(20)
    _ask_sa(lab, lab.h3, DELETE, feed.truth.mgid)
    wait_until(lambda: not lab.fabric.routes(feed.truth.mgid, "h2", "h3"), "the SM to prune h3", PATIENCE)
    feed.send(30)


def mlid_stale(lab: Lab, folder: Path) -> None:
    """The group is deleted, another takes its MLID, and it comes back with a new one. h2 still sends its 30 messages
    to the old MLID."""
    feed, other = VerbsFeed(lab, None), VerbsFeed(lab, None)
    feed.listen(lab.h3).wait_for("ready: ")
    old = lab.fabric.mlid_of(feed.truth.mgid)
    feed.close()
    lab.h1.until(f"! saquery -g | grep -q {feed.truth.mgid}").wait()
    other.listen(lab.h4).wait_for("ready: ")
    feed.listen(lab.h1, lab.h3)
    feed.wait_for_routes()
    lab.h2.run("mcast-send", "-g", feed.truth.mgid, "--join", "none", "--mlid", old, "-n", 30)


def lossy_link(lab: Lab, folder: Path) -> None:
    """h3 and h4 miss some of the datagrams that h2 sends over IPoIB, and h1 misses none. Which link loses them?

    Port 2 of the spine, towards leaf2, discards 12 of 100. One `mcscope collect` wrote all of these files."""
    feed = UdpFeed(lab)
    feed.listen(lab.h1, lab.h3, lab.h4)
    feed.wait_for_routes()
    feed.drop(lab.fabric.port("spine", 2), Random(1).sample(range(1, COUNT - 1), 12))
    with lab.collecting(folder):
        feed.send()


def _on_cables(play: Callable[[Lab, Path], None], *hosts: str) -> Callable[[Lab, Path], tuple[str, list[Path]]]:
    def make(lab: Lab, folder: Path) -> tuple[str, list[Path]]:
        lab.fabric.record(folder)
        play(lab, folder)
        lab.flush(lab.h2)
        lab.fabric.record(None)
        return f"{play.__doc__} Each file is one host's cable.", [folder / f"{host}.pcap" for host in hosts]
    return make


def _recorded(scenario: scenarios.Scenario, *patterns: str) -> Callable[[Lab, Path], tuple[str, list[Path]]]:
    def make(lab: Lab, folder: Path) -> tuple[str, list[Path]]:
        scenarios.record(lab, folder, scenario)
        return str(scenario.__doc__), [file for pattern in patterns for file in folder.glob(pattern)]
    return make


def _collected(lab: Lab, folder: Path) -> tuple[str, list[Path]]:
    lossy_link(lab, folder)
    return str(lossy_link.__doc__), list(folder.glob("out/*"))


MAKERS = {
    "healthy-infiniband": _recorded(scenarios.ipoib_healthy, "capture/*", "snapshot/*"),
    "route-missing": _recorded(scenarios.route_missing, "links/h[123]*", "snapshot/before*"),
    "similar-group": _recorded(scenarios.ipoib_to_verbs, "capture/*", "run/*"),
    "pkey-mismatch": _recorded(scenarios.limited_members, "capture/*", "snapshot/*"),
    "shared-join-left": _on_cables(shared_join_left, "h1", "h2", "h3"),
    "mlid-stale": _on_cables(mlid_stale, "h2", "h3", "h4"),
    "cases/lossy-link": _collected,
}


def write_sample(name: str, story: str, files: Iterable[Path]) -> None:
    folder = SAMPLES / name
    folder.mkdir(exist_ok=True)
    for old in folder.glob("*.pcap*"):
        old.unlink()
    for file in files:
        subprocess.run(["zstd", "-q", "-19", file, "-o", folder / f"{file.name}.zst"], check=True)
    paragraphs = [textwrap.fill(" ".join(text.split()), 120) for text in [*story.split("\n\n"), ORIGIN]]
    (folder / "README.md").write_text("\n\n".join([f"# {folder.name}", *paragraphs]) + "\n")


def main(names: Iterable[str]) -> None:
    with tempfile.TemporaryDirectory() as work, boot(Path(work)) as lab:
        for name in names:
            write_sample(name, *MAKERS[name](lab, Path(tempfile.mkdtemp(dir=work))))
            lab.reset()


if __name__ == "__main__":
    main(sys.argv[1:] or MAKERS)
