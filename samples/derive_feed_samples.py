"""Writes the samples of the feed codes. Run it from the project's root: python3 -m samples.derive_feed_samples"""
from pathlib import Path

from tests.support import pcap
from tests.support.feeds import merged, mold, paced, without

FEED = [mold(1001 + 2 * n, 2) for n in range(40)] + [mold(1081, 0)]
A, B = paced(FEED), paced(FEED, "239.2.2.2", start=0.0002)

for name, frames in {"upstream-loss": without(A, 17, 18, 30),
                     "line-loss": merged(without(A, 17, 18, 30), B),
                     "healthy-feed-lines": merged(A, B)}.items():
    pcap.write(Path(__file__).with_name(name) / "h2.pcap", frames)
