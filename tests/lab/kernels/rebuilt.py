"""The RDMA modules, built outside the kernel's tree and with other structures than the kernel's, as OFED's are."""
import lzma
import os
import re
from pathlib import Path

from tests.support.guests.image import cached, guest_image, output_of, unpack_headers

MODULES = "ib_core ib_cm iw_cm rdma_cm ib_uverbs rdma_ucm ib_umad rdma_rxe".split()
# More members follow each of these in ib_verbs.h. The first moves the device's name. rdma_rxe needs the start of an
# ib_wc to stay as it is, so that one grows in its middle.
GROWN = ("struct ib_device_ops {", "struct ib_qp {", "struct ib_port_attr {", "struct ib_device_attr {",
         "struct ib_qp_attr {", "\tu32\t\t\tbyte_len;")


def _grow_structures(header: Path) -> None:
    text = header.read_text()
    for line in GROWN:
        assert text.count(line) == 1, line
        text = text.replace(line, line + " void *of_the_vendor[3];")
    header.write_text(text)


def _unpack_sources(package: str, scratch: Path) -> Path:
    name = "linux-source-" + ".".join(re.findall(r"\d+", package)[:2])
    output_of("apt-get", "download", name, cwd=scratch)
    output_of("dpkg", "-x", next(scratch.glob(f"{name}_*.deb")), scratch)
    output_of("tar", "xf", f"usr/src/{name}.tar.xz", f"{name}/drivers/infiniband", cwd=scratch)
    return scratch / name / "drivers/infiniband"


def _compile(package: str, scratch: Path) -> Path:
    headers = unpack_headers(package, scratch)
    _grow_structures(next(headers.parent.glob("*/include/rdma/ib_verbs.h")))
    sources = _unpack_sources(package, scratch)
    # The trace headers name themselves relative to a folder two levels below the tree's top.
    (sources / "Kbuild").write_text("obj-m := core/ sw/rxe/\nsubdir-ccflags-y := -I$(src)\n")
    output_of("make", "-s", f"-j{len(os.sched_getaffinity(0))}", "-C", headers, f"M={sources}", "modules")
    made = scratch / "made"
    made.mkdir()
    for name in MODULES:
        next(sources.rglob(f"{name}.ko")).rename(made / f"{name}.ko")
    return made


def rebuilt_modules(package: str, folder: Path, with_btf: bool) -> Path:
    """Puts them into the folder. DKMS leaves out the BTF, as the headers' package has no vmlinux to base it on."""
    kernel = guest_image(package).kernel.read_bytes()
    compiled = cached(package, " ".join([*MODULES, *GROWN]).encode(), lambda scratch: _compile(package, scratch))
    vmlinux = folder / "vmlinux"
    vmlinux.write_bytes(lzma.LZMADecompressor().decompress(kernel[kernel.index(b"\xfd7zXZ\0"):]))
    for name in MODULES:
        module = folder / f"{name}.ko"
        module.write_bytes((compiled / module.name).read_bytes())
        if with_btf:
            output_of("env", "LLVM_OBJCOPY=objcopy", "pahole", "-J", "--btf_gen_floats", "--btf_base", vmlinux, module)
        output_of("strip", "-g", module)
    return folder
