"""Counters, links and kernel logs as people paste them."""
import subprocess
import sys
import textwrap

import pytest

from tests.support.harness import MCSCOPE, SAMPLES, SHARED, alarms, analyze, mcscope, namespace, needs_shared, require

BROADCAST = "ff12:401b:ffff:0000:0000:0000:ffff:ffff"


@pytest.fixture
def paste(tmp_path):
    def report(*texts):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.txt").write_text(text)
        return analyze(tmp_path)
    return report


def raised(report):
    return [each for each in report["findings"] if each["severity"] != "info"]


def ethtool(packets, discards):
    return f"NIC statistics:\n     rx_packets: {packets}\n     rx_discards_phy: {discards}\n     tx_packets: 5\n"


def sweep(*lines):
    ports = "".join(f"   GUID 0x2c9037af24080 port {line}\n" for line in lines)
    heading = 'Errors for 0x2c9037af24080 "leaf1"\n' if lines else ""
    return (f"{heading}{ports}\n## Summary: 8 nodes checked, 1 bad nodes found\n"
            f"##          62 ports checked, {len(lines)} ports have errors beyond threshold\n## Thresholds:\n")


@needs_shared
def test_the_shared_cases():
    done = subprocess.run([SHARED / "cases/check", "fabric-text", "qos-texts-disagree"], text=True,
                          env={"MCSCOPE_BIN": MCSCOPE.parent, "PATH": "/usr/bin:/bin"}, capture_output=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("sample", ["link-errors/ibqueryerrors.txt", "slow-link/iblinkinfo.txt"])
@pytest.mark.parametrize("spoil", [
    lambda line: "> > " + line, lambda line: "n17: " + line if line and "~]#" not in line else line,
    lambda line: textwrap.fill(line, 72, break_on_hyphens=False), lambda line: " ".join(line.split())],
    ids=["quoted", "pdsh", "wrapped", "squeezed"])
def test_mail_and_pdsh_change_nothing(paste, sample, spoil):
    lines = (SAMPLES / sample).read_text().splitlines()
    clean, = analyze(SAMPLES / sample)["findings"]
    assert [each["summary"] for each in paste("\n".join(map(spoil, lines)))["findings"]] == [clean["summary"]]


@pytest.mark.parametrize("first, second", [
    ("Mon Nov 10 12:59:50 UTC 2025", "Mon Nov 10 13:00:10 UTC 2025"),
    ("Mon 10 Nov 2025 12:59:50 PM CET", "Mon 10 Nov 2025 01:00:10 PM CET"),
    ("Mon, 03 Nov 2025 12:59:50 +0100", "Mon, 03 Nov 2025 13:00:10 +0100"),
    ("2025-11-10T12:59:50+01:00", "2025-11-10T13:00:10+01:00")])
@pytest.mark.parametrize("layout", [
    "me@n1:~$ date\n{0}\nme@n1:~$ ethtool -S eth0\n{1}", "# ethtool -S eth0; date\n{1}{0}\n"])
def test_two_dated_readings_give_a_rate(paste, first, second, layout):
    finding, = raised(paste(layout.format(first, ethtool(10, 7)) + layout.format(second, ethtool(20, 1007))))
    assert (finding["count"], finding["confidence"]) == (1000, "likely") and "50 a second" in finding["summary"]


def test_hosts_are_not_two_readings_of_one_port(paste):
    mixed = zip(*([f"{host}: {line}" for line in ethtool(*counts).splitlines()]
                  for host, counts in [("n1", (5, 0)), ("n2", (9, 700))]))
    finding, = raised(paste("\n".join(line for pair in mixed for line in pair)))
    assert finding["confidence"] == "possible" and "on n2" in finding["summary"]


def test_files_whose_counters_disagree_on_the_order_are_two_ports(paste):
    assert [each["confidence"] for each in raised(paste(ethtool(900, 200), ethtool(100, 500)))] == ["possible"] * 2


def test_a_reading_that_is_quoted_twice_does_not_make_errors_old(paste):
    finding, = raised(paste(sweep("3: [PortRcvErrors == 900]") * 2))
    assert finding["confidence"] == "possible"


def test_a_port_that_was_absent_from_the_first_sweep_stood_at_zero(paste):
    finding, = raised(paste(sweep() + sweep("3: [PortRcvErrors == 4]")))
    assert (finding["count"], finding["confidence"]) == (4, "likely")


@pytest.mark.parametrize("reply_on_top", [True, False])
def test_the_quoted_reading_of_a_mail_is_the_older(paste, reply_on_top):
    parts = [sweep("3: [PortRcvErrors == 900]"), textwrap.indent(sweep("3: [PortRcvErrors == 890]"), "> ")]
    finding, = raised(paste("\n".join(parts if reply_on_top else parts[::-1])))
    assert finding["count"] == 10


@pytest.mark.parametrize("ports, count", [([], 2846), (["3: [PortXmitDiscards == 2000]"], 2000)])
def test_a_switchs_sum_counts_only_without_its_ports(paste, ports, count):
    lines = ["ALL: [PortXmitDiscards == 2846 (2.779K)]", *ports]
    finding, = raised(paste("".join(f" GUID 0x2c9037af24080 port {line}\n" for line in lines)))
    assert (finding["code"], finding["count"]) == ("link-errors", count)


@pytest.mark.parametrize("blanks", ["", " ", "  "])
def test_iblinkinfo_is_read_however_it_is_spaced(paste, blanks):
    line = f'3 2[  ]{blanks}==( 2X 106.25 Gbps Active/  LinkUp)==> 38 1[  ] "n1 mlx5_1" ( Could be 4X )\n'
    assert [finding["code"] for finding in raised(paste(line))] == ["slow-link"]


@pytest.mark.parametrize("command, form, code", [
    ("ethtool -S eth0 | grep rx_disc", "     rx_discards_phy: {}\n", "adapter-drop"),
    ("netstat -s | grep 'buffer err'", "    {} receive buffer errors\n    0 send buffer errors\n"
                                       "    0 receive buffer errors\n", "socket-drop")], ids=["ethtool", "netstat"])
@pytest.mark.parametrize("readings, count", [([0], None), ([5000], 5000), ([5000, 5700], 700)])
def test_counters_are_read_after_grep(paste, command, form, code, readings, count):
    report = paste("".join(f"[root@n1 ~]# {command}\n{form.format(value)}" for value in readings))
    assert [(finding["code"], finding["count"]) for finding in raised(report)] == ([(code, count)] if count else [])


def test_a_number_that_is_cut_is_no_cleared_counter(paste):
    texts = ethtool(1, 4321), ethtool(2, 4321).split("21\n")[0]
    finding, = raised(paste("".join("# ethtool -S eth0\n" + text for text in texts)))
    assert (finding["count"], finding["confidence"]) == (4321, "possible")


def test_a_damaged_line_is_named_and_leaves_a_question(tmp_path):
    (tmp_path / "errors").write_text(sweep("3: [PortRcvErrors == 9"))
    assert "errors:2: this port's line is cut" in mcscope("analyze", tmp_path / "errors").stderr
    assert analyze(tmp_path / "errors", SAMPLES / "healthy-links")["verdict"] == "inconclusive"


def test_one_reading_ends_with_the_command_for_two(paste):
    question, = paste(sweep("3: [PortRcvErrors == 900]"))["open_questions"]
    assert "date; perfquery -G 0x0002c9037af24080 3; sleep" in question["settle"]


@pytest.mark.parametrize("text, command", [
    (sweep(), "mcscope snapshot"), (ethtool(1, 0), "mcscope check"),
    ("Default=0x7fff, ipoib : ALL=full;", "mcscope snapshot")])
def test_clean_text_ends_with_one_command(paste, text, command):
    question, = paste(text)["open_questions"]
    assert command in question["settle"]


@pytest.mark.parametrize("lead, who", [
    ("[   41.636196] ", "ib0 was"), ("", "ib0 was"), ("Oct 23 11:50:01 n7 kernel: [   41.636196] ", "ib0 on n7 was"),
    ("2025-10-23T11:50:01+0000 n7.example.org kernel: ", "ib0 on n7 was"),
    ("n7: [Thu Oct 23 11:50:01 2025] ", "ib0 on n7 was")])
def test_kernel_messages_from_dmesg_syslog_and_the_journal(paste, lead, who):
    finding, = raised(paste(f"{lead}ib0: multicast join failed for {BROADCAST}, status -22\n" * 3))
    assert (finding["code"], finding["count"]) == ("join-rejected", 3) and finding["summary"].startswith(who)


@pytest.mark.parametrize("lines, expected", [
    (["RDMA CM: MULTICAST_ERROR: failed to join multicast. status -110"], {"join-unanswered"}),
    (["RDMA CM: MULTICAST_ERROR: failed to attach QP. status -12"], {"attach-failed"}),
    ([f"ib0: multicast join failed for\n{BROADCAST}, status -22"], {"join-rejected"}),
    ([f"ib0: multicast join failed for {BROADCAST}, status -11",
      "IPv6: ADDRCONF(NETDEV_CHANGE): ib0: link becomes ready"], set()),
    ([f"ib0: multicast join failed for {BROADCAST}, status -22",
      "IPv6: ADDRCONF(NETDEV_CHANGE): ib1: link becomes ready"], {"join-rejected"}),
    (["ib0: multicast join failed for ff12:601b:ffff:0000:0000:0000:0000:0016, status -22"], set())])
def test_what_the_kernel_means(paste, lines, expected):
    assert alarms(paste("".join(f"[   41.636196] {line}\n" for line in lines))) == expected


@pytest.mark.parametrize("stamp", ["[   41.636196]", "[Thu Oct  2 11:50:01 2025]", "[Oct 2 11:50]",
                                   "2025-10-23T11:50:01,636196+00:00"])
def test_a_kernel_log_without_a_join_is_still_one(paste, stamp):
    report = paste(f"{stamp} eth0: renamed from veth1\n")
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])


def test_a_slow_link_is_the_reason_for_its_hosts_refusal(paste):
    report = paste(f"""[root@n7 ~]# dmesg | tail -1
[   41.636196] ib0: multicast join failed for {BROADCAST}, status -22
[root@n7 ~]# ibstat
CA 'mlx4_0'
\tPort 1:
\t\tState: Active
\t\tRate: 10
\t\tBase lid: 6
\t\tPort GUID: 0x0c42a10309110021
[root@n7 ~]# saquery -g
MCMemberRecord group dump:
\t\tMGID....................ff12:401b:ffff::ffff:ffff
\t\tMlid....................0xC000
\t\tMtu.....................0x84
\t\tpkey....................0xFFFF
\t\tRate....................0x87
\t\tSL......................0x0
""")
    finding, = raised(report)
    assert finding["code"] == "join-rejected" and "runs at 10 Gb/s, below the 40 Gb/s" in str(finding["details"])


OVERFLOW = """
import socket, sys
receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
receiver.bind(("127.0.0.1", 0))
for _ in range(300):
    receiver.sendto(bytes(1000), receiver.getsockname())
receiver.setblocking(False)
for got in range(301):
    try:
        receiver.recv(1)
    except BlockingIOError:
        sys.exit(print(300 - got))
"""


@pytest.mark.parametrize("command", ["netstat -su", "nstat", "nstat -az"])
def test_the_kernels_own_udp_counters(tmp_path, paste, command):
    require(command.split()[0])
    text = ""
    with namespace() as space:
        for _ in range(2):
            dropped = int(space.run(sys.executable, "-c", OVERFLOW))
            text += f"root@n1:~# {command}\n" + space.run("env", f"NSTAT_HISTORY={tmp_path}/.history", *command.split())
    finding, = raised(paste(text))
    assert (finding["code"], finding["count"], finding["confidence"]) == ("socket-drop", dropped, "likely")
