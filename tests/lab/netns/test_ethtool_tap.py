"""The ethtool and DCB taps on a real driver, against ethtool itself."""
import re

import pytest

from tests.support.agent import Agent
from tests.support.harness import namespace, require
from tests.support.host_records import RECORDS, records

pytestmark = pytest.mark.lab
RECORDS.update({111: ("netdev_counter", "netdev name value rise age"),
                112: ("link_settings", "netdev bits_per_second")})


def test_the_port_under_a_bridge_is_read(tmp_path):
    require("ethtool")
    path = tmp_path / "host.pcapng"
    with namespace() as network:
        network.run("sh", "-ec", "ip link add br0 up type bridge; ip link add name port type veth peer name far;"
                                 "ip link set port up master br0; ip link set far up")
        with Agent(path, "-i", "br0", "--backend", "pcap", prefix=network.command()) as agent:
            agent.stop()
        statistics, settings = network.run("ethtool", "-S", "port"), network.run("ethtool", "port")

    drops = {("port", name, int(value)) for name, value in re.findall(r"(rx_queue_\d+_drops): (\d+)", statistics)}
    assert drops and {(one.netdev, one.name, one.value) for one in records(path, "netdev_counter")} == drops
    link, = records(path, "link_settings")
    assert (link.netdev, link.bits_per_second) == ("port", int(re.search(r"Speed: (\d+)Mb/s", settings)[1]) * 10**6)
    # veth has no DCB, which is no fault.
    assert not records(path, "tap_status", tap="dcb", active=False)
