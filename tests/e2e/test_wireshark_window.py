"""The plugin in the real Wireshark, which dissects a file again after loading it."""
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import packets, pcapng
from tests.support.tshark import PLUGINS, unprivileged_tshark
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(not PLUGINS.is_dir() or not all(map(shutil.which, ["wireshark", "Xvfb", "xdotool"])),
                                reason="it needs the plugin, wireshark, Xvfb and xdotool")
# Prints a line at the start of each pass, and the findings of each frame that the list then shows.
WATCHER = """
local watcher, finding = Proto("watcher", "watcher"), Field.new("mcscope.finding")
io.stdout:setvbuf("line")
function watcher.init() io.write("pass\\n") end
function watcher.dissector(_, frame, tree)
  if not frame.visited then return end
  local words = {frame.number}
  for _, field in ipairs({finding()}) do table.insert(words, field.value) end
  io.write(table.concat(words, " ") .. "\\n")
end
register_postdissector(watcher, true)
"""


@contextmanager
def started(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def findings_around_ignoring(frame, capture, last):
    """The codes shown before and after the user ignores that frame."""
    log = capture.with_suffix(".log")

    def shown(after):
        passes = log.read_text().split("pass\n")
        rows = [line.split() for line in passes[-1].split("\n")[:-1]]
        complete = len(passes) > after and len({row[0] for row in rows}) >= last - (after > 0)
        return (len(passes), {code for row in rows for code in row[1:]}) if complete else None

    with (unprivileged_tshark() as user, log.open("w") as output,
          started(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE, text=True) as screen):
        environment = {**os.environ, "DISPLAY": f":{screen.stdout.readline().strip()}", "QT_QPA_PLATFORM": "xcb"}
        (user.home / "watcher.lua").write_text(WATCHER)
        command = user.command("-n", "-o", "capture.no_interface_load:TRUE", "-o", "capture.no_extcap:TRUE",
                               "-X", f"lua_script:{user.home}/watcher.lua", "-g", frame, user.share(capture),
                               program="wireshark")
        with started(command, stdout=output, env=environment):
            passes, before = wait_until(lambda: shown(0), log.read_text)
            subprocess.run(["xdotool", "search", "--sync", "--onlyvisible", "--name", "^capture$", "windowfocus",
                            "--sync", "sleep", "0.5", "key", "--window", "0", "ctrl+d"],
                           env=environment, check=True, timeout=60)
            return before, wait_until(lambda: shown(passes), log.read_text)[1]


def two_points(path, second, *ending):
    sent = [(1000 * psn, packets.roce(psn)) for psn in range(10)]
    return pcapng.write(path, pcapng.section({"name": "a"}), pcapng.frames(0, sent),
                        pcapng.section({"name": "b"}), pcapng.frames(0, [sent[psn] for psn in second]), *ending)


def test_statistics_still_count_when_the_file_is_dissected_again(tmp_path):
    capture = two_points(tmp_path / "h.pcapng", [0, 1, 2, 3, 5, 6, 7, 8, 9], pcapng.statistics(0, dropped=1))
    assert findings_around_ignoring(19, capture, 19) == ({"capture-loss"}, {"capture-loss"})


def test_an_ignored_frame_is_not_lost(tmp_path):
    assert findings_around_ignoring(15, two_points(tmp_path / "h.pcapng", range(10)), 20) == (set(), set())
