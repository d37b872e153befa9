"""What the scenarios share: comparing a report with OpenSM's own view, and keeping a run as a sample."""
import os
import shutil
import struct
import subprocess
import textwrap
from pathlib import Path
from typing import Any, Iterable, Iterator

from tests.lab.opensm.lab import Group
from tests.support import harness
from tests.support.expectation import write_expectation

SM_FILE = "sm.pcapng.zst"

_ORIGIN = "Made by the OpenSM lab (`./dev lab opensm`): a real OpenSM on ibsim's simulated fabric."
_GENERATED = ("ibsim carries no data packets. Those in the hosts' .pcap files were generated, by walking the "
              "switches' real tables; the MADs beside them are real, in generated headers.")


def reported_groups(report: Any) -> dict[str, Group]:
    return {group["mgid"]: Group(group["mlid"], {member["gid"]: member["join_state"] for member in group["members"]})
            for group in report["groups"]}


def with_members(groups: dict[str, Group]) -> dict[str, Group]:
    return {mgid: group for mgid, group in groups.items() if group.members}


def assert_agrees(report: Any, truth: dict[str, Group]) -> None:
    assert with_members(reported_groups(report)) == with_members(truth)


def findings(report: Any, code: str) -> list[Any]:
    return [finding for finding in report["findings"] if finding["code"] == code]


def row(report: Any, mgid: str, point: str) -> Any:
    found, = [row for row in report["deliveries"] if (row["mgid"], row["point"], row["qpn"]) == (mgid, point, None)]
    return found


def contents(path: Path) -> bytes:
    return subprocess.check_output(["zstd", "-dcf", path])


def mads_in(path: Path) -> Iterator[bytes]:
    """The MADs of a pcapng file that mcscope wrote, read without its help."""
    data = contents(path)
    links = []
    at = 0
    while at < len(data):
        kind, size, interface = struct.unpack_from("<III", data, at)
        if kind == 1:
            links.append(interface & 0xffff)
        elif kind == 6 and links[interface] == 197:
            yield data[at + 28 + 16 + 28:][:256]  # behind the block's, ERF's and InfiniBand's headers
        at += size


def keep_sample(name: str, story: str, inputs: Iterable[Path], report: Any, arguments: Iterable[str] = ()) -> None:
    """With MCSCOPE_WRITE_SAMPLES set, rewrites samples/NAME from a run that has passed its checks."""
    if not os.environ.get("MCSCOPE_WRITE_SAMPLES"):
        return
    folder = harness.SAMPLES / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    paths = list(inputs)
    for path in paths:
        for private in harness.ROOT, harness.BUILD, path.parent:
            assert os.fsencode(private) not in contents(path), f"{path.name} names {private}"
        shutil.copy(path, folder)
    origin = f"{_ORIGIN} {_GENERATED}" if any(path.suffix == ".pcap" for path in paths) else _ORIGIN
    paragraphs = [textwrap.fill(" ".join(text.split()), 110) for text in (story, origin)]
    (folder / "README.md").write_text("\n\n".join([f"# {Path(name).name}", *paragraphs]) + "\n")
    write_expectation(folder, report, arguments)
