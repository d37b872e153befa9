#include "analyzer/diagnose/wire/stage.hpp"

namespace mcscope::analyzer {

bool speaks_for_itself(const Analysis& analysis, const Row& row) {
  const PointId point = analysis.places[row.place].point;
  for (const Row* before = &row; before-- != analysis.rows.data();) {
    const Place& place = analysis.places[before->place];
    if (before->stream != row.stream || place.point != point) break;
    if (place.kind == PlaceKind::wire || place.kind == PlaceKind::mirror) return false;
  }
  return true;
}

void diagnose_wire(const Analysis& analysis, Conclusions& out) {
  diagnose_losses(analysis, out);
  diagnose_copies_and_order(analysis, out);
  diagnose_senders(analysis, out);
  diagnose_ip_membership(analysis, out);
}

std::vector<Explanation> wire_explanations() {
  return {
      {"fabric-loss", "Wire", "A member's port did not get messages that were seen elsewhere",
       "Another point saw these messages, this point's capture was on and not dropping, and the point was a "
       "member: it had joined, or it received the stream both before and after them. With --sequence or "
       "--assume-contiguous a gap in the numbers is enough.\n\n"
       "It is proven when the capture counts its own drops and had none then. A classic pcap file cannot "
       "say, so the loss is likely; a mirror QP shares the adapter's drops, so it is only possible.\n\n"
       "Look at the links and switch ports between the last point that saw the messages and this one: "
       "discards, CRC errors, storm control, a class without flow control. Multicast is never retransmitted. "
       "A capture on a mirror port in between halves the search."},
      {"fabric-duplicate", "Wire", "The same message arrived twice",
       "Two packets with one sender, PSN and payload came in by the same interface, direction and tag. UDP "
       "datagrams must also have the same IP ID, or other evidence that they are not a heartbeat.\n\n"
       "Usual causes are a loop, a port mirror that feeds back into the network, two multicast routers that "
       "both forward, and a bond that receives on both ports. A sender that starts over is sender-restart "
       "instead.\n\n"
       "Applications get both copies. Find the second path; the delay between the copies hints at its "
       "length."},
      {"reordered", "Wire", "Messages arrived after later ones",
       "A message first arrived after one that was sent later. Nothing is lost, but an application that "
       "expects order may report a gap and then a duplicate.\n\n"
       "Look for paths that spread one flow: adaptive routing, per-packet load balancing, a bond in "
       "round-robin mode, or a route that changed."},
      {"psn-gap", "Wire", "A sender's PSNs skip numbers that no capture has",
       "A UD QP has one packet sequence number for everything that it sends, to any group and to unicast "
       "peers. A gap in one group's PSNs is therefore not loss, and it stays outside the ledger.\n\n"
       "A capture at the sender settles it. If you know that the QP sends to this group only, "
       "--assume-contiguous counts the gaps as missing; if the application numbers its messages, use "
       "--sequence."},
      {"corrupt-packet", "Wire", "Packets arrived with a wrong ICRC",
       "The invariant CRC does not match, so the adapter discards the packet and the message counts as "
       "missing. It is raised only where other packets have a correct ICRC, because some captures hold none "
       "that is real.\n\n"
       "A link's own CRC would have caught a bad cable, so suspect what rewrites packets: a switch's memory, "
       "address translation, or a device that changes the IP ID or the UDP ports."},
      {"sender-restart", "Wire", "A sender started over",
       "The sender's numbers began again, on the same QP or on a new one that repeats the old one's first "
       "message. mcscope counts that as a new run of messages and not as duplicates.\n\n"
       "Applications that number their messages may see old numbers again and call them duplicates. Give "
       "each run an identifier, or have receivers reset when the sender restarts."},
      {"late-join", "Wire", "Traffic was flowing before a receiver's join took effect",
       "Multicast keeps no history: what was sent before the join is never delivered. That may be intended, "
       "so it is information, and the messages count as not_member.\n\n"
       "Messages sent after the join was asked for, but before the network began to forward, count as "
       "missing and make it a warning.\n\n"
       "Have the sender wait until receivers confirm that they have had a first message, or let receivers "
       "ask for what they lack."},
      {"querier-absent", "Wire", "A membership expired because nobody sent queries",
       "A snooping switch forgets a member unless it reports again, and hosts report again only when a "
       "querier asks. Without queries the traffic stops some minutes after the join (260 s by default), and "
       "comes back when the program restarts.\n\n"
       "It is raised when traffic stops after the last report has run out and no general query was seen in "
       "time. The interval is taken from the queries in the capture.\n\n"
       "Enable an IGMP or MLD querier on that VLAN, or turn snooping off."},
      {"unexplained", "Wire", "Messages are missing or doubled, and the evidence does not say why",
       "A QP did not complete messages that it wanted, or completed them twice, and none of the known causes "
       "is shown by what was recorded. mcscope says so rather than guess.\n\n"
       "Most often the port was not captured, so a loss in the network cannot be told from one in the host. "
       "Run mcscope capture on that host beside mcscope run: it adds the wire, the adapter's counters and "
       "the kernel's attaches."},
  };
}

}  // namespace mcscope::analyzer
