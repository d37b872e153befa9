"""Debian's kernel, an initramfs and the labs' own modules, made once and kept outside the checkout."""
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from tests.support.harness import cannot_start

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "mcscope"
INIT = Path(__file__).with_name("init.sh")
LOADED = "virtio_pci virtio_net virtio_console 9pnet_virtio 9p".split()
# A guest loads these when asked with `modprobe`; the kernel asks by itself for those of tc.
OPTIONAL = ("crc32_generic rdma_rxe rdmavt ib_uverbs rdma_ucm ib_umad ib_ipoib 8021q tun veth dummy bonding sch_multiq "
            "sch_ingress cls_flower cls_bpf cls_u32 act_skbedit act_gact act_mirred udp_diag").split()


@dataclass(frozen=True)
class Image:
    kernel: Path
    initramfs: Path


def _output(*command: object, cwd: Path | None = None, text: str = "") -> bytes:
    done = subprocess.run(list(map(str, command)), cwd=cwd, input=text.encode(), capture_output=True)
    if done.returncode != 0:
        cannot_start(f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _kernel_package() -> str:
    if chosen := os.environ.get("MCSCOPE_LAB_KERNEL"):
        return chosen
    found = re.search(r"Depends: (linux-image-\S+)", _output("apt-cache", "depends", "linux-image-amd64").decode())
    if not found:
        cannot_start("apt knows no linux-image-amd64; run apt-get update")
    return found[1]


def _build_image(package: str, scratch: Path) -> Path:
    unpacked, root, made = scratch / "unpacked", scratch / "root", scratch / "made"
    _output("apt-get", "download", package, cwd=scratch)
    _output("dpkg", "-x", next(scratch.glob("*.deb")), unpacked)
    modules = next(unpacked.glob("lib/modules/*"), None) or next(unpacked.glob("usr/lib/modules/*"))
    base, release = modules.parents[2], modules.name
    _output("depmod", "-b", base, release)
    needed = _output("modprobe", "-a", "-C", "/dev/null", "-d", base, "-S", release, "--show-depends", *LOADED,
                     *OPTIONAL).decode()

    target = root / "lib/modules" / release
    target.mkdir(parents=True)
    for module in set(re.findall(r"^insmod (\S+)", needed, re.MULTILINE)):
        copy = shutil.copy(module, target)
        if module.endswith(".xz"):
            _output("xz", "-d", copy)
    _output("depmod", "-b", root, release)
    (root / "sbin").mkdir()
    shutil.copy(str(shutil.which("busybox")), root / "busybox")
    (root / "sbin/modprobe").symlink_to("/busybox")
    shutil.copy(INIT, root / "init")
    (root / "init").chmod(0o755)
    built_in = re.findall(r"^builtin (\S+)", needed, re.MULTILINE)
    (root / "modules").write_text(" ".join(name for name in LOADED if name not in built_in))

    made.mkdir()
    shutil.copy(next(unpacked.glob("boot/vmlinuz-*")), made / "vmlinuz")
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    (made / "initramfs").write_bytes(_output("cpio", "--quiet", "-o", "-H", "newc", cwd=root, text=names))
    return made


def _build_module(package: str, sources: Path, scratch: Path) -> Path:
    """The headers are unpacked, not installed: nothing of the guests' kernel belongs on this machine."""
    headers = package.replace("linux-image-", "linux-headers-").removesuffix("-unsigned")
    needed = re.findall(r"Depends: (linux-(?:headers|kbuild)-\S+)", _output("apt-cache", "depends", headers).decode())
    _output("apt-get", "download", headers, *needed, cwd=scratch)
    for archive in scratch.glob("*.deb"):
        _output("dpkg", "-x", archive, scratch / "headers")
    trees = scratch / "headers/usr/src"
    makefile = trees / headers / "Makefile"
    makefile.write_text(makefile.read_text().replace("/usr/src/", f"{trees}/"))
    work = shutil.copytree(sources, scratch / "work")
    _output("make", "-s", f"-j{os.cpu_count()}", "-C", makefile.parent, f"M={work}", "modules")
    made = scratch / "made"
    made.mkdir()
    _output("strip", "-g", "-o", made / "module.ko", next(work.glob("*.ko")))
    return made


def _cached(package: str, recipe: bytes, build: Callable[[Path], Path]) -> Path:
    folder = CACHE / f"{package}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                build(Path(scratch)).rename(folder)
    return folder


def guest_image() -> Image:
    package = _kernel_package()
    recipe = INIT.read_bytes() + " ".join(LOADED + OPTIONAL).encode()
    folder = _cached(package, recipe, lambda scratch: _build_image(package, scratch))
    return Image(folder / "vmlinuz", folder / "initramfs")


def guest_module(sources: Path) -> Path:
    """Compiles a folder with a Kbuild file for the guests' kernel."""
    package = _kernel_package()
    recipe = b"".join(path.read_bytes() for path in sorted(sources.iterdir()))
    return _cached(package, recipe, lambda scratch: _build_module(package, sources, scratch)) / "module.ko"
