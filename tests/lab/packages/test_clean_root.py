"""The Debian packages, installed one by one into a minimal Debian. The tests build on each other, in order."""
import json
import re
import shutil

import pytest

from tests.lab.packages.clean_root import clean_root
from tests.support.harness import BUILD, ROOT, codes

pytestmark = pytest.mark.lab

SAMPLE = "/usr/share/mcscope/samples/fabric-duplicate"
VISITOR = "setpriv --reuid=visitor --regid=visitor --init-groups env HOME=/home/visitor"
VETH = "ip link add name port type veth peer name peer; ip link set port up; ip link set peer up"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    with clean_root(tmp_path_factory.mktemp("clean")) as made:
        shutil.copytree(BUILD / "packages", made.path / "packages")
        made.install("/packages/mcscope_*.deb")
        yield made


def test_the_command_analyses_a_sample_without_qt_wireshark_or_dpdk(root):
    assert root.has("libqt", "libwireshark", "librte", "libx11") == []
    assert codes(json.loads(root.run(f"mcscope analyze --json {SAMPLE}", "visitor"))) == {"fabric-duplicate"}
    assert (root.path / "usr/share/man/man1/mcscope-capture.1.gz").exists()
    assert root.run("/usr/lib/mcscope/portable/mcscope --version") == root.run("mcscope --version")


def test_run_records_a_verbs_program(root):
    for file in BUILD / "bin/tapped-program", *BUILD.glob("lib/libloopback-*.so"):
        shutil.copy(file, root.path / "opt")
    report = root.run("LD_LIBRARY_PATH=/opt mcscope run -w run.pcapng -- /opt/tapped-program slow-listener >&2;"
                      "mcscope analyze --json run.pcapng", "visitor")
    assert "receive-queue-empty" in codes(json.loads(report))


def test_capturing_with_capabilities_as_the_manual_says_outlasts_an_upgrade(root):
    root.install("iproute2", "libcap2-bin")
    manual = (ROOT / "docs/install.md").read_text()
    (recipe,) = (block for block in re.findall(r"```sh\n(.*?)```", manual, re.DOTALL) if "setcap" in block)
    root.run("USER=visitor\n" + recipe.replace("sudo ", ""))
    root.run("echo stale >>/usr/bin/mcscope-agent; setcap cap_net_raw=ep /usr/bin/mcscope-agent;"
             "dpkg -i /packages/mcscope_*.deb; cmp /usr/bin/mcscope /usr/bin/mcscope-agent")
    assert root.run("stat -c '%a %G' /usr/bin/mcscope-agent") == "750 mcscope\n"
    capture = "capture -i port -w /tmp/own.pcapng --duration 0.1 2>&1"
    assert "CAP_NET_RAW" in root.run(f"{VETH}; ! {VISITOR} mcscope {capture}")
    assert "Capturing on port with pcap" in root.run(f"{VETH}; {VISITOR} mcscope-agent {capture}")


def test_the_gui_shows_a_sample_without_dpdk(root):
    root.install("/packages/mcscope-gui_*.deb")
    root.run(f"mcscope-gui --screenshot window.png --size 1366x768 {SAMPLE}", "visitor")
    picture = (root.path / "home/visitor/window.png").read_bytes()
    assert picture.startswith(b"\x89PNG") and len(picture) > 20_000
    assert root.has("librte", "libwireshark") == []


def test_tshark_captures_through_the_agent_without_root(root):
    root.install("/packages/mcscope-wireshark_*.deb")
    assert root.has("librte") == []
    assert root.run(f"{VETH}; {VISITOR} tshark -i mcscope-port -c 1 -T fields -e eth.type") == "0x88b5\n"


def test_tshark_loads_the_plugin(root):
    found = root.run(f"mcscope merge {SAMPLE}/*.pcap -w all.pcapng >&2;"
                     "tshark -r all.pcapng -Tfields -e mcscope.finding", "visitor")
    assert set(found.split()) == {"fabric-duplicate"}


def test_the_dpdk_backend_comes_with_its_package(root):
    capture = f"{VETH}; mcscope capture -i port --backend dpdk -w /tmp/dpdk.pcapng --duration 0.1 2>&1"
    assert "without its dpdk module" in root.run(capture + " || true")
    recommended = root.run("dpkg-deb -f /packages/mcscope-dpdk_*.deb Recommends")
    root.install("/packages/mcscope-dpdk_*.deb", *re.findall(r"librte-net-af-packet\d+", recommended))
    assert "with dpdk" in root.run(capture)


def test_removing_the_packages_leaves_nothing(root):
    assert root.run("apt-get purge -y -qq 'mcscope*' >&2; find /usr /etc -name '*mcscope*'") == ""
