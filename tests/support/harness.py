"""Runs the built programs as a user would, and decides when a lab may be skipped."""
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, Iterator, NoReturn

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MCSCOPE_BUILD", ROOT / "build"))
MCSCOPE = BUILD / "bin" / "mcscope"
SAMPLES = ROOT / "samples"
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared captures are not beside the checkout")


def mcscope(*arguments: object, status: int | None = 0, **options: Any) -> "subprocess.CompletedProcess[str]":
    """Runs mcscope, and fails unless it exits with `status` (None accepts any)."""
    options.setdefault("timeout", 120)
    done = subprocess.run([str(MCSCOPE), *map(str, arguments)], capture_output=True, text=True, **options)
    assert status is None or done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def analyze(*arguments: object, **options: Any) -> Any:
    """The JSON report, checked against the ledger's sum rule."""
    report = json.loads(mcscope("analyze", "--json", *arguments, **options).stdout)
    for row in report["deliveries"]:
        assert row["sent"] == row["received"] + row["missing"] + row["not_member"] + row["unknown"], row
        assert sum(row["causes"].values()) == row["missing"], row
    return report


def codes(report: Any) -> set[str]:
    return {finding["code"] for finding in report["findings"]}


def alarms(report: Any) -> set[str]:
    """The codes of the warnings and errors."""
    return {finding["code"] for finding in report["findings"] if finding["severity"] != "info"}


def cannot_start(reason: str) -> NoReturn:
    """A lab that cannot start fails in CI and is skipped elsewhere."""
    if os.environ.get("CI"):
        pytest.fail(f"the lab cannot start: {reason}")
    pytest.skip(reason)


def require(*programs: str, root: bool = False) -> None:
    if root and os.geteuid() != 0:
        cannot_start("it needs root")
    for program in programs:
        if not shutil.which(program):
            cannot_start(f"{program} is not installed")


_namespace_numbers = count()


class Namespace:
    """A network namespace of the test's own."""

    def __init__(self, name: str) -> None:
        self.name = name

    def command(self, *arguments: object) -> list[str]:
        return ["ip", "netns", "exec", self.name, *map(str, arguments)]

    def run(self, *arguments: object) -> str:
        return subprocess.run(self.command(*arguments), check=True, stdout=subprocess.PIPE, stderr=sys.stderr,
                              text=True, timeout=120).stdout


@contextmanager
def namespace() -> Iterator[Namespace]:
    require("ip", root=True)
    made = Namespace(f"mcscope-{os.getpid()}-{next(_namespace_numbers)}")
    added = subprocess.run(["ip", "netns", "add", made.name], capture_output=True, text=True)
    if added.returncode != 0:
        cannot_start(f"no network namespace: {added.stderr.strip()}")
    try:
        made.run("ip", "link", "set", "lo", "up")
        yield made
    finally:
        subprocess.run(["ip", "netns", "delete", made.name], check=False)
