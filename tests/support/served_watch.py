"""A watch in a network namespace, and the metrics that it serves there."""
import re
import socket
from typing import Callable, Sequence

from tests.support.agent import socket_in
from tests.support.harness import Namespace
from tests.support.waiting import wait_until
from tests.support.watch import Watch


def http_get(network: Namespace, port: int, path: str) -> str:
    """From the namespace's own loopback."""
    with socket_in(network, socket.AF_INET, socket.SOCK_STREAM) as client:
        client.settimeout(60)
        client.connect(("127.0.0.1", port))
        client.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        with client.makefile("rb") as answer:
            return answer.read().partition(b"\r\n\r\n")[2].decode()


class ServedWatch(Watch):
    def __init__(self, network: Namespace, *arguments: object, prefix: Sequence[object] = ()) -> None:
        self.network = network
        super().__init__("--metrics", 0, *arguments, prefix=network.command(*prefix))

    def alarms(self, state: str) -> list[tuple[str, list[str], int]]:
        """The code, points and count of each warning and error that "began" or "ended"."""
        return [(line["code"], line["points"], line["count"]) for line in self.lines(state)
                if line["severity"] != "info"]

    def wait_until(self, condition: Callable[[], object]) -> None:
        wait_until(condition, lambda: f"the watch, which has told:\n{self.messages()}{self.lines()}")

    def wait_for_messages(self, *texts: str) -> None:
        for text in texts:
            self.wait_for_message(text)

    def port(self) -> int:
        self.wait_for_message("/metrics\n")
        return int(re.findall(r":(\d+)/metrics\n", self.messages())[0])

    def scrape(self) -> str:
        return http_get(self.network, self.port(), "/metrics")

    def metrics(self, name: str) -> dict[str, float]:
        """The values of mcscope_NAME, by their labels as they are served."""
        found = re.findall(rf"^mcscope_{name}(?:\{{(.*)\}})? (\S+)$", self.scrape(), re.MULTILINE)
        return {labels: float(value) for labels, value in found}
