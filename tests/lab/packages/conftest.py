import os
import subprocess

import pytest

from tests.support.harness import ROOT, require


class Clone:
    """The checkout's last commit, somewhere else."""

    def __init__(self, path):
        self.path = path
        subprocess.run(["git", "clone", "-q", ROOT.as_uri(), path], check=True)

    def run(self, *command):
        # With this, ccache knows the files that it has compiled in the checkout.
        subprocess.run(command, cwd=self.path, env=os.environ | {"CCACHE_BASEDIR": str(self.path)}, check=True)

    def configure(self, folder, *options):
        self.run("cmake", "--preset", "default", "-B", folder, "-DMCSCOPE_TESTS=OFF", *options)


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    require("git", "cmake", "ninja")
    return Clone(tmp_path_factory.mktemp("clone") / "mcscope")
