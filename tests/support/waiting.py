"""Waiting for a condition, which unlike a fixed pause also works on a loaded machine."""
import time
from typing import Callable, TypeVar

Value = TypeVar("Value")


def wait_until(condition: Callable[[], Value], what: str | Callable[[], str], timeout: float = 120) -> Value:
    """Gives the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(0.02)
    return value
