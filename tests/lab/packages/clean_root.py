"""A minimal Debian system in a folder, which knows nothing of the checkout."""
import os
import platform
import subprocess
from pathlib import Path

from tests.support.harness import cannot_start


def debian_source(release: str) -> str:
    """Where this machine's apt gets Debian from."""
    found = subprocess.check_output(["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
                                     f"Codename: {release}"], text=True).split()
    if not found:
        cannot_start(f"apt knows no source of Debian {release}; run apt-get update")
    return found[0]


class CleanRoot:
    def __init__(self, path: Path) -> None:
        self.path = path
        if template := os.environ.get("MCSCOPE_CLEAN_ROOT"):
            subprocess.run(["cp", "-a", template, path], check=True)
        else:
            release = platform.freedesktop_os_release()["VERSION_CODENAME"]
            subprocess.run(["debootstrap", "--variant=minbase", release, path, debian_source(release)], check=True)
        (path / "etc/dpkg/dpkg.cfg.d/unsafe-io").write_text("force-unsafe-io\n")
        self.run("apt-get update -qq && useradd --create-home visitor", online=True)

    def run(self, script: str, user: str = "root", online: bool = False) -> str:
        """The script's output. Its mounts and processes end with it, and so does its own network unless `online`."""
        enter = 'mount -t proc proc "$0/proc" && mount -t sysfs -o ro sysfs "$0/sys" && exec chroot "$0" "$@"'
        environment = {"PATH": "/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive", "LANG": "C.UTF-8",
                       "HOME": "/root" if user == "root" else f"/home/{user}"}
        if online:
            environment |= {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
        done = subprocess.run(
            ["unshare", "--mount", "--pid", "--kill-child", *([] if online else ["--net"]),
             "sh", "-c", enter, str(self.path), "setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups",
             "bash", "-ec", f"cd; {script}"], env=environment, capture_output=True, text=True, timeout=1200)
        assert done.returncode == 0, f"{script}\nexit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def install(self, *packages: str) -> None:
        self.run(f"apt-get install -y -qq --no-install-recommends {' '.join(packages)}", online=True)

    def has(self, *prefixes: str) -> list[str]:
        """The installed packages whose names start so."""
        return [name for name in self.run("dpkg-query -W -f '${Package} '").split() if name.startswith(prefixes)]
