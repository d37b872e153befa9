"""A minimal Debian system in a folder, which knows nothing of the checkout."""
import os
import platform
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from tests.support.guests.image import CACHE
from tests.support.harness import cannot_start, require


def debian_source() -> str:
    """Where this machine's apt gets Debian from."""
    found = subprocess.check_output(["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"],
                                    text=True).split()
    if not found:
        cannot_start("apt knows no source of Debian; run apt-get update")
    return found[0]


class CleanRoot:
    def __init__(self, path: Path, release: str) -> None:
        self.path = path
        # What ccache and the labs keep there outlasts the root.
        self.cache = CACHE / release
        self.cache.mkdir(parents=True, exist_ok=True)
        templates = os.environ.get("MCSCOPE_CLEAN_ROOTS")
        if templates and (template := Path(templates, release)).is_dir():
            subprocess.run(["cp", "-a", template.resolve(), path], check=True)
        else:
            subprocess.run(["debootstrap", "--variant=minbase", release, path, debian_source()], check=True)
        (path / "root/.cache").mkdir(exist_ok=True)
        (path / "etc/dpkg/dpkg.cfg.d/unsafe-io").write_text("force-unsafe-io\n")
        self.run("apt-get update -qq; useradd --create-home visitor; mkdir -p /dev/net; mknod /dev/net/tun c 10 200",
                 online=True)

    def run(self, script: str, user: str = "root", online: bool = False) -> str:
        """The script's output. Its mounts and processes end with it, and so does its own network unless `online`."""
        enter = """mount --bind "$0" "$0" && cd "$0" && mount -t proc proc proc && mount -t sysfs -o ro sysfs sys &&
            mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts && mount -t tmpfs shm dev/shm &&
            mount --bind "$1" root/.cache && pivot_root . mnt && umount -l mnt && shift && exec "$@" """
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive", "LANG": "C.UTF-8",
                       "HOME": "/root" if user == "root" else f"/home/{user}"}
        if "CMAKE_BUILD_PARALLEL_LEVEL" in os.environ:
            environment["CMAKE_BUILD_PARALLEL_LEVEL"] = os.environ["CMAKE_BUILD_PARALLEL_LEVEL"]
        if online:
            environment |= {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
        # The shell stays, and reaps orphans as init would.
        done = subprocess.run(
            ["unshare", "--mount", "--pid", "--kill-child", *([] if online else ["--net"]),
             "sh", "-c", enter, self.path, self.cache, "setpriv", f"--reuid={user}", f"--regid={user}",
             "--init-groups", "bash", "-ec", f"cd; {script}\nexit"],
            env=environment, capture_output=True, text=True, timeout=7200)
        assert done.returncode == 0, f"{script}\nexit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def install(self, *packages: str) -> None:
        self.run(f"apt-get install -y -qq --no-install-recommends {' '.join(packages)}", online=True)

    def has(self, *prefixes: str) -> list[str]:
        """The installed packages whose names start so."""
        return [name for name in self.run("dpkg-query -W -f '${Package} '").split() if name.startswith(prefixes)]


@contextmanager
def clean_root(folder: Path, release: str = "") -> Iterator[CleanRoot]:
    """Of this machine's release, unless another is named."""
    require("debootstrap", "unshare", root=True)
    made = CleanRoot(folder / "root", release or platform.freedesktop_os_release()["VERSION_CODENAME"])
    try:
        yield made
    finally:
        shutil.rmtree(made.path)
