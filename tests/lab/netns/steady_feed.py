"""A MoldUDP64 feed that runs in the background, and of which a bridge loses exactly the messages that a test marks."""
import socket
import struct
import threading
from contextlib import contextmanager
from typing import Iterable, Iterator

from tests.support.agent import socket_in
from tests.support.bridge import Bridge
from tests.support.harness import Namespace
from tests.support.waiting import wait_until

PORT = 5000


def mold_packet(number: int, marked: bool = False) -> bytes:
    return struct.pack(">10sQHH?31s", b"SESSION001", number, 1, 32, marked, b"message %d" % number)


def lose_marked(bridge: Bridge, links: Iterable[str]) -> None:
    bridge.rule("{ " + ", ".join(links) + " }", f"udp dport {PORT} @ih,176,8 1 drop")


class SteadyFeed:
    def __init__(self) -> None:
        self.sent = 0
        self._last_marked = 0
        self._lock = threading.Lock()
        self.stopping = threading.Event()

    def run(self, sender: socket.socket, group: str, rate: int) -> None:
        while not self.stopping.wait(1 / rate):
            with self._lock:
                self.sent += 1
                sender.sendto(mold_packet(self.sent, self.sent <= self._last_marked), (group, PORT))

    def send(self, count: int, marked: bool = False) -> None:
        """Returns when that many more have been sent."""
        with self._lock:
            last = self.sent + count
            if marked:
                self._last_marked = last
        wait_until(lambda: self.sent >= last, "the feed")


@contextmanager
def steady_feed(network: Namespace, address: str, group: str, rate: int = 200) -> Iterator[SteadyFeed]:
    feed = SteadyFeed()
    with socket_in(network, socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.bind((address, 4000))
        thread = threading.Thread(target=feed.run, args=(sender, group, rate))
        thread.start()
        try:
            yield feed
        finally:
            feed.stopping.set()
            thread.join()
