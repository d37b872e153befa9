"""A fast feed into a veth pair."""
import subprocess
from contextlib import contextmanager
from typing import Iterator

from tests.support.agent import Link
from tests.support.harness import BUILD


@contextmanager
def fast_feed(link: Link, rate: int) -> Iterator["subprocess.Popen[str]"]:
    """send_feed.cpp tells what it takes on its standard input."""
    command = link.network.command(BUILD / "bin" / "send-feed", link.peer, rate)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sender:
        try:
            yield sender
        finally:
            sender.kill()
