from typing import Iterator

import pytest

from tests.lab.kernels.rebuilt import rebuilt_modules
from tests.lab.soft_roce.lab import Lab, boot
from tests.support.guests.image import newest_kernel
from tests.support.harness import require


@pytest.fixture(scope="module")
def booted_lab(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    """Its parameter is `default`, `6.12`, `rebuilt` or `rebuilt-without-btf`."""
    kernel = newest_kernel("linux-image-6.12-amd64" if request.param == "6.12" else "linux-image-amd64")
    prelude = ""
    if request.param.startswith("rebuilt"):
        require("pahole", "make", root=True)
        modules = rebuilt_modules(kernel, tmp_path_factory.mktemp("modules"), with_btf=request.param == "rebuilt")
        prelude = f"cp /host{modules}/*.ko /lib/modules/*/"
    with boot(tmp_path_factory.getbasetemp(), kernel, prelude) as booted:
        assert ("O" in booted.h1.shell("cat /sys/module/ib_core/taint")) == bool(prelude)
        yield booted


@pytest.fixture
def lab(booted_lab: Lab) -> Iterator[Lab]:
    yield booted_lab
    booted_lab.reset()
