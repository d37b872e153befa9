"""What the README shows is what the program prints, and the manual's links lead somewhere."""
import re

from tests.support.harness import ROOT, mcscope


def test_the_readme_shows_real_output():
    shown = re.search(r"\$ mcscope (.*?)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert len(shown[2]) > 200 and mcscope(*shown[1].split(), cwd=ROOT).stdout.startswith(shown[2])


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
