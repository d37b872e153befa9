"""The one file, on hosts that have nothing else. Much of this runs the other labs' tests, with it as their mcscope."""
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import ExitStack

import pytest

from tests.lab.netns.cluster import GROUP, BareCluster
from tests.lab.packages.clean_root import clean_root
from tests.support.harness import BUILD, ROOT, SAMPLES, alarms, codes, namespace

pytestmark = pytest.mark.lab

PORTABLE = BUILD / "portable/mcscope"
GLIBC = re.compile(r"(lib(c|m|dl|pthread|rt)|ld-linux[-\w]*)\.so\.\d+")
RDMA_CORE = re.compile(r"lib(ibverbs|rdmacm|mlx5|ibumad|ibmad|ibnetdisc)\.so\.\d+")
VETH = "ip link add name port type veth peer name peer; ip link set port up; ip link set peer up"
SAMPLE = "share/mcscope/samples/fabric-duplicate"


def needs(file):
    """Its libraries, and the latest version that it asks of each family of symbols."""
    headers = subprocess.check_output(["objdump", "-p", file], text=True)
    assert not re.search("RPATH|RUNPATH", headers)
    latest = {}
    for family, number in re.findall(r"^ +0x\w+ 0x\w+ \d+ (\w+?)_([\w.]+)$", headers, re.MULTILINE):
        latest[family] = max(latest.get(family, ()), tuple(map(int, number.split("."))))
    return re.findall(r"NEEDED +(\S+)", headers), latest


def passes_with(program, folder, *tests):
    """Runs those tests on a build that has `program` as its command, and no module."""
    for part in "bin", "lib":
        (folder / part).mkdir()
        for file in (BUILD / part).iterdir():
            if file.name != "mcscope":
                (folder / part / file.name).symlink_to(file)
    shutil.copy(program, folder / "bin/mcscope")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", f"--basetemp={folder}/work", *tests], cwd=ROOT,
                          env=os.environ | {"MCSCOPE_BUILD": str(folder), "CI": "true"}, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout.splitlines()[-1], done.stdout + done.stderr


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    with clean_root(tmp_path_factory.mktemp("debian-11"), "bullseye") as made:
        made.install("iproute2")
        shutil.copy(PORTABLE, made.path / "opt")
        yield made


def test_the_file_needs_only_glibc_2_28():
    libraries, latest = needs(PORTABLE)
    assert "libc.so.6" in libraries and all(map(GLIBC.fullmatch, libraries)), libraries
    assert list(latest) == ["GLIBC"] and latest["GLIBC"] <= (2, 28)
    assert str(ROOT / "build").encode() not in PORTABLE.read_bytes()


def test_its_modules_add_only_the_hosts_rdma_core():
    with_rdma_core = set()
    for module in (BUILD / "portable/cmake/lib/mcscope").glob("*.so"):
        assert module.read_bytes() in PORTABLE.read_bytes()
        libraries, latest = needs(module)
        assert all(GLIBC.fullmatch(name) or RDMA_CORE.fullmatch(name) for name in libraries), libraries
        assert latest["GLIBC"] <= (2, 28) and latest.get("IBVERBS", ()) <= (1, 11)  # rdma-core 32
        if any(map(RDMA_CORE.fullmatch, libraries)):
            with_rdma_core.add(module.stem)
    assert with_rdma_core == {"verbs", "snapshot"}


def test_it_captures_and_analyses_on_glibc_2_28_itself(tmp_path):
    (loader,) = (BUILD / "portable/dependencies/toolchain").glob("*/sysroot/lib64/ld-2.28.so")
    program = loader, "--library-path", loader.parent, PORTABLE
    with namespace() as network:
        network.run(*program, "capture", "-i", "lo", "--backend", "pcap", "--duration", 0.2, "-w", tmp_path / "lo")
        assert json.loads(network.run(*program, "analyze", "--json", tmp_path / "lo"))["points"][0]["port"] == "lo"
        assert codes(json.loads(network.run(*program, "analyze", "--json", SAMPLES / "fabric-loss"))) == {"fabric-loss"}


def test_it_captures_probes_and_analyses_in_debian_11(root, tmp_path):
    shared = " ".join(["/proc", "/sys", "/dev", str(ROOT), str(tmp_path)])
    script = tmp_path / "in-debian-11"
    script.write_text(f"""#!/bin/sh
        exec unshare --mount sh -ec 'for each in {shared}; do mkdir -p "$0$each"; mount --rbind $each "$0$each"; done
            exec chroot "$0" env --chdir="$PWD" /opt/mcscope "$@"' {root.path} "$@"\n""")
    script.chmod(0o755)
    sockets = "tests/lab/netns/test_sockets.py::test_check_follows_a_running_feed"
    passes_with(script, tmp_path, f"{sockets}[ipv4-probes]", f"{sockets}[ipv6-probes]",
                "tests/e2e/test_archives.py::test_compressed_files_are_read",
                "tests/e2e/test_archives.py::test_an_archive_is_a_folder")


def test_it_says_that_a_host_lacks_rdma_core_until_it_has_it(root):
    def verbs():
        checks = json.loads(root.run("/opt/mcscope doctor --json || true"))["checks"]
        return next(check for check in checks if check["name"] == "verbs-module")

    assert root.has("libibverbs", "libpcap", "libarchive") == []
    assert not verbs()["ok"] and "needs rdma-core, which this host lacks" in verbs()["detail"]
    assert "infiniband-diags, which this host lacks" in root.run("! /opt/mcscope snapshot -w fabric.pcapng 2>&1")
    assert "Capturing on port with pcap" in root.run(
        f"{VETH}; /opt/mcscope capture -i port -w port.pcapng --duration 0.1 2>&1")
    root.install("libibverbs1", "librdmacm1", "ibverbs-providers")
    assert verbs()["ok"]


def test_run_keeps_its_library_in_the_users_cache(root):
    run = "/opt/mcscope run --force -w run.pcapng --"
    (library,) = set(re.findall(r"\S*mcscope/tap\S*", root.run(f"{run} cat /proc/self/maps", "visitor")))
    assert library.startswith("/home/visitor/.cache/mcscope/")
    kept = root.path / library.lstrip("/")
    whole = kept.read_bytes()
    kept.write_bytes(whole[:1000])
    assert library in root.run(f"{run} cat /proc/self/maps", "visitor")
    assert [file.read_bytes() for file in kept.parent.iterdir()] == [whole]
    assert "noexec" in root.run(f"mount -t tmpfs -o noexec tmpfs /srv; ! XDG_CACHE_HOME=/srv {run} true 2>&1")
    assert "another user" in root.run(f"! XDG_CACHE_HOME=/home/visitor/.cache {run} true 2>&1")
    assert "/usr/mcscope: cannot hold" in root.run(f"! XDG_CACHE_HOME=/usr {run} true 2>&1", "visitor")


def test_the_rpm_installs_upgrades_and_goes(root):
    (package,) = (BUILD / "packages").glob("*.rpm")
    shutil.copy(package, root.path / "mcscope.rpm")
    root.install("rpm")
    required = root.run("rpm -qp --requires /mcscope.rpm").splitlines()
    assert {name for name in required if not name.startswith("rpmlib(")} == {"/bin/sh", "glibc >= 2.28"}
    # Debian's glibc and shell are not in rpm's database.
    root.run("rpm --install --nodeps /mcscope.rpm && rpm --verify --nodeps mcscope")
    assert codes(json.loads(root.run(f"mcscope analyze --json /usr/{SAMPLE}", "visitor"))) == {"fabric-duplicate"}
    root.run("echo stale >/usr/bin/mcscope-agent; rpm --upgrade --replacepkgs --nodeps /mcscope.rpm;"
             "cmp /opt/mcscope /usr/bin/mcscope-agent")
    assert root.run("rpm --erase mcscope; find /usr /etc -name '*mcscope*'") == ""


def test_the_tarball_works_where_it_is_unpacked(tmp_path):
    (package,) = (BUILD / "packages").glob("*.tar.gz")
    with tarfile.open(package) as archive:
        archive.extractall(tmp_path)
    (prefix,) = tmp_path.iterdir()
    assert (prefix / "bin/mcscope").read_bytes() == PORTABLE.read_bytes() and not list(prefix.rglob("*.so"))
    assert (prefix / "share/doc/mcscope/libraries/libpcap0.8").exists()
    report = subprocess.check_output([prefix / "bin/mcscope", "analyze", "--json", prefix / SAMPLE])
    assert codes(json.loads(report)) == {"fabric-duplicate"}


def test_it_pushes_itself(tmp_path):
    with ExitStack() as cleanup:
        cluster = BareCluster(tmp_path, cleanup)
        (tmp_path / "alone").mkdir()
        cluster.program = shutil.copy(PORTABLE, tmp_path / "alone")
        for host in "node02", "node03":
            cluster.join(host, cluster.FEED[host])
        cluster.shell("node01", "ip route add 239.0.0.0/8 dev eth1")
        cluster.bridge.rule("f3", "udp dport 5000 @ih,104,8 0x35 drop")  # the numbers that end in 5
        with cluster.collecting("node[01-03]", "--push", "--group", GROUP, "--json") as collector:
            cluster.wait_for(*(f"{host}| Capturing on" for host in cluster.nodes))
            cluster.send(0, 50, cluster.nodes)
            collector.send_signal(signal.SIGINT)
            report = json.loads(collector.communicate(timeout=120)[0])
        cluster.wait_until_clean()
    assert {row["point"]: row["missing"] for row in report["deliveries"]} == {"node01": 0, "node02": 0, "node03": 5}
    assert alarms(report) == {"fabric-loss"}


def test_in_the_soft_roce_guests(tmp_path):
    passes_with(PORTABLE, tmp_path, "tests/lab/soft_roce/test_mirror.py",
                "tests/lab/soft_roce/test_host_taps.py::test_probes_and_tables_agree_with_the_programs",
                "tests/lab/soft_roce/test_delivery.py::test_two_listeners")


def test_in_the_infiniband_guests(tmp_path):
    passes_with(PORTABLE, tmp_path, "tests/lab/soft_ib/test_agent.py")
