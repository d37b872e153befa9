"""Waiting for a condition, which unlike a fixed pause also works on a loaded machine."""
import time
from typing import Callable


def wait_until(condition: Callable[[], object], what: str | Callable[[], str], timeout: float = 120) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(0.02)
