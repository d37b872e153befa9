from contextlib import ExitStack
from typing import Callable, Iterator

import pytest

from tests.support.agent import Link
from tests.support.harness import namespace, require


@pytest.fixture
def link() -> Iterator[Callable[..., Link]]:
    """Makes veth pairs in a namespace that lasts for the test."""
    require("tshark", "tcpdump", "zstd", root=True)
    with namespace() as network, ExitStack() as cleanup:
        yield lambda name, **options: Link(network, name, cleanup, **options)
