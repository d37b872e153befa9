"""The mirror and the doctor on a real verbs device."""
import json
import subprocess

import pytest

from tests.support.harness import alarms, analyze

pytestmark = pytest.mark.lab


def start_capture(guest, file, *arguments):
    return guest.start("mcscope", "capture", "-w", file, "--json", *arguments).wait_for("Capturing on")


def start_mirror(guest, file, *arguments):
    return start_capture(guest, file, "-d", "rxe0", "--backend", "mirror", "--buffer-size", "8M", *arguments)


def messages(file):
    """As tshark reads them."""
    names = ["ip.src", "ip.dst", "infiniband.deth.srcqp", "infiniband.deth.q_key", "udp.payload"]
    shown = subprocess.run(["tshark", "-r", file, "-Y", "infiniband.deth", "-T", "fields",
                            *(word for name in names for word in ("-e", name))],
                           check=True, capture_output=True, text=True).stdout
    rows = [line.split("\t") for line in shown.splitlines()]
    return [(*row[:-1], row[-1][40:-8]) for row in rows]  # less the BTH, DETH and ICRC


def ip_groups(guest):
    return guest.run("ip", "-4", "maddress", "show", "dev", "eth0").stdout.split()


def test_a_mirror_takes_nothing_from_a_listener_and_joins_only_when_told(lab, tmp_path):
    heard, unheard = lab.new_group(), lab.new_group()
    lab.drop(lab.h3, [10, 11, 12])
    wire = lab.tcpdump(lab.h1, tmp_path)
    listener = lab.h2.receiver("-g", heard)
    passive = start_mirror(lab.h2, tmp_path / "h2.pcapng", "--group", heard, "--group", unheard)
    joining = start_mirror(lab.h3, tmp_path / "h3.pcapng", "--group", heard, "--join", "--no-taps")
    assert "changes the fabric" in joining.stderr and "changes the fabric" not in passive.stderr
    assert heard in ip_groups(lab.h3) and unheard not in ip_groups(lab.h2)

    assert lab.h1.send("-g", heard, "-n", 200, "--size", 61)["sent"] == 200
    assert [job.stop().json()["packets"] for job in (passive, joining)] == [200, 197]
    assert listener.counts()["received"] == 200
    assert heard not in ip_groups(lab.h3)

    sent = messages(wire.stop())
    assert messages(tmp_path / "h2.pcapng") == sent and len(sent) == 200
    assert messages(tmp_path / "h3.pcapng") == sent[:10] + sent[13:]

    assert alarms(analyze(tmp_path / "h1.pcap", tmp_path / "h2.pcapng")) == set()
    rows = {row["point"]: row for row in analyze(tmp_path / "h1.pcap", tmp_path / "h3.pcapng")["deliveries"]}
    assert [rows["h3"][field] for field in ("sent", "received", "missing", "duplicated")] == [200, 197, 3, 0]


def test_the_doctor_describes_soft_roce_and_its_self_test_passes(lab):
    examining = lab.h1.start("mcscope", "doctor", "--json")
    testing = lab.h2.start("mcscope", "doctor", "--self-test", "--json")
    report = json.loads(examining.wait().stdout)
    [port] = report["ports"]
    assert (port["device"], port["netdev"], port["link_layer"]) == ("rxe0", "eth0", "ethernet")
    assert {"index": 1, "gid": lab.h1.gid, "type": "roce-v2", "netdev": "eth0"} in port["gids"]
    assert {check["name"] for check in port["checks"] if check["ok"]} == {"link", "mirror"}
    assert {"btf", "kprobes", "rdma-devices"} <= {check["name"] for check in report["checks"] if check["ok"]}

    result = json.loads(testing.wait().stdout)
    assert (result["passed"], result["backend"], result["received"], result["captured"]) == (True, "mirror", 1000, 1000)
    assert "takes no flow rules" in result["sniffer_refusal"]
