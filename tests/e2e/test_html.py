"""The page of `analyze --html`, as a parser and a browser read it."""
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from tests.support import clusters
from tests.support.harness import SAMPLES, analyze, mcscope, require
from tests.support.packets import stream, write_pcap

HOSTILE = '"><script>alert(1)<\\script><img src=x onerror=alert(2)>&amp;'
OWN_TAGS = set("html head meta title style body header nav main section footer article h1 h2 h3 p a span code small "
               "b i ul li details summary div table thead tbody tr th td figure figcaption svg text path rect".split())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data + "\n"

    def count(self, tag, style):
        return sum(name == tag and attributes.get("class") == style for name, attributes in self.elements)

    def assert_inert(self):
        for tag, attributes in self.elements:
            assert tag in OWN_TAGS
            assert attributes.get("href", "#").startswith("#")
            assert not [name for name in attributes if name == "src" or name.startswith("on")]
        assert "url(" not in self.text


def write_page(folder, *inputs):
    mcscope("analyze", *inputs, "--html", folder / "report.html")
    return folder / "report.html"


@pytest.mark.parametrize("sample", ["adapter-drop", "cases/slow-fan-out", "cases/which-sl", "healthy-lossless"])
def test_it_says_what_the_json_says(tmp_path, sample):
    report, page = analyze(SAMPLES / sample), Page(write_page(tmp_path, SAMPLES / sample).read_text())
    page.assert_inert()
    assert f"\n{report['verdict']}\n" in page.text
    for finding in report["incidents"] + report["findings"]:
        assert finding["summary"] in page.text and finding["fix"] in page.text
        assert all(evidence["note"] in page.text for evidence in finding["evidence"])
    lossy_rows = sum(row["missing"] > 0 for row in report["deliveries"])
    assert page.count("td", "count error") == page.count("rect", "missing") == lossy_rows
    # The throughput, and the usual rate under the peaks before the losses.
    assert page.count("path", "line received") == 1 + sum(bool(entry["losses"]) for entry in report["timing"])


def branches(path):
    """Of the tree, from the top: each link's style, port and incidents, and the node that it leads to."""
    found = re.findall(r'<div class="link([^"]*)"><small>(.*?)</small><span>(.*?)</span></div>.*?<b title="([^"]*)"',
                       path.read_text())
    return [(style.strip(), port, re.sub("<.*?>", "", numbers), name) for style, port, numbers, name in found]


def test_three_faults_among_a_thousand_hosts_are_three_links_of_a_small_page(tmp_path):
    path = write_page(tmp_path, clusters.write_fabric(tmp_path / "in", clusters.three_faults(1000)))
    assert branches(path) == [
        ("failed", "", "1", "shared link"), ("failed", "", "2", "shared link"), ("", "", "", "n[0101-0200]"),
        ("", "", "", "n[0001-0100,0201-0500]"), ("failed", "", "3", "n0777"),
        ("", "", "", "n0501 and 499 more")]
    page = Page(path.read_text())
    assert page.count("article", "error") == 3 and page.count("td", "count error") == 3
    assert "Inferred from shared loss" in page.text and "\nn0999\n" in page.text
    assert path.stat().st_size < 2_000_000


def test_known_switches_give_the_real_tree_with_the_losing_ports(tmp_path):
    path = write_page(tmp_path, clusters.write_subnet(tmp_path / "in", hosts=18, leaves=6))
    assert [branch for branch in branches(path) if branch[3].startswith(("leaf", "spine")) or branch[2]] == [
        ("cabled", "", "", "leaf0"), ("cabled failed", "port 1", "1", "spine0"),
        ("cabled failed", "port 3", "2", "leaf2"), ("cabled", "port 2", "", "leaf1"),
        ("cabled failed", "port 4", "3", "host1"), ("cabled", "", "", "leaf[3-5]")]
    assert "nferred" not in Page(path.read_text()).text.split("Replication")[-1]


def test_hostile_text_stays_text_in_a_browser(tmp_path):
    require("chromium")
    inputs = tmp_path / "inputs"
    shutil.copytree(SAMPLES / "replication-backpressure", inputs)
    capture = inputs / "n2.pcapng"
    capture.write_bytes(capture.read_bytes().replace(b"receiver", b"<svg/x=1"))  # a process's name
    (inputs / f"{HOSTILE}.conf").write_text("p=0x10, ipoib, sl=1 : ALL=full; # </code><iframe src=x>\n")
    (inputs / "policy.conf").write_text("qos-ulps\nipoib, pkey 0x10 : 2\nend-qos-ulps\n")
    write_pcap(inputs / "<iframe src=y>.pcap", stream(0, 3))  # a point's name
    path = write_page(tmp_path, inputs)
    flags = ("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
             "--disable-component-update --disable-sync").split() + ["--no-sandbox"] * (os.geteuid() == 0)
    shown = subprocess.run(["chromium", *flags, f"--user-data-dir={tmp_path}/profile", "--dump-dom", path.as_uri()],
                           capture_output=True, text=True, check=True, timeout=180).stdout
    for page in Page(path.read_text()), Page(shown):
        page.assert_inert()
        assert HOSTILE in page.text and "<svg/x=1" in page.text and "</code><iframe src=x>" in page.text
        assert "<iframe src=y>" in page.text
