"""The last commit in a clean Debian 13, for its own processor and for aarch64. Warnings are errors."""
import subprocess

import pytest

from tests.lab.packages.clean_root import clean_root
from tests.support.harness import ROOT

pytestmark = pytest.mark.lab

# These builds only have to prove themselves, and optimising would take three times as long.
IN_CLONE = """cd /mcscope; export CI=true CMAKE_TOOLCHAIN_FILE=/unoptimised.cmake
    echo 'add_compile_options(-O0)' >$CMAKE_TOOLCHAIN_FILE"""
ARM_PACKAGES = """pkgconf libfmt-dev libabsl-dev libarchive-dev libxxhash-dev libzstd-dev zlib1g-dev libgtest-dev
    libgmock-dev libpcap-dev libibverbs-dev librdmacm-dev libibumad-dev libibmad-dev libibnetdisc-dev libbpf-dev
    libmnl-dev nettle-dev""".split()
# The tests run offline, so their guests are made beforehand.
MAKE_GUESTS = """python3 -c 'from tests.support.guests.image import Path, guest_image, guest_module
guest_image(), guest_module(Path("tests/lab/soft_ib/driver"))'"""
# All that `./dev test` gives to pytest, but of each QEMU lab only enough to boot its guests.
SUITES = {"e2e": "tests/e2e", "netns": "tests/lab/netns", "ip-path": "tests/lab/ip_path", "opensm": "tests/lab/opensm",
          "soft-roce": "tests/lab/soft_roce/test_host_taps.py::test_probes_and_tables_agree_with_the_programs",
          "soft-ib": "tests/lab/soft_ib/test_agent.py::test_a_mirror_follows_the_programs_and_joins_nothing"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    with clean_root(tmp_path_factory.mktemp("debian-13"), "trixie") as made:
        subprocess.run(["git", "clone", "-q", ROOT.as_uri(), made.path / "mcscope"], check=True)
        # This installs, builds, and runs the unit tests and the GUI's.
        made.run(f"{IN_CLONE}; ./dev build; ./dev test --collect-only; {MAKE_GUESTS}", online=True)
        yield made


@pytest.mark.parametrize("suite", SUITES)
def test_the_suite_passes(root, suite):
    print(root.run(f"{IN_CLONE}; ip link set lo up; python3 -m pytest -q {SUITES[suite]}"))


def test_the_unit_tests_pass_on_aarch64(root):
    root.run("dpkg --add-architecture arm64 && apt-get update -qq", online=True)
    root.install("g++-aarch64-linux-gnu", "qemu-user", *(f"{name}:arm64" for name in ARM_PACKAGES))
    root.run(f"{IN_CLONE}; cmake --preset aarch64; cmake --build build/aarch64")
    assert "AArch64" in root.run("readelf -h /mcscope/build/aarch64/bin/mcscope")
    root.run(f"{IN_CLONE}; MCSCOPE_SEEDS=5 ctest --test-dir build/aarch64 --output-on-failure --no-tests=error")
