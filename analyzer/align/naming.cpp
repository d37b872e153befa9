#include "analyzer/align/naming.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "wire/error.hpp"
#include "wire/text.hpp"

namespace mcscope::analyzer {
namespace {

bool watches_a_port(const Recording& recording) {
  return recording.vantage() == wire::Vantage::wire || recording.vantage() == wire::Vantage::mirror;
}

// The addresses that a program sent from, or else nothing.
std::set<Gid> sending_addresses(const Recording& recording) {
  std::set<Gid> addresses;
  for (const Trail& trail : recording.trails) {
    if (trail.kind == PlaceKind::sending) addresses.insert(trail.stream.source);
  }
  for (const wire::PortAddress& address : recording.addresses) {
    if (address.address) addresses.insert(*address.address);
  }
  return addresses;
}

// A program's or a snapshot's file belongs to its host's capture: of several, the one with its address.
const NamedRecording* capture_beside(const Recording& recording, const std::vector<NamedRecording>& all) {
  const std::set<Gid> own = sending_addresses(recording);
  const NamedRecording* best = nullptr;
  bool several = false;
  for (const NamedRecording& other : all) {
    const auto& start = other.recording->start;
    if (!start || !watches_a_port(*other.recording) || start->host != recording.start->host ||
        start->boot_id != recording.start->boot_id) {
      continue;
    }
    for (const wire::PortAddress& address : other.recording->addresses) {
      if (address.address && own.contains(*address.address)) return &other;
    }
    several = several || (best != nullptr && best->point != other.point);
    best = &other;
  }
  return several ? nullptr : best;
}

template <class T>
void add_once(std::vector<T>& list, const T& value) {
  if (std::find(list.begin(), list.end(), value) == list.end()) list.push_back(value);
}

// Packets leave a bridge's or a switch's port on behalf of many hosts, and those addresses are not the port's
// own.
void learn_from_direction(Analysis& analysis, const std::vector<PlacedRecording>& recordings) {
  std::vector<std::map<Mac, std::set<Gid>>> outgoing(analysis.points.size());
  std::map<Gid, std::set<PointId>> claims;
  for (const auto& [recording, point] : recordings) {
    for (const auto& [mac, addresses] : recording->outgoing) {
      outgoing[point][mac].insert(addresses.begin(), addresses.end());
      for (const Gid& address : addresses) claims[address].insert(point);
    }
  }
  for (PointId id = 0; id < analysis.points.size(); ++id) {
    Point& point = analysis.points[id];
    const bool alone = point.macs.empty() && outgoing[id].size() == 1;
    for (const auto& [mac, addresses] : outgoing[id]) {
      const bool own_mac = std::find(point.macs.begin(), point.macs.end(), mac) != point.macs.end();
      for (const Gid& address : addresses) {
        if (address == Gid::from_ipv4(0) || analysis.owner_of(address)) continue;
        if (!own_mac && !(alone && claims[address].size() == 1)) continue;
        point.addresses.push_back(address);
        if (mac != 0) add_once(point.macs, mac);
      }
    }
  }
}

std::optional<PointId> sender_of(const Analysis& analysis, const Stream& stream) {
  if (const auto owner = analysis.owner_of(stream.source)) return owner;
  if (const auto owner = stream.source_port_gid ? analysis.owner_of(*stream.source_port_gid) : std::nullopt)
    return owner;
  for (const Stream::Sighting& sighting : stream.sightings) {
    const std::vector<Mac>& macs = analysis.point_of(sighting.place).macs;
    if (std::find(macs.begin(), macs.end(), sighting.markings[0].marking.source_mac) != macs.end())
      return analysis.places[sighting.place].point;
  }
  return std::nullopt;
}

}  // namespace

void find_senders(Analysis& analysis) {
  for (Stream& stream : analysis.streams) {
    if (!stream.sender_point) stream.sender_point = sender_of(analysis, stream);
  }
}

std::vector<NamedRecording> name_recordings(const std::vector<const FileIntake*>& files) {
  // One host's captures of several ports; a mirror's device and the netdev beside it count as one port.
  std::map<std::pair<std::string, wire::Vantage>, std::set<std::string>> ports;
  for (const FileIntake* file : files) {
    for (const Recording* recording :
         file != nullptr ? file->recordings() : std::vector<const Recording*>{}) {
      const auto& start = recording->start;
      if (start && start->point.empty() && watches_a_port(*recording))
        ports[{start->host, start->vantage}].insert(start->port);
    }
  }

  std::vector<NamedRecording> named;
  std::vector<size_t> followers;
  for (const FileIntake* file : files) {
    if (file == nullptr) continue;
    const auto recordings = file->recordings();
    const auto busy = std::count_if(recordings.begin(), recordings.end(),
                                    [](auto* r) { return r->carries_rdma && !r->start; });
    for (const Recording* recording : recordings) {
      const auto& start = recording->start;
      std::string name = file->file().point;
      if (file->file().named_by_hand) {
      } else if (!start) {
        name = !recording->label.empty() ? recording->label
               : busy > 1                ? name + ":" + recording->interface_name
                                         : name;
      } else if (!start->point.empty()) {
        name = start->point;
      } else if (!start->host.empty()) {
        name =
            ports[{start->host, start->vantage}].size() > 1 ? start->host + ":" + start->port : start->host;
        if (!watches_a_port(*recording)) followers.push_back(named.size());
      }
      named.push_back({recording, printable(name)});
    }
  }
  for (const size_t index : followers) {
    if (const NamedRecording* capture = capture_beside(*named[index].recording, named))
      named[index].point = capture->point;
  }
  return named;
}

PointId point_named(const Analysis& analysis, const std::string& name, std::string_view option) {
  std::vector<std::string> names;
  for (const Point& point : analysis.points) {
    if (point.name == name) return static_cast<PointId>(names.size());
    names.push_back(point.name);
  }
  throw Error(fmt::format("{}: there is no point '{}'; the inputs have {}", option, printable(name),
                          names.empty() ? "none" : listed(names, 16)));
}

void learn_addresses(Analysis& analysis, const std::vector<PlacedRecording>& recordings) {
  for (const Options::Address& given : analysis.options.addresses) {
    Point& point = analysis.points[point_named(analysis, given.point, "--address")];
    if (given.address) add_once(point.addresses, *given.address);
    if (given.mac) add_once(point.macs, *given.mac);
  }
  for (const auto& [recording, id] : recordings) {
    Point& point = analysis.points[id];
    for (const Gid& address : sending_addresses(*recording)) add_once(point.addresses, address);
    for (const wire::PortAddress& address : recording->addresses) {
      if (address.mac.value_or(0) != 0) add_once(point.macs, *address.mac);
      if (address.lid.value_or(0) != 0) add_once(point.lids, *address.lid);
    }
  }
  learn_from_direction(analysis, recordings);
}

}  // namespace mcscope::analyzer
