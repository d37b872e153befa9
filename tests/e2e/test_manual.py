"""What the README shows is what the program prints, and the manual's links lead somewhere."""
import re

from tests.support.harness import ROOT, mcscope


def test_the_readme_shows_real_output():
    shown = re.search(r"\$ mcscope (.*?)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert len(shown[2]) > 200 and mcscope(*shown[1].split(), cwd=ROOT).stdout.startswith(shown[2])


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors_of(target), f"{page.name} links to {path}#{anchor}"
