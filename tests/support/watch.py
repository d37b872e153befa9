"""Runs `mcscope watch --json`, and collects what it tells."""
import json
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self, Sequence

from tests.support.harness import MCSCOPE
from tests.support.waiting import wait_until


class Watch:
    """A watch of one host that is live once this is made. As a context manager, it never outlives the test."""

    def __init__(self, *arguments: object, prefix: Sequence[object] = (), output: Path | None = None) -> None:
        self._log = tempfile.NamedTemporaryFile("a")
        self._output = output.open("a") if output else tempfile.NamedTemporaryFile("a")
        command = [*prefix, MCSCOPE, "watch", "--json", *arguments]
        self.process = subprocess.Popen(list(map(str, command)), stdout=self._output, stderr=self._log)
        try:
            wait_until(lambda: "Watching" in self.messages() or self.process.poll() is not None, self.messages)
            assert "Watching" in self.messages(), self.messages()
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def messages(self) -> str:
        return Path(self._log.name).read_text()

    def lines(self, state: str = "") -> list[Any]:
        whole = Path(self._output.name).read_text().split("\n")[:-1]
        return [line for line in map(json.loads, whole) if state in ("", line["state"])]

    def counts(self, state: str) -> list[tuple[str, int]]:
        return [(line["code"], line["count"]) for line in self.lines(state)]

    def wait_for(self, state: str, count: int = 1) -> None:
        wait_until(lambda: len(self.lines(state)) >= count, lambda: f"{count} {state}: {self.messages()}{self.lines()}")

    def wait_for_message(self, text: str, count: int = 1) -> None:
        wait_until(lambda: self.messages().count(text) >= count, lambda: f"'{text}' in {self.messages()}")

    def stop(self) -> None:
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(timeout=120) == 0, self.messages()
