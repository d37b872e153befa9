import subprocess

import pytest

from tests.support.harness import ROOT, require


class Clone:
    """The checkout's last commit, somewhere else."""

    def __init__(self, path):
        self.path = path
        subprocess.run(["git", "clone", "-q", ROOT.as_uri(), path], check=True)

    def run(self, *command):
        """The command sees the clone in the checkout's place, so that ccache knows what was compiled there."""
        enter = 'mount --bind "$0" "$1" && cd "$1" && shift && exec "$@"'
        done = subprocess.run(["unshare", "--mount", "sh", "-c", enter, self.path, ROOT, *command],
                              capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def configure(self, *options):
        self.run("cmake", "--fresh", "--preset", "default", "-DMCSCOPE_TESTS=OFF", *options)


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    require("git", "cmake", "ninja", "unshare", root=True)
    return Clone(tmp_path_factory.mktemp("clone") / "mcscope")
