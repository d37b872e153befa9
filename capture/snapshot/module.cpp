// The order of a snapshot's questions.
#include "capture/os/module.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "capture/snapshot/directory.hpp"
#include "capture/snapshot/discovery_gate.hpp"

namespace mcscope::capture {
namespace {

using wire::SnapshotPart;

constexpr unsigned kPortDown = 1, kPortActive = 4;

class NoRecorder final : public Recorder {
 public:
  void record_frame(Time /*time*/, Bytes /*frame*/) override {}
  void record_mad(const TappedMad& /*mad*/) override {}
};

std::set<uint16_t> counted_mlids(const SnapshotOptions& options, const Directory& directory,
                                 std::vector<std::string>& notes) {
  std::set<uint16_t> mlids(options.counted_mlids.begin(), options.counted_mlids.end());
  for (const Gid& group : options.counted_groups) {
    bool found = false;
    for (const auto& [mgid, mlid] : directory.mlids()) {
      if (!stands_for(mgid, group)) continue;
      mlids.insert(mlid);
      found = true;
    }
    if (!found) notes.push_back("the SA lists no group " + group.short_text());
  }
  return mlids;
}

void report_hidden(const std::set<uint16_t>& partitions, Recorder& recorder,
                   std::vector<std::string>& notes) {
  std::vector<std::string> names;
  for (const uint16_t pkey : partitions) {
    recorder.record(wire::HiddenPartition{.pkey = pkey});
    names.push_back(fmt::format("{:#06x}", pkey));
  }
  if (names.empty()) return;
  notes.push_back(
      fmt::format("this port is outside partition {}, whose groups the SA therefore hides; a "
                  "snapshot from one of its members has them",
                  listed(names)));
}

}  // namespace

MCSCOPE_EXPORT void mcscope_find_snapshot_port(SnapshotPort& port) {
  const auto found = umad_port(port);
  port = {.device = found->ca_name,
          .number = static_cast<uint8_t>(found->portnum),
          .infiniband = std::string_view(found->link_layer) != "Ethernet",
          .link_up = found->state > kPortDown,
          .active = found->state == kPortActive,
          .gid = Gid::from_halves(be64toh(found->gid_prefix), be64toh(found->port_guid)),
          .lid = static_cast<uint16_t>(found->base_lid)};
}

MCSCOPE_EXPORT void mcscope_ask_for_sm(const SnapshotPort& port, std::string& absence) {
  const SnapshotOptions options{.port = port, .interruption = [] { return std::string(); }};
  NoRecorder recorder;
  SnapshotSummary summary;
  MadClient client(options, recorder, summary);
  client.check_access();
  absence = client.sm_absence();
}

MCSCOPE_EXPORT void mcscope_take_snapshot(const SnapshotOptions& options, Recorder& recorder, UmadGate*& gate,
                                          SnapshotSummary& summary) {
  MadClient client(options, recorder, summary);
  client.check_access();
  DiscoveryGate discovery(client, gate);
  Subnet subnet(client, options);
  Directory directory(client, options, subnet, recorder, summary.notes);

  const auto list = [&](SnapshotPart part, const std::function<Listing()>& read) {
    const Time start = wall_clock();
    Listing listing;
    try {
      client.stop_if_interrupted();
      listing = read();
    } catch (const Interrupted& interrupted) {
      listing.gap = interrupted.reason;
    }
    const Time end = wall_clock();
    summary.parts.push_back({.part = part,
                             .age = std::max<Duration>(end - start, 0),
                             .complete = listing.gap.empty(),
                             .count = listing.count,
                             .reason = listing.gap});
    recorder.record(end, summary.parts.back());
  };

  list(SnapshotPart::topology, [&] {
    Listing nodes = subnet.discover();
    if (nodes.count != 0 && client.sm_lid() != 0) client.subnet_get({.lid = client.sm_lid()}, IB_ATTR_SMINFO);
    return nodes;
  });
  list(SnapshotPart::pkey_tables, [&] { return subnet.read_pkeys(); });
  report_hidden(directory.hidden_partitions(), recorder, summary.notes);
  // The tables follow the members at once: what joins or leaves in between looks like a fault in a route.
  list(SnapshotPart::groups, [&] { return directory.read_groups(); });
  summary.sm_absence = directory.sm_absence();
  list(SnapshotPart::members, [&] { return directory.read_members(); });
  list(SnapshotPart::multicast_tables, [&] { return subnet.read_multicast_tables(); });
  if (options.all_counters) list(SnapshotPart::counters, [&] { return subnet.read_all_counters(); });
  list(SnapshotPart::paths, [&] { return directory.read_paths(); });
  list(SnapshotPart::sl_to_vl, [&] { return subnet.read_sl_to_vl(); });
  if (!options.counted_groups.empty() || !options.counted_mlids.empty()) {
    list(SnapshotPart::counters,
         [&] { return subnet.read_counters(counted_mlids(options, directory, summary.notes)); });
  }
}

}  // namespace mcscope::capture
