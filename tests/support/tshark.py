"""Runs the real tshark as an unprivileged user, with the built plugin or without."""
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from tests.support.harness import BUILD, ROOT

PLUGINS = BUILD / "wireshark"
NOBODY = 65534


class Tshark:
    """Root's Wireshark ignores WIRESHARK_PLUGIN_DIR, so everything is copied to where anyone may read it."""

    def __init__(self, home: Path) -> None:
        self.home = home
        shutil.copytree(PLUGINS, home / "plugins")
        shutil.copytree(ROOT / "dissectors" / "profile", home / ".config" / "wireshark" / "profiles" / "mcscope")
        (home / "no-plugins").mkdir()
        for path in [home, *home.rglob("*")]:
            path.chmod(0o755)

    def share(self, capture: Path) -> Path:
        copy = Path(shutil.copyfile(capture, self.home / "capture"))
        copy.chmod(0o644)
        return copy

    def command(self, *arguments: object, plugin: bool = True, program: str = "tshark") -> list[str]:
        user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] if os.geteuid() == 0 else []
        folder = self.home / ("plugins" if plugin else "no-plugins")
        return [*user, "env", "-u", "XDG_CONFIG_HOME", f"HOME={self.home}", f"WIRESHARK_PLUGIN_DIR={folder}", program,
                *map(str, arguments)]

    def run(self, *arguments: object, plugin: bool = True) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(self.command(*arguments, plugin=plugin), capture_output=True, text=True,
                              errors="replace", timeout=300)

    def text(self, capture: Path, *arguments: object, plugin: bool = True) -> str:
        done = self.run("-n", "-r", self.share(capture), *arguments, plugin=plugin)
        assert done.returncode == 0 and not done.stderr, done.stderr
        return done.stdout

    def fields(self, capture: Path, names: list[str], *arguments: object, plugin: bool = True) -> list[list[str]]:
        """A row for each frame; a field's occurrences are joined by commas."""
        wanted = [word for name in names for word in ("-e", name)]
        text = self.text(capture, "-T", "fields", *wanted, *arguments, plugin=plugin)
        return [line.split("\t") for line in text.splitlines()]


@contextmanager
def unprivileged_tshark() -> Iterator[Tshark]:
    with tempfile.TemporaryDirectory() as home:
        yield Tshark(Path(home))
