from typing import Iterator

import pytest

from tests.lab.soft_ib.lab import Lab, boot


@pytest.fixture(scope="session")
def booted_lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    with boot(tmp_path_factory.getbasetemp()) as booted:
        yield booted


@pytest.fixture
def lab(booted_lab: Lab) -> Iterator[Lab]:
    """The guests boot once; what a test starts or changes through them is undone after it."""
    yield booted_lab
    booted_lab.reset()
