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
    libmnl-dev""".split()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    with clean_root(tmp_path_factory.mktemp("debian-13"), "trixie") as made:
        subprocess.run(["git", "clone", "-q", ROOT.as_uri(), made.path / "mcscope"], check=True)
        made.run(f"{IN_CLONE}; ./dev build", online=True)
        yield made


def test_the_unit_tests_and_the_end_to_end_tests_pass(root):
    root.run(f"{IN_CLONE}; ./dev test --collect-only", online=True)  # installs, and runs the unit tests
    root.run(f"{IN_CLONE}; ip link set lo up; python3 -m pytest -q tests/e2e")


def test_the_unit_tests_pass_on_aarch64(root):
    root.run("dpkg --add-architecture arm64 && apt-get update -qq", online=True)
    root.install("g++-aarch64-linux-gnu", "qemu-user", *(f"{name}:arm64" for name in ARM_PACKAGES))
    root.run(f"{IN_CLONE}; cmake --preset aarch64; cmake --build build/aarch64 -j $(nproc)")
    assert "AArch64" in root.run("readelf -h /mcscope/build/aarch64/bin/mcscope")
    root.run(f"{IN_CLONE}; MCSCOPE_SEEDS=5 ctest --test-dir build/aarch64 --output-on-failure --no-tests=error")
