"""Includes point one way, and domains meet only through core."""
import re
from collections import Counter

from tests.support.harness import ROOT

STAGES = ["base", "wire", "analyzer/core", "analyzer/input", "analyzer/digest", "analyzer/align", "analyzer/ledger",
          "analyzer/attribute"]


def includes(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".cpp", ".hpp", ".c", ".h")]
    assert files, folder
    return [(str(path.relative_to(ROOT)), included)
            for path in files for included in re.findall(r'#include "(\w+/.*)"', path.read_text())]


def strays(folder, allowed):
    return [pair for pair in includes(folder) if not pair[1].startswith(tuple(name + "/" for name in allowed))]


def test_a_stage_includes_only_those_before_it():
    assert [pair for rank, stage in enumerate(STAGES) for pair in strays(stage, STAGES[:rank + 1])] == []
    assert strays("capture", ["base", "wire", "capture"]) == []


def test_a_domain_includes_only_itself_and_core():
    domains = [str(path.relative_to(ROOT)) for path in (ROOT / "analyzer" / "domains").iterdir() if path.is_dir()]
    assert [pair for domain in domains for pair in strays(domain, [*STAGES[:3], domain])] == []


def test_no_two_headers_define_a_type_of_one_name():
    """The linker would silently take one's members for the other's."""
    names = Counter(name for path in (ROOT / "analyzer").rglob("*.hpp")
                    for name in re.findall(r"^(?:struct|class) (\w+) (?:\{|:|final)", path.read_text(), re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []
