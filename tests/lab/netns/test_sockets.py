"""From the port to the socket, on the one host that suffers: with the kernel probes, and without."""
import json
import os
import shutil
import socket
import struct
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest

from tests.lab.netns.socket_lab import ETH1, MCAST_BLOCK_SOURCE, PORT, socket_lab
from tests.support.agent import Agent
from tests.support.feeds import mold
from tests.support.harness import MCSCOPE, SAMPLES, alarms, analyze, mcscope, require
from tests.support.host_records import records
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab
SENT = 60
IP_MULTICAST_ALL = 49
BOTH = {"ipv4-probes": (False, True), "ipv4-counters": (False, False),
        "ipv6-probes": (True, True), "ipv6-counters": (True, False)}


def labs(*names):
    return pytest.mark.parametrize("lab", names, indirect=True)


ipv4 = labs("ipv4-probes", "ipv4-counters")
everywhere = labs(*BOTH)


@pytest.fixture
def lab(request):
    with socket_lab(*BOTH[request.param]) as made:
        yield made


@pytest.fixture
def file(tmp_path):
    return tmp_path / "h2.pcapng"


def record(lab, file, *programs, send=None):
    with lab.recording(file):
        send() if send else lab.send(SENT)
        for program in programs:
            program.read()
    return analyze(file)


def sockets(report):
    return [row for row in report["deliveries"] if row["place"] == "socket"]


def assert_fault(report, code, program, *shown, sent=SENT):
    """The one alarm has that code, and both it and the socket's row count what the program missed."""
    missed = sent - program.read()
    (finding,) = (one for one in report["findings"] if one["severity"] != "info")
    assert (report["verdict"], finding["code"], finding["count"]) == ("faults", code, missed)
    assert missed > 0
    for text in (*shown, f"pid {os.getpid()}"):
        assert text in finding["summary"] + finding["fix"]
    (row,) = (one for one in sockets(report) if one["missing"])
    assert (row["received"], row["causes"], row["pid"]) == (program.read(), {code: missed}, os.getpid())
    return finding


def assert_healthy(report, *received):
    assert (report["verdict"], report["findings"]) == ("healthy", [])
    assert sorted(row["received"] for row in sockets(report)) == sorted(received)
    assert [one["checked"] for one in report["coverage"] if one["stage"] == "socket"] == [True]


def keep_as_sample(lab, name, file):
    if os.environ.get("MCSCOPE_WRITE_SAMPLES") and lab.probes and not lab.ipv6:
        (SAMPLES / name).mkdir(exist_ok=True)
        shutil.copy(file, SAMPLES / name)


@everywhere
@pytest.mark.parametrize("which", ["", "numgen inc mod 4 == 0"], ids=["all", "fourth"])
def test_the_firewall_drops(lab, file, which):
    lab.firewall(f"udp dport {PORT} {which} drop")
    program = lab.program().join(lab.group)
    finding = assert_fault(record(lab, file), "host-filtered", program, "nft list ruleset", "guard")
    assert finding["confidence"] == ("proven" if lab.probes else "likely")
    if which:
        keep_as_sample(lab, "host-filtered", file)


@everywhere
def test_tc_drops(lab, file):
    match = "match ip6 protocol 17 0xff" if lab.ipv6 else "match ip protocol 17 0xff"
    lab.shell(f"tc qdisc add dev eth0 clsact; tc filter add dev eth0 ingress protocol {'ipv6' if lab.ipv6 else 'ip'} "
              f"u32 {match} action mirred egress mirror dev eth1 drop")
    program = lab.program().join(lab.group)
    assert_fault(record(lab, file), "host-filtered", program, "tc -s filter show dev eth0 ingress")


@ipv4
@pytest.mark.parametrize("mode, route", [(1, "ip route add default via 10.21.0.1"), (2, "true")])
def test_rp_filter_refuses_one_of_two_senders(lab, file, mode, route):
    lab.shell(f"sysctl -qw net.ipv4.conf.all.rp_filter={mode}; {route}")
    program, other = lab.program(lab.group).join(lab.group), lab.program(lab.other_group).join(lab.other_group)
    report = record(lab, file, send=lambda: (lab.send(SENT, source="10.99.0.1"), lab.send(25, to=lab.other_group)))
    assert_fault(report, "reverse-path", program, "ip route add 10.99.0.1 dev eth0",
                 "eth1" if mode == 1 else "no route")
    assert other.read() == 25 and 25 in [row["received"] for row in sockets(report)]
    keep_as_sample(lab, "reverse-path", file)


@everywhere
def test_a_wrong_port(lab, file):
    program = lab.program(port=PORT + 1).join(lab.group)
    assert_fault(record(lab, file), "no-listener", program, f"on port {PORT}", f"bound to port {PORT + 1}")
    keep_as_sample(lab, "no-listener", file)


@everywhere
def test_bound_to_the_hosts_address(lab, file):
    program = lab.program(lab.address).join(lab.group)
    assert_fault(record(lab, file), "no-listener", program, f"bound to {lab.address}")


@everywhere
def test_bound_to_another_netdev(lab, file):
    program = lab.program().join(lab.group)
    program.socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth1")
    assert_fault(record(lab, file), "no-listener", program, "arrives on eth0", "bound to eth1")


@ipv4
def test_connected_to_someone_else(lab, file):
    program = lab.program(lab.group).join(lab.group)
    program.socket.connect((lab.stranger, 9))
    assert_fault(record(lab, file), "no-listener", program, f"connected to {lab.stranger}:9")


@everywhere
def test_a_wrong_source(lab, file):
    program = lab.program().join(lab.group, lab.stranger)
    assert_fault(record(lab, file), "source-filtered", program, f"sender is {lab.source}", f"only {lab.stranger}")
    keep_as_sample(lab, "source-filtered", file)


@everywhere
def test_one_of_two_sockets_blocks_the_sender(lab, file):
    lab.program().join(lab.group)
    program = lab.program().join(lab.group, lab.stranger) if lab.ipv6 else lab.program().join(lab.group).join(
        lab.group, lab.source, option=MCAST_BLOCK_SOURCE)
    report = record(lab, file)
    if lab.probes:
        assert_fault(report, "source-filtered", program)
    else:
        assert (report["verdict"], alarms(report)) == ("inconclusive", set())


@everywhere
@pytest.mark.parametrize("to_group", [True, False])
def test_no_join(lab, file, to_group):
    program = lab.program(lab.group if to_group else None)
    assert_fault(record(lab, file), "not-joined", program, "has not joined", "eth0")


@labs("ipv4-probes")
def test_no_join_of_its_own(lab, file):
    lab.program().join(lab.group)
    program = lab.program(lab.group)
    program.socket.setsockopt(socket.IPPROTO_IP, IP_MULTICAST_ALL, 0)
    assert_fault(record(lab, file), "not-joined", program)


@everywhere
def test_a_join_on_the_wrong_netdev(lab, file):
    program = lab.program().join(lab.group, netdev=ETH1)
    assert_fault(record(lab, file), "not-joined", program, "arrives on eth0", "joined on eth1")
    keep_as_sample(lab, "not-joined", file)


@ipv4
def test_a_join_past_the_limit(lab, file):
    lab.shell("sysctl -qw net.ipv4.igmp_max_memberships=7")
    program = lab.program()
    for number in range(7):
        program.join(f"239.7.7.{number}")
    with pytest.raises(OSError):
        program.join(lab.group)
    assert_fault(record(lab, file), "not-joined", program, "net.ipv4.igmp_max_memberships = 7")


@everywhere
def test_bad_checksums(lab, file):
    # The kernel tests the short ones at once, and the long ones when they are read.
    program = lab.program().join(lab.group)
    report = record(lab, file, program, send=lambda: lab.send_damaged([20] * 25 + [400] * 35, every=5))
    assert_fault(report, "corrupt-packet", program, "checksum")


@everywhere
def test_a_lost_fragment(lab, file):
    last = "frag more-fragments 0" if lab.ipv6 else "ip frag-off & 0x2000 == 0 ip frag-off & 0x1fff != 0"
    lab.firewall(f"{last} numgen inc mod 3 == 0 drop", hook="ingress device eth0")
    program = lab.program().join(lab.group)
    assert_fault(record(lab, file, send=lambda: lab.send(SENT, 4000)), "fragment-loss", program)


@labs("ipv6-probes")
def test_a_socket_gets_both_copies_while_it_is_open(lab, file):
    """IPv6 has no IP ID that would tell a second send from a copy."""
    early = lab.program().join(lab.group)

    def send(numbers):
        lab.send_each(mold(number, 1) for number in numbers for _ in range(1 + (number % 10 == 5)))

    with lab.recording(file):
        send(range(1, 31))
        wait_until(lambda: records(file, "udp_socket", present=True), "a reading")
        copies = early.read() - 30
        early.socket.close()
        wait_until(lambda: records(file, "udp_socket", present=False), "a reading")
        time.sleep(0.1)  # beyond the step of the row's series in which the socket closed
        send(range(31, 61))
    rows = {row["place"]: (row["received"], row["duplicated"]) for row in analyze(file)["deliveries"]}
    assert copies == 3 and rows == {"wire": (60, 6), "socket": (30, 3)}


@ipv4
def test_a_socket_overflows_and_closes_at_once(lab, file):
    program = lab.program(buffer=4096).join(lab.group)
    with lab.recording(file):
        lab.send(SENT)
        received = program.read()
        program.socket.close()
    report = analyze(file)
    assert [(one["code"], one["count"]) for one in report["findings"]] == [("socket-drop", SENT - received)]
    assert [row["causes"] for row in sockets(report)] == [{"socket-drop": SENT - received}]


@ipv4
def test_other_traffic_never_hides_the_firewall(lab, file):
    lab.firewall(f"udp dport {PORT} numgen inc mod 4 == 0 drop")
    program, _ = lab.program().join(lab.group), lab.program(port=53)
    report = record(lab, file, send=lambda: (lab.send(40, to=lab.address, port=53), lab.send(SENT)))
    if lab.probes:
        assert_fault(report, "host-filtered", program)
    else:
        assert report["verdict"] != "healthy" and alarms(report) <= {"host-filtered"}
        assert alarms(report) or "needs root" in report["open_questions"][0]["settle"]


@ipv4
def test_a_program_that_starts_during_the_capture(lab, file):
    lab.firewall(f"udp dport {PORT} numgen inc mod 3 == 0 drop")
    with lab.recording(file):
        program = lab.program().join(lab.group)
        if not lab.probes:
            wait_until(lambda: records(file, "group_join", group=lab.group), "a reading")
        lab.send(SENT)
    assert_fault(analyze(file), "host-filtered", program)


@everywhere
def test_healthy_listeners(lab, file):
    lab.firewall("tcp dport 23 drop")
    programs = lab.program().join(lab.group), lab.program(lab.group).join(lab.group), lab.program(port=PORT + 1)
    # It reads one of the group's ports, and another group is only flooded to it.
    report = record(lab, file, send=lambda: (lab.send(SENT), lab.send(9, port=PORT + 2),
                                             lab.send(7, to=lab.other_group)))
    assert [program.read() for program in programs] == [SENT, SENT, 0]
    assert_healthy(report, SENT, SENT)
    keep_as_sample(lab, "healthy-socket", file)


@everywhere
def test_the_right_source_among_others(lab, file):
    program = lab.program().join(lab.group, lab.source)
    report = record(lab, file, send=lambda: (lab.send(SENT), lab.send(11, source=lab.stranger)))
    assert_healthy(report, program.read())


@ipv4
def test_a_late_join_and_an_early_leave_are_no_faults(lab, file):
    program = lab.program(lab.group)
    with lab.recording(file):
        lab.send(SENT)
        program.join(lab.group)
        lab.send(SENT)
        wait_until(lambda: records(file, "group_join", group=lab.group), "a reading")
        lab.send(SENT)
        received = program.read()
        program.socket.close()
        lab.send(SENT)
    report = analyze(file)
    (row,) = sockets(report)
    assert (alarms(report), row["missing"]) == (set(), 0)
    assert row["received"] <= received == 2 * SENT <= row["received"] + row["unknown"]


@labs("ipv4-probes")
def test_a_program_that_is_started_again_leaves_nothing_unknown(lab, file):
    with lab.recording(file):
        for run in (1, 2):
            program = lab.program().join(lab.group)
            wait_until(lambda: len(records(file, "udp_socket", present=True)) >= run, "a reading")
            lab.send(SENT)
            assert program.read() == SENT
            program.socket.close()
            wait_until(lambda: len(records(file, "udp_socket", present=False)) >= run, "a reading")
            # The next socket is dated from the reading before it, which must lie clear of these datagrams.
            readings = len(records(file, "receive_counters"))
            wait_until(lambda: len(records(file, "receive_counters")) > readings, "a reading")
    assert [(row["received"], row["unknown"]) for row in sockets(analyze(file))] == [(SENT, 0)] * 2


@ipv4
@pytest.mark.parametrize("receiver", ["none", "only joins", "takes them with tc"])
def test_no_warning_without_a_receiver_in_the_kernel(lab, file, receiver):
    if receiver == "only joins":
        lab.program(port=None).join(lab.group)
    elif receiver != "none":
        lab.program().join(lab.group)
        lab.shell("tc qdisc add dev eth0 clsact; tc filter add dev eth0 ingress protocol ip "
                  "u32 match ip protocol 17 0xff action mirred egress redirect dev eth1")
    report = record(lab, file)
    assert (report["verdict"], alarms(report)) == ("inconclusive", set())
    assert not any(row["received"] for row in sockets(report))


@labs("ipv4-probes")
def test_the_join_is_on_a_bridge_above_the_port(lab, file):
    lab.shell("ip link add br0 index 30 up type bridge mcast_snooping 0; ip link set eth0 master br0")
    wait_until(lambda: "forwarding" in lab.shell("bridge link"), "the bridge")
    program = lab.program().join(lab.group, netdev=30)
    assert_healthy(record(lab, file), program.read())


@ipv4
@pytest.mark.parametrize("dropping", [False, True])
def test_a_feed_with_several_messages_in_a_datagram(lab, file, dropping):
    def mold(number, count):
        return struct.pack(">10sQH", b"SESSION001", number, count) + b"".join(
            struct.pack(">H", 12) + os.urandom(12) for _ in range(count))
    lab.firewall(f"udp dport {PORT} numgen inc mod 4 == 1 drop" if dropping else "tcp dport 23 drop")
    program = lab.program().join(lab.group)
    heartbeats = [] if dropping else [mold(1 + 3 * SENT, 0)] * 5
    report = record(lab, file, send=lambda: lab.send_each([mold(1 + 3 * n, 3) for n in range(SENT)] + heartbeats))
    if dropping:
        assert [(one["code"], one["count"]) for one in report["findings"]] == [("host-filtered", SENT - program.read())]
        assert [(row["received"], row["missing"]) for row in sockets(report)] == [(3 * 45, 3 * 15)]
    else:
        assert_healthy(report, 3 * SENT)


def attach_sieve(lab, mode, folder):
    """An XDP program that drops the frames of more than 200 bytes."""
    require("clang")
    source = """struct frame { unsigned data, end; };
        __attribute__((section("xdp"))) int sieve(struct frame* f) {
          return (char*)(long)f->data + 200 < (char*)(long)f->end ? 1 : 2; }"""
    subprocess.run(["clang", "-O2", "-target", "bpf", "-c", "-xc", "-", "-o", folder / "sieve.o"], input=source,
                   text=True, check=True)
    lab.shell(f"ip link set eth0 {mode} object {folder}/sieve.o section xdp")


@labs("ipv4-probes")
def test_xdp_drops_are_not_blamed_on_the_network(lab, file, tmp_path):
    attach_sieve(lab, "xdpgeneric", tmp_path)
    program = lab.program().join(lab.group)
    with lab.recording(file), lab.recording_sender(tmp_path / "h1.pcapng"):
        lab.send(20), lab.send(13, 500), lab.send(27)
    report = analyze(file, tmp_path / "h1.pcapng")
    assert_fault(report, "host-filtered", program, "XDP")


@labs("ipv4-probes")
def test_xdp_in_the_driver_is_named_as_a_suspect(lab, file, tmp_path):
    attach_sieve(lab, "xdpdrv", tmp_path)
    lab.program().join(lab.group)
    with lab.recording(file), lab.recording_sender(tmp_path / "h1.pcapng"):
        lab.send(20), lab.send(13, 500), lab.send(27)
    report = analyze(file, tmp_path / "h1.pcapng")
    assert [(one["code"], one["count"]) for one in report["findings"]] == [("unexplained", 13)]
    assert "XDP program on eth0" in report["headline"]


@labs("ipv4-probes")
def test_why_ends_at_the_socket(lab, file, tmp_path):
    lab.program().join(lab.group), lab.program(lab.address).join(lab.group)
    with lab.recording(file), lab.recording_sender(tmp_path / "h1.pcapng"):
        lab.send(SENT)
    (journey,) = json.loads(mcscope("why", tmp_path, "--message", 30, "--json").stdout)["messages"]
    assert [(step["stage"], step["state"], step["cause"]) for step in journey["steps"][-3:]] == [
        ("wire", "ok", None), ("socket", "ok", None), ("socket", "failed", "no-listener")]


@contextmanager
def flowing(lab):
    stop = threading.Event()

    def feed():
        while not stop.is_set():
            lab.send(5)
    sender = threading.Thread(target=feed)
    sender.start()
    try:
        yield
    finally:
        stop.set()
        sender.join()


def check(lab, *arguments):
    before = lab.shell("ip maddress")
    done = subprocess.run([*lab.prefix(), MCSCOPE, "check", "--json", "--duration", "0.7", *arguments],
                          capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert lab.shell("ip maddress") == before
    return json.loads(done.stdout)


@everywhere
def test_check_follows_a_running_feed(lab):
    feed = endpoint(lab, PORT)
    lab.firewall("tcp dport 23 drop")
    program = lab.program(buffer=1 << 28).join(lab.group)
    with flowing(lab):
        assert check(lab, feed)["verdict"] == "healthy"
        lab.firewall(f"udp dport {PORT} drop")
        report = check(lab, lab.group)
        assert (alarms(report), sockets(report)[0]["received"]) == ({"host-filtered"}, 0)
        if lab.probes and not lab.ipv6:
            program.socket.close()
            lab.program().join(lab.group, netdev=ETH1)
            report = check(lab, feed)
            assert (alarms(report), report["points"][0]["port"]) == ({"not-joined"}, "eth0")


@labs("ipv4-probes")
def test_check_where_nothing_arrives_for_want_of_a_join(lab):
    lab.shell("ip route add 224.0.0.0/4 dev eth0")
    lab.program()
    assert alarms(check(lab, f"{lab.group}:{PORT}")) == {"not-joined"}


def endpoint(lab, port):
    return f"[{lab.group}]:{port}" if lab.ipv6 else f"{lab.group}:{port}"


def answer(lab, feed, prefix=None, at_least=0):
    """Checks a numbered feed, which is whole on the wire by its own word. Gives all that the report says."""
    command = [*(prefix or lab.prefix()), MCSCOPE, "check", "--json", "--duration", "100", "-i", "eth0", feed]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as checker:
        assert any(line.startswith("Capturing on") for line in checker.stderr)
        lab.send_each(mold(number, 1) for number in range(1, SENT))
        time.sleep(at_least)
        lab.send_each([mold(SENT, 1)])
        checker.terminate()
        report = json.loads(checker.communicate(timeout=120)[0])
    said = [one["summary"] for one in report["findings"] if one["severity"] != "info"]
    said += [one["question"] for one in report["open_questions"]]
    assert len(said) == (report["verdict"] != "healthy"), said
    return report["verdict"], alarms(report), "".join(said)


@everywhere
def test_check_of_the_programs_port_finds_that_the_feed_has_another(lab):
    lab.program(lab.group if lab.ipv6 else None, PORT + 1).join(lab.group)
    verdict, raised, text = answer(lab, endpoint(lab, PORT + 1))
    assert (verdict, raised) == ("faults", {"no-listener"}) and text.startswith(f"{SENT} datagrams")
    assert f"the feed is on port {PORT}, and the socket is bound to port {PORT + 1}" in text


@labs("ipv4-probes")
def test_check_of_a_quiet_port_names_the_one_that_carries_the_feed(lab):
    for port in PORT, PORT + 1:
        lab.program(port=port).join(lab.group)
    for feed in endpoint(lab, PORT), lab.group:
        assert answer(lab, feed)[0] == "healthy"
    verdict, raised, text = answer(lab, endpoint(lab, PORT + 1), at_least=3)
    assert (verdict, raised) == ("faults", {"feed-silent"}) and text.endswith(f"carries port {PORT}")


@labs("ipv4-counters", "ipv6-probes")
def test_check_is_never_healthy_without_a_program(lab):
    for feed in endpoint(lab, PORT), lab.group:
        verdict, raised, text = answer(lab, feed)
        assert (verdict, raised) == ("faults", {"no-listener"})
        assert text.startswith(f"{SENT} datagrams") and text.endswith(f"no socket there is bound to port {PORT}")
    assert answer(lab, endpoint(lab, PORT + 1))[2].endswith(f"carries port {PORT}")
    lab.program(port=None).join(lab.group)  # as a receiver does that bypasses the kernel
    verdict, raised, text = answer(lab, lab.group)
    assert (verdict, raised) == ("inconclusive", set()) and "nothing shows that a program gets" in text


@labs("ipv4-probes")
def test_check_at_the_sender_says_that_it_cannot_tell(lab):
    verdict, raised, text = answer(lab, lab.group, lab.sender.command())
    assert (verdict, raised) == ("inconclusive", set()) and "itself" in text


@pytest.mark.parametrize("feed, problem", [
    ("10.0.0.1:5000", "not an IP multicast group"), ("feed", "not an IP multicast group"), (":", "not an IP"),
    ("239.1.1.1:", "not a port"), ("239.1.1.1:65536", "not a port"), ("[ff15::1]:0", "not a port")])
def test_check_refuses_what_is_no_feed(feed, problem):
    assert problem in mcscope("check", feed, status=2).stderr


@ipv4
def test_the_ends_of_a_rings_files_are_no_losses(lab, tmp_path):
    lab.firewall("tcp dport 23 drop")
    lab.program().join(lab.group)
    with Agent(tmp_path / "ring.pcapng", "--backend", "pcap", "-i", "eth0", "--ring-size", "64K",
               prefix=lab.prefix()) as agent:
        lab.send(1200)
        agent.stop()
    files = sorted(tmp_path.iterdir())
    assert len(files) > 2
    assert [alarms(analyze(one)) for one in (*files, tmp_path)] == [set()] * (len(files) + 1)
