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


def output_of(*command: object, cwd: Path | None = None, text: str = "") -> bytes:
    done = subprocess.run(list(map(str, command)), cwd=cwd, input=text.encode(), capture_output=True)
    if done.returncode != 0:
        cannot_start(f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def newest_kernel(meta_package: str) -> str:
    found = re.search(r"Depends: (linux-image-\S+)", output_of("apt-cache", "depends", meta_package).decode())
    if not found:
        cannot_start(f"apt knows no {meta_package}; run apt-get update")
    return found[1]


def _kernel_package() -> str:
    return os.environ.get("MCSCOPE_LAB_KERNEL") or newest_kernel("linux-image-amd64")


def _build_image(package: str, scratch: Path) -> Path:
    unpacked, root, made = scratch / "unpacked", scratch / "root", scratch / "made"
    output_of("apt-get", "download", package, cwd=scratch)
    output_of("dpkg", "-x", next(scratch.glob("*.deb")), unpacked)
    modules = next(unpacked.glob("lib/modules/*"), None) or next(unpacked.glob("usr/lib/modules/*"))
    base, release = modules.parents[2], modules.name
    output_of("depmod", "-b", base, release)
    needed = output_of("modprobe", "-a", "-C", "/dev/null", "-d", base, "-S", release, "--show-depends", *LOADED,
                       *OPTIONAL).decode()

    target = root / "lib/modules" / release
    target.mkdir(parents=True)
    for module in set(re.findall(r"^insmod (\S+)", needed, re.MULTILINE)):
        copy = shutil.copy(module, target)
        if module.endswith(".xz"):
            output_of("xz", "-d", copy)
    output_of("depmod", "-b", root, release)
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
    (made / "initramfs").write_bytes(output_of("cpio", "--quiet", "-o", "-H", "newc", cwd=root, text=names))
    return made


def unpack_headers(package: str, scratch: Path) -> Path:
    """Gives the folder for `make -C`. They are not installed: nothing of the guests' kernel belongs on this machine."""
    headers = package.replace("linux-image-", "linux-headers-").removesuffix("-unsigned")
    needed = re.findall(r"Depends: (linux-(?:headers|kbuild)-\S+)", output_of("apt-cache", "depends", headers).decode())
    output_of("apt-get", "download", headers, *needed, cwd=scratch)
    for archive in scratch.glob("*.deb"):
        output_of("dpkg", "-x", archive, scratch / "headers")
    trees = scratch / "headers/usr/src"
    makefile = trees / headers / "Makefile"
    makefile.write_text(makefile.read_text().replace("/usr/src/", f"{trees}/"))
    return makefile.parent


def _build_module(package: str, sources: Path, scratch: Path) -> Path:
    work = shutil.copytree(sources, scratch / "work")
    # Without BTF, for which Debian 13's headers would call pahole.
    output_of("make", "-s", f"-j{os.cpu_count()}", "-C", unpack_headers(package, scratch), f"M={work}",
              "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules")
    made = scratch / "made"
    made.mkdir()
    output_of("strip", "-g", "-o", made / "module.ko", next(work.glob("*.ko")))
    return made


def cached(package: str, recipe: bytes, build: Callable[[Path], Path]) -> Path:
    folder = CACHE / f"{package}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                build(Path(scratch)).rename(folder)
    return folder


def guest_image(package: str = "") -> Image:
    package = package or _kernel_package()
    recipe = INIT.read_bytes() + " ".join(LOADED + OPTIONAL).encode()
    folder = cached(package, recipe, lambda scratch: _build_image(package, scratch))
    return Image(folder / "vmlinuz", folder / "initramfs")


def guest_module(sources: Path) -> Path:
    """Compiles a folder with a Kbuild file for the guests' kernel."""
    package = _kernel_package()
    recipe = b"".join(path.read_bytes() for path in sorted(sources.iterdir()))
    return cached(package, recipe, lambda scratch: _build_module(package, sources, scratch)) / "module.ko"
