"""The real tshark, as a user with CAP_NET_RAW, captures through the agent."""
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.harness import BUILD, MCSCOPE
from tests.support.packets import roce
from tests.support.waiting import wait_until

pytestmark = pytest.mark.lab


@pytest.fixture
def home():
    """Where an unprivileged user can reach the programs, with the extcap linked as after an install."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in ("bin/mcscope", "lib/mcscope/pcap.so", "lib/mcscope/extcap"):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(BUILD / file, folder / file)
        (folder / "extcap").mkdir()
        (folder / "extcap/mcscope").symlink_to("../lib/mcscope/extcap")
        shutil.chown(folder, "nobody")
        yield folder


def tshark(port, home, *arguments, capable=True, prefix=()):
    capabilities = ["--inh-caps=+net_raw", "--ambient-caps=+net_raw"] if capable else []
    return port.network.command(*prefix, "setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups",
                                *capabilities, "env", "-i", f"HOME={home}", f"WIRESHARK_EXTCAP_DIR={home}/extcap",
                                "tshark", "-n", *arguments)


def test_ports_are_listed(link, home):
    assert "mcscope-port (mcscope: multicast on port)" in subprocess.check_output(tshark(link("port"), home, "-D"),
                                                                                  text=True)


def test_a_capture_follows_its_options_and_stops_without_complaint(link, home):
    port = link("port")
    options = {"backend": "pcap", "group": "239.1.1.7,239.1.1.8", "snaplen": 100}
    command = tshark(port, home, *(f"-oextcap.mcscope_port.{name}:{value}" for name, value in options.items()),
                     "-i", "mcscope-port", "-l", "-Tfields", "-eip.dst", "-einfiniband.bth.psn", "-eframe.cap_len")
    shown = home / "shown"
    with shown.open("w") as output, subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, text=True) as live:
        try:
            # The file's first records come once the source is open.
            wait_until(lambda: shown.read_text() or live.poll() is not None, "the first record")
            port.deliver(roce(psn, group, bytes(400)) for psn in range(5) for group in ("239.1.1.9", "239.1.1.8"))
            wait_until(lambda: "239.1.1.8\t4" in shown.read_text() or live.poll() is not None, shown.read_text)
        finally:
            live.send_signal(signal.SIGINT)
        messages = live.communicate(timeout=60)[1]
    assert [line for line in shown.read_text().splitlines() if line.startswith("239")] == [
        f"239.1.1.8\t{psn}\t100" for psn in range(5)], messages
    assert live.returncode == 0 and "extcap" not in messages, messages


@pytest.mark.parametrize("arguments, capable, reason", [([], False, "CAP_NET_RAW"),
                                                        (["-f", "udp"], True, "takes no capture filter")])
def test_tshark_shows_why_it_cannot_start(link, home, arguments, capable, reason):
    done = subprocess.run(tshark(link("port"), home, "-i", "mcscope-port", *arguments, capable=capable),
                          capture_output=True, text=True, timeout=60)
    assert reason in done.stderr


def test_an_rdma_port_is_listed_and_reaches_the_agent(link, home):
    """Only sysfs is imitated: the port's packets come from its netdev, as with Soft-RoCE."""
    imitate = ("mount -t tmpfs none /sys/class; cd /sys/class; port=infiniband/rxe0/ports/1;"
               "mkdir -p $port/gid_attrs/ndevs; echo Ethernet >$port/link_layer; echo ens7 >$port/gid_attrs/ndevs/0;"
               'exec "$@"')
    port = link("ens7")

    def shown(*arguments):
        command = tshark(port, home, *arguments, prefix=["unshare", "--mount", "sh", "-ec", imitate, "sh"])
        return subprocess.check_output(command, text=True, timeout=60)

    assert "mcscope-rxe0:1 (mcscope: RDMA port rxe0:1 (ens7))" in shown("-D")
    assert shown("-i", "mcscope-rxe0:1", "-c1", "-Tfields", "-eeth.type") == "0x88b5\n"


def test_the_reason_is_printed_before_the_pipe_closes(tmp_path):
    """Wireshark ends the program at that moment."""
    os.mkfifo(pipe := tmp_path / "pipe")
    command = [MCSCOPE, "extcap", "--capture", "--extcap-interface", "mcscope-lo", "--fifo", pipe,
               "--extcap-capture-filter", "udp"]
    for _ in range(20):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as extcap:
            pipe.read_bytes()
            extcap.terminate()
            assert "takes no capture filter" in extcap.stderr.read()
