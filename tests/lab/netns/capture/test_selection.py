"""What the agent keeps of what arrives, and what its file says about itself."""
import socket
import struct
import subprocess
import time

import pytest

from tests.support import packets
from tests.support.harness import MCSCOPE
from tests.support.packets import ethernet, icrc, ip, roce, tagged, udp
from tests.support.recordings import entries, packets_in, tshark

pytestmark = pytest.mark.lab

PEER = "10.0.0.2"
KEY = b"s3cr3t!!"
IGMP = ip("224.0.0.22", 2, bytes.fromhex("2200e9fb00000001" "04000000ef010101"))
MLD = ip("ff02::16", 0, bytes.fromhex("3a00050200000100" "8f00000000000000"))
PFC = ethernet(bytes.fromhex("0180c2000001"), 0x8808, bytes.fromhex("01010008").ljust(46, b"\0"))
LLDP = ethernet(bytes.fromhex("0180c200000e"), 0x88cc, bytes.fromhex("020704525400000001" "04020531" "06020078" "0000"))
CNP = roce(3, PEER, bytes(16), qpn=9, opcode=0x81)
CONTROL = [IGMP, MLD, PFC, LLDP, CNP, roce(3, "fd00::2", bytes(16), qpn=9, opcode=0x81)]
OTHER = [udp(PEER, 53, b"unicast" * 9), ip(PEER, 6, bytes(20) + b"unicast" * 9),
         ethernet(b"\xff" * 6, 0x0806, bytes(46))]


def sa_query(key, destination=PEER):
    mad = bytes([1, 3, 2, 1]).ljust(16, b"\0") + struct.pack(">H", 0x38).ljust(20, b"\0") + key
    return roce(5, destination, mad.ljust(256, b"\0"), qpn=1)


def roce_v1(destination, qpn):
    rest = packets.transport(1, qpn) + bytes(260)
    gids = bytes(16) + socket.inet_pton(socket.AF_INET6, destination)
    header = struct.pack(">IHBB", 6 << 28, len(rest), 0x1b, 1) + gids
    return ethernet(bytes.fromhex("333300000001"), 0x8915, header + rest)


def recorded(link, tmp_path, frames, *arguments, source="pcap"):
    port = link("port")
    agent = port.capture(tmp_path / "out.pcapng", *arguments, source=source)
    port.deliver(frames)
    totals = agent.stop()
    kept = packets_in(agent.path)
    assert (totals["packets"], totals["dropped"]) == (len(kept), 0)
    return kept


@pytest.mark.parametrize("source", ["pcap", "dpdk"])
def test_multicast_and_its_control_traffic_are_kept_tagged_or_not(link, tmp_path, source):
    wanted = [roce(1), roce(2, "ff0e::1"), udp("239.2.2.2", 5000, b"tick"), udp("ff0e::2", 5000, b"tick" * 20),
              sa_query(bytes(8)), sa_query(bytes(8), "fd00::2"), roce_v1("ff0e::1", 0xffffff), roce_v1("fe80::2", 1),
              udp(PEER, 4789, b"\x08" + bytes(7) + roce(4)), *CONTROL]

    def with_tags(frames):
        return [form for frame in frames for form in (frame, tagged(frame, 100, 3), tagged(tagged(frame, 7), 100, 5))]
    assert recorded(link, tmp_path, with_tags(OTHER + wanted + OTHER), source=source) == with_tags(wanted)


def test_all_keeps_everything_but_forged_records(link, tmp_path):
    frames = [*OTHER, *(roce(psn, PEER, qpn=9, opcode=4) for psn in range(20))]
    forged = ethernet(bytes(6), 0x88b5, b"mcsc\x01\0\0\x03\0\0")
    assert recorded(link, tmp_path, [forged, *frames], "--all") == frames


@pytest.mark.parametrize("source, groups", [("pcap", "239.1.1.1"), ("dpdk", "239.1.1.1,ff0e::1")])
def test_group_narrows_the_data_and_keeps_the_control_traffic(link, tmp_path, source, groups):
    wanted = [roce(1), *[roce(2, "ff0e::1")] * ("ff0e" in groups), *CONTROL]
    others = [roce(1, "239.1.1.2"), roce(1, "ff0e::2"), udp("239.129.1.1", 5000, bytes(100))]
    assert recorded(link, tmp_path, (others + wanted) * 2, "--group", groups, source=source) == wanted * 2


def test_a_few_headers_of_each_unicast_qp_are_sampled(link, tmp_path):
    frames = [roce(psn, to, qpn=qpn, opcode=4) for psn in range(3, 300) for to, qpn in ((PEER, 8), ("fd00::2", 9))]
    kept = recorded(link, tmp_path, frames)
    assert sorted(map(len, kept)) == [54] * 4 + [74] * 4


@pytest.mark.parametrize("option, cut", [(["--snaplen", 80], [80, 80, 80]), (["--headers-only"], [62, 42, 42])])
def test_data_is_cut_and_control_frames_stay_whole(link, tmp_path, option, cut):
    data = [roce(1), udp("239.2.2.2", 5000, b"price" * 30), OTHER[0]]
    whole = [sa_query(bytes(8)), *CONTROL]
    kept = recorded(link, tmp_path, data + whole, "--all", *option)
    assert kept == [frame[:size] for frame, size in zip(data, cut)] + whole
    assert [entry.length for entry in entries(tmp_path / "out.pcapng", "packet")] == list(map(len, data + whole))


def test_the_sm_key_is_blanked_and_the_icrc_keeps_its_verdict(link, tmp_path):
    to_a_group = sa_query(KEY, packets.GROUP)
    corrupt = sa_query(KEY)[:-1] + bytes([sa_query(KEY)[-1] ^ 1])
    kept = recorded(link, tmp_path, [sa_query(KEY), to_a_group, corrupt])
    assert KEY not in (tmp_path / "out.pcapng").read_bytes()
    assert kept[:2] == [sa_query(bytes(8)), sa_query(bytes(8), packets.GROUP)]
    assert kept[2][-4:] != icrc(kept[2])


def test_the_file_says_whose_it_is_and_which_way_each_packet_went(link, tmp_path):
    port = link("port")
    port.network.run("ip", "address", "add", f"{PEER}/24", "dev", "port")
    before = time.time_ns()
    agent = port.capture(tmp_path / "out.pcapng")
    # The same source address both ways, as when the network sends a host's own packet back to it.
    port.send([roce(1), tagged(roce(2), 100, 3), tagged(tagged(roce(3), 7), 100)])
    port.deliver([roce(4), tagged(roce(5), 100, 3)])
    agent.stop()
    assert tshark(agent.path, "infiniband.bth.psn", "frame.packet_flags_direction", "vlan.id") == [
        ["1", "0x00000002", ""], ["2", "0x00000002", "100"], ["3", "0x00000002", "100,7"],
        ["4", "0x00000001", ""], ["5", "0x00000001", "100"]]
    listed = subprocess.run(["tcpdump", "-nr", agent.path, "udp"], check=True, capture_output=True, text=True)
    assert listed.stdout.count(packets.GROUP) == 2

    first, *_, last = entries(agent.path)
    assert first.kind == "start" and last.kind == "progress"
    assert [first.fields[name] for name in ("point", "host", "port", "backend", "clock")] == [
        "port", socket.gethostname(), "port", "pcap", "system"]
    assert last.fields == {"packets": 5, "dropped": 0, "final": 1, "reason": "SIGINT"}
    times = [before, first.time, *(entry.time for entry in entries(agent.path, "packet")), last.time, time.time_ns()]
    assert times == sorted(times) and any(stamp % 1000 for stamp in times[2:-2])
    assert [entry.fields for entry in entries(agent.path, "address")] == [
        {"mac": 0x525400000099}, {"address": 0xffff0a000002, "prefix_length": 24}]


def test_auto_says_what_it_chose_and_count_ends_it(link, tmp_path):
    port = link("port")
    agent = port.capture(tmp_path / "out.pcapng", "--count", 7, source="auto")
    port.deliver(packets.stream(0, 20))
    assert agent.wait()["packets"] == 7 and packets_in(agent.path) == packets.stream(0, 7)
    assert "Not using verbs: " in agent.messages() and "Using pcap: " in agent.messages()


def test_af_xdp_is_refused_on_a_port_that_is_in_use(link, tmp_path):
    port = link("port")
    port.network.run("ip", "address", "add", f"{PEER}/24", "dev", "port")
    done = subprocess.run(port.network.command(MCSCOPE, "capture", "-w", tmp_path / "out.pcapng", "--duration", 1,
                                               "--dpdk-args", "--no-huge --vdev net_af_xdp0,iface=port"),
                          capture_output=True, text=True)
    assert done.returncode == 2 and "--dedicated" in done.stderr and PEER in done.stderr
    assert "xdp" not in port.network.run("ip", "link", "show", "port") and not list(tmp_path.iterdir())
