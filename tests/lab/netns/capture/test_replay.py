"""Real Soft-RoCE captures, replayed over veth pairs, recorded by the agent and analysed from its own files."""
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.harness import SHARED, alarms, analyze, needs_shared
from tests.support.packets import read_pcap
from tests.support.recordings import packets_in
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.lab, needs_shared]


def replay(link, folder, scenario, source, *arguments):
    """Each host's own frames leave its port, and the others arrive at it. Gives the files and the lab's truth."""
    original = SHARED / "captures" / "soft-roce" / scenario
    truth = json.loads((original / "truth.json").read_text())
    macs = {host: facts["mac"] for host, facts in truth["hosts"].items() if (original / f"{host}.pcap").exists()}
    links = {host: link(host, mac=mac) for host, mac in macs.items()}
    # AF_XDP sees only what arrives, so a sender is recorded through a packet socket.
    senders = {sender["host"] for sender in truth["senders"]}
    with ThreadPoolExecutor() as threads:
        agents = list(threads.map(lambda host: links[host].capture(
            folder / f"{host}.pcapng", *arguments,
            source="dpdk" if source == "af_xdp" and host in senders else source), links))
    frames = sorted((stamp, host, frame) for host in links for stamp, frame in read_pcap(original / f"{host}.pcap"))
    given = Counter()
    for (before, _, _), (stamp, host, frame) in zip(frames[:1] + frames, frames):
        time.sleep(min((stamp - before) / 10, 0.3))
        (links[host].send if frame[6:12].hex(":") == macs[host] else links[host].deliver)([frame])
        given[host] += 1
        if source == "net_pcap" and given[host] % 6 == 0:  # its ring has 8 blocks, and a frame may take one alone
            wait_until(lambda: len(packets_in(folder / f"{host}.pcapng")) >= given[host], f"{host}'s agent")
    with ThreadPoolExecutor() as threads:
        assert {totals["dropped"] for totals in threads.map(lambda agent: agent.stop(), agents)} == {0}
    return original, truth


def ledger(report):
    return {(row["point"], row["mgid"], row["sender"]["qpn"]):
            [row[field] for field in ("sent", "received", "missing", "duplicated", "unknown")]
            for row in report["deliveries"]}


@pytest.mark.parametrize("source", ["pcap", "dpdk", "af_xdp"])
def test_loss_is_found_where_the_bridge_made_it(link, tmp_path, source):
    _, truth = replay(link, tmp_path, "loss", source)
    report = analyze(tmp_path)
    assert report["verdict"] == "faults" and alarms(report) == {"fabric-loss"}
    assert {row["point"]: (row["sent"], row["missing"]) for row in report["deliveries"]} == {
        "h1": (200, 0), "h2": (200, 0), "h3": (200, truth["nft_dropped"])}


def test_a_healthy_run_is_recorded_byte_for_byte(link, tmp_path):
    original, _ = replay(link, tmp_path, "healthy-ipv6", "net_pcap", "--all")
    assert packets_in(tmp_path / "h2.pcapng") == [frame for _, frame in read_pcap(original / "h2.pcap")]
    assert analyze(tmp_path)["verdict"] == "healthy"


def test_headers_only_gives_the_ledger_of_the_whole_packets(link, tmp_path):
    original, _ = replay(link, tmp_path, "duplicates", "pcap", "--headers-only")
    assert max(map(len, packets_in(tmp_path / "h2.pcapng"))) <= 62
    report = analyze(tmp_path)
    assert alarms(report) == {"fabric-duplicate"}
    assert ledger(report) == ledger(analyze(original))
