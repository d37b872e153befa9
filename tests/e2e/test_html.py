"""The page of `analyze --html`, as a parser and a browser read it."""
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from html.parser import HTMLParser

import pytest

from tests.e2e.test_links import datagram, lldp
from tests.support import clusters, pcap
from tests.support import scripted_subnet as script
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


def test_links_that_fail_together_are_each_marked_and_named(tmp_path):
    subnet, group = script.Subnet(hosts=9), script.ipoib_group(1)
    subnet.start_sm()
    subnet.record(*subnet.hosts)
    for host in subnet.hosts:
        subnet.join(host, group)
    uplink, cable = (switch.table[subnet.groups[group].mlid] for switch in (subnet.spines[0], subnet.leaves[2]))
    subnet.send(subnet.hosts[0], group, 30)
    uplink.remove(2), cable.remove(5)
    subnet.send(subnet.hosts[0], group, 15)
    uplink.add(2), cable.add(5)
    subnet.send(subnet.hosts[0], group, 30)
    (tmp_path / "in").mkdir()
    subnet.save(tmp_path / "in")
    path = write_page(tmp_path, tmp_path / "in")
    assert sorted(branch[1:] for branch in branches(path) if branch[2]) == [
        ("port 2", "1", "leaf1"), ("port 5", "1", "host5")]
    assert "suspects: spine0 port 2 and leaf2 port 5" in Page(path.read_text()).text


def test_switches_of_one_name_do_not_share_the_blame(tmp_path):
    # host3 is on port 4 of leaf3, and that on port 4 of the spine.
    subnet, group = script.Subnet(hosts=12, leaves=4), script.ipoib_group(1)
    for switch in subnet.leaves + subnet.spines:
        switch.name = "Quantum"
    subnet.start_sm()
    subnet.record(*subnet.hosts)
    for host in subnet.hosts:
        subnet.join(host, group)
    for switch, lost in (subnet.spines[0], 11), (subnet.leaves[3], 7):
        entry = switch.table[subnet.groups[group].mlid]
        subnet.send(subnet.hosts[0], group, 30)
        entry.remove(4)
        subnet.send(subnet.hosts[0], group, lost)
        entry.add(4)
    subnet.send(subnet.hosts[0], group, 30)
    (tmp_path / "in").mkdir()
    subnet.save(tmp_path / "in")
    assert [branch[1:] for branch in branches(write_page(tmp_path, tmp_path / "in")) if branch[2]] == [
        ("port 4", "1", f"Quantum {subnet.leaves[3].guid:#018x}"), ("port 4", "2", "host3")]


@pytest.mark.parametrize("case", ["two groups", "both faulty", "late joiner", "late leaf", "entry missing"])
def test_a_switch_is_drawn_once_on_the_way_that_its_tables_give(tmp_path, case):
    # Host N is on leaf N % 4.
    subnet, wide, narrow = script.Subnet(hosts=12, leaves=4), script.ipoib_group(1), script.ipoib_group(2)
    late = {"late joiner": subnet.hosts[6:7], "late leaf": subnet.hosts[2::4]}.get(case, [])
    subnet.start_sm()
    subnet.record(*subnet.hosts)
    for host in subnet.hosts:
        if host not in late:
            subnet.join(host, wide)
    for host in subnet.hosts[:2]:
        subnet.join(host, narrow)
    if case == "entry missing":
        mlid = subnet.groups[wide].mlid
        subnet.write_entry(subnet.leaves[2], mlid, subnet.leaves[2].table[mlid] - {subnet.hosts[6].port})
    for group in {"two groups": [narrow], "both faulty": [narrow, wide]}.get(case, [wide]):
        entry = subnet.spines[0].table[subnet.groups[group].mlid]
        subnet.send(subnet.hosts[0], group, 30)
        entry.remove(2)
        subnet.send(subnet.hosts[0], group, 15)
        entry.add(2)
    for host in late:
        subnet.join(host, wide)
    for group in wide, narrow:
        subnet.send(subnet.hosts[0], group, 30)
    (tmp_path / "in").mkdir()
    subnet.save(tmp_path / "in")
    path = write_page(tmp_path, tmp_path / "in")
    names = [name for *_, name in branches(path) if "leaf" in name or "spine" in name]
    assert names[:2] == ["leaf0", "spine0"]
    assert sorted(re.findall(r"[a-z]+\d", " ".join(names[2:]))) == ["leaf1", "leaf2", "leaf3"]
    assert re.search(r'<b title="leaf1">leaf1</b><small title="3 receivers"', path.read_text())


def write_racks(folder, hosts):
    """Each host is its switch, its port there, and which remainder of 13 the messages that it lacks have."""
    folder.mkdir()
    for number, (switch, port, lost) in enumerate(hosts, 1):
        frames = [lldp(switch, port), *(datagram(message) for message in range(150) if message % 13 != lost)]
        times = [0, *(10 + message for message in range(150) if message % 13 != lost)]
        pcap.write(folder / f"n{number}.pcap",
                   [pcap.Frame(clusters.START + at * 10**6, frame) for at, frame in zip(times, frames)])
    return folder


@pytest.mark.parametrize("hosts, marked", [
    # A port without a plain number: its neighbour was spared, so the fault is not before the switch.
    ([(b"tor1", b"Ethernet1/1", None), (b"tor1", b"Ethernet2/1", 2), (b"tor2", b"Ethernet1/1", None)], [("1", "n2")]),
    # Alone on its switch, a host may as well lose on the way there.
    ([(b"tor1", b"swp1", None), (b"tor1", b"swp2", 2), (b"tor2", b"swp1", 3), (b"tor3", b"swp1", 4),
      (b"tor4", b"swp1", 5)], [("1", "n2"), ("1?", "n3"), ("1?", "n4"), ("1?", "n5")])])
def test_a_hosts_own_link_is_blamed_as_far_as_its_neighbours_show(tmp_path, hosts, marked):
    found = branches(write_page(tmp_path, write_racks(tmp_path / "in", hosts)))
    assert sorted((numbers, name) for _, _, numbers, name in found if numbers) == marked


def test_long_names_are_drawn_short_with_the_whole_as_their_title(tmp_path):
    switch, host = "ny4-prod-leaf-switch-{}.net.example.com".format, "prod-marketdata-gateway-n{}.example.com".format
    folder = write_racks(tmp_path / "in", [(switch(1).encode(), b"swp1", 2), (switch(1).encode(), b"swp2", None),
                                           (switch(2).encode(), b"swp1", None)])
    for number in 1, 2, 3:
        (folder / f"n{number}.pcap").rename(folder / f"{host(number)}.pcap")
    html = write_page(tmp_path, folder).read_text()
    for number in 1, 2:
        assert f'<b title="{switch(number)}">switch-{number}</b>' in html
        assert f'<b title="{host(number)}">gateway-n{number}</b>' in html
        assert f'<th class="count"><span title="{host(number)}">gateway-n{number}</span>' in html
        assert f">gateway-n{number}<title>{host(number)}</title>" in html


@pytest.mark.parametrize("hosts, style", [(1, "unchecked"), (2, "good")])
def test_a_stream_is_green_only_if_it_was_compared(tmp_path, hosts, style):
    page = Page(write_page(tmp_path, write_racks(tmp_path / "in", [(b"tor", b"swp1", None)] * hosts)).read_text())
    assert page.count("div", f"node {style}") == page.count("td", f"count {style}") == hosts
    assert page.count("path", "heat-2") == (hosts if style == "good" else 0)


def test_a_socket_is_compared_with_its_own_hosts_wire(tmp_path):
    page = Page(write_page(tmp_path, SAMPLES / "healthy-socket").read_text())
    places = [row["place"] for row in analyze(SAMPLES / "healthy-socket")["deliveries"]]
    assert page.count("td", "count good") == places.count("socket") > 0
    assert page.count("td", "count unchecked") == places.count("wire") > 0


def write_sixty(folder):
    """Three faults among 60 hosts, and a capture that ends halfway."""
    clusters.write_fabric(folder, clusters.three_faults(60))
    pcap.write(folder / "n0060.pcap", pcap.read(folder / "n0060.pcap")[:100])
    return folder


def test_hosts_that_fared_alike_are_one_node_column_and_lane(tmp_path):
    html = write_page(tmp_path, write_sixty(tmp_path / "in")).read_text()
    names = clusters.host_names
    folds = {"n[0007-0012]": names(7, 12), "n[0001-0006,0013-0030]": names(1, 6) + names(13, 30), "n0046": [],
             "n0060": [], "n0031 and 28 more": names(31, 45) + names(47, 59) + ["src"]}

    def members(pattern):
        return [(name, re.findall(r"<li>(\w+)", rest)) for name, rest in re.findall(pattern, html)]

    node = r'<div class="node (?:error|unchecked|good)">.*?<b title="([^"]*)">(.*?)<div class="heat"'
    assert members(node) == members(r'<th class="count">(?:<div>)?(n[^<]*)(.*?)</th>') == list(folds.items())
    assert re.findall(r'<small title="([^"]*\d[^"]*)"', html) == [
        "each of 6: 34 missing", "each of 24: 23 missing", "7 missing", "100 unknown", "each of 29: 200 received"]
    assert re.findall(r"at each of (\d+)", html) == ["6", "24", "29"]
    assert re.findall(r'text-anchor="end">(n[^<]*)', html) == list(folds)


@contextmanager
def browser(page):
    """Gives a function that calls Chromium's DevTools protocol for a tab with that page. It needs no socket."""
    require("chromium")
    flags = ("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
             "--disable-component-update --disable-sync --window-size=1366,768 --remote-debugging-pipe").split()
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={page.parent}/profile"]
    with subprocess.Popen(["sh", "-c", 'exec timeout 180 chromium "$@" 3<&0 4>&1 >&2', "sh", *flags, "about:blank"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as chromium:
        events = []

        def receive():
            text = bytearray()
            while (byte := chromium.stdout.read(1)) != b"\0":
                assert byte, "Chromium has ended"
                text += byte
            return json.loads(text)

        def call(method, **params):
            chromium.stdin.write(json.dumps({"id": 1, "method": method, "params": params, **tab}).encode() + b"\0")
            chromium.stdin.flush()
            while "id" not in (message := receive()):
                events.append(message)
            assert "result" in message, message
            return message["result"]

        tab = {}
        tab = call("Target.attachToTarget", flatten=True, **call("Target.createTarget", url="about:blank"))
        call("Page.enable")
        call("Page.setLifecycleEventsEnabled", enabled=True)
        # Until the page has been painted, a script may run in the blank one before it, and a click is dropped.
        loader = call("Page.navigate", url=page.as_uri())["loaderId"]
        while not {"load", "firstContentfulPaint"} <= {event["params"].get("name") for event in events
                                                       if event["params"].get("loaderId") == loader}:
            events.append(receive())
        yield call


def value_of(call, expression):
    return call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)["result"].get("value")


def test_a_click_opens_a_fold_and_another_closes_it(tmp_path):
    with browser(write_page(tmp_path, write_sixty(tmp_path / "in"))) as call:
        def click(selector):
            x, y = value_of(call, f"""{{ const target = document.querySelector("{selector}");
                target.scrollIntoView({{block: "center"}});
                const box = target.getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2] }}""")
            value_of(call, "new Promise(shown => requestAnimationFrame(() => requestAnimationFrame(shown)))")
            for event in "mousePressed", "mouseReleased":
                call("Input.dispatchMouseEvent", type=event, x=x, y=y, button="left", clickCount=1)

        def shown(selector):
            return value_of(call, f'document.querySelector("{selector}").innerText')

        for part, member in (".tree", "n0009 34 missing"), (".matrix", "n0009"):
            assert member not in shown(part)
            click(f"{part} summary")
            assert member in shown(part) and "n0020" not in shown(part)
            click(f"{part} summary")
            assert member not in shown(part)


def test_hostile_text_stays_text_in_a_browser(tmp_path):
    inputs = tmp_path / "inputs"
    shutil.copytree(SAMPLES / "replication-backpressure", inputs)
    capture = inputs / "n2.pcapng"
    capture.write_bytes(capture.read_bytes().replace(b"receiver", b"<svg/x=1"))  # a process's name
    (inputs / f"{HOSTILE}.conf").write_text("p=0x10, ipoib, sl=1 : ALL=full; # </code><iframe src=x>\n")
    (inputs / "policy.conf").write_text("qos-ulps\nipoib, pkey 0x10 : 2\nend-qos-ulps\n")
    write_pcap(inputs / "<iframe src=y>.pcap", stream(0, 3))  # a point's name
    path = write_page(tmp_path, inputs)
    with browser(path) as call:
        shown = value_of(call, "document.documentElement.outerHTML")
    for page in Page(path.read_text()), Page(shown):
        page.assert_inert()
        assert HOSTILE in page.text and "<svg/x=1" in page.text and "</code><iframe src=x>" in page.text
        assert "<iframe src=y>" in page.text
