"""`capture --digest` gives what a capture of the same port gives."""
import signal

import pytest

from tests.support import feeds
from tests.support.harness import analyze
from tests.support.packets import roce, udp
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab

COUNT = 6000


def traffic(numbers):
    """RoCE, a feed and plain datagrams, of which the feed lacks ten messages and has one twice."""
    for n in numbers:
        yield roce(n)
        yield udp("239.2.2.2", 5000, b"plain" + bytes(n % 7) + (n * 0x9e3779b1 % 2**32).to_bytes(4, "big"))
        if n not in range(5000, 5010):
            yield from [udp("239.3.3.3", 5000, feeds.mold(2 * n + 1, 2))] * (2 if n == 5500 else 1)


def counts(report):
    return (report["verdict"], [(row["mgid"], row["sent"], row["received"], row["duplicated"])
                                for row in report["deliveries"]],
            sorted((one["code"], one["count"]) for one in report["incidents"]))


def test_a_digest_and_a_ring_of_them_equal_the_packets(link, tmp_path):
    port = link("port")
    (tmp_path / "ring").mkdir()
    agents = [port.capture(tmp_path / "packets.pcapng"), port.capture(tmp_path / "digest.pcapng", "--digest"),
              port.capture(tmp_path / "ring" / "d.pcapng", "--digest", "--ring-size", "16K")]
    port.deliver(traffic(range(COUNT // 2)))
    wait_until(lambda: len(list((tmp_path / "ring").iterdir())) > 1, "the ring's second file")
    port.deliver(traffic(range(COUNT // 2, COUNT)))
    assert [agent.stop()["dropped"] for agent in agents] == [0, 0, 0]
    expected = counts(analyze(tmp_path / "packets.pcapng"))
    assert expected[2] == [("fabric-duplicate", 2), ("upstream-loss", 20)]
    assert counts(analyze(tmp_path / "digest.pcapng")) == counts(analyze(tmp_path / "ring")) == expected
    assert (tmp_path / "digest.pcapng").stat().st_size * 15 < (tmp_path / "packets.pcapng").stat().st_size


def test_a_killed_agent_leaves_a_digest_that_counts_up_to_there(link, tmp_path):
    port = link("port")
    agent = port.capture(tmp_path / "digest.pcapng", "--digest")
    port.deliver(roce(n) for n in range(COUNT))
    wait_until(lambda: agent.path.stat().st_size and
               [row["received"] for row in analyze(agent.path)["deliveries"]] == [COUNT], "the digest to have them")
    agent.process.send_signal(signal.SIGKILL)
    agent.process.wait()
    report = analyze(agent.path)
    assert report["inputs"][0]["cut_short"] and report["verdict"] != "healthy"
    assert [row["received"] for row in report["deliveries"]] == [COUNT]
