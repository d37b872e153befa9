#include "capture/taps/socket/socket_table.hpp"

#include "base/text.hpp"
#include "capture/taps/host/kernel_files.hpp"

namespace mcscope::capture {
namespace {

// Only a walk through all processes' descriptors tells whose a socket is.
void find_owners(std::map<uint64_t, wire::UdpSocket*> wanted) {
  for (const std::string& name : wanted.empty() ? std::vector<std::string>{} : names_in("/proc")) {
    const auto pid = parse_number(name);
    if (!pid) continue;
    const std::filesystem::path folder = "/proc/" + name + "/fd";
    for (const std::string& descriptor : names_in(folder)) {
      constexpr std::string_view kSocket = "socket:[";
      std::error_code gone;
      const std::string target = std::filesystem::read_symlink(folder / descriptor, gone);
      if (!target.starts_with(kSocket)) continue;
      const auto socket = wanted.find(std::strtoull(&target[kSocket.size()], nullptr, 10));
      if (socket == wanted.end()) continue;
      socket->second->pid = static_cast<uint32_t>(*pid);
      socket->second->process = process_name(socket->second->pid);
      wanted.erase(socket);
      if (wanted.empty()) return;
    }
  }
}

// Such as a resolver's, of which a host may open hundreds a second.
bool looks_like_a_client(const SocketReading& reading) {
  constexpr uint16_t kFirstEphemeralPort = 32768;
  const wire::UdpSocket& socket = reading.socket;
  return socket.port >= kFirstEphemeralPort && socket.option_memory.value_or(0) == 0 && reading.drops == 0 &&
         !socket.address.is_multicast();
}

}  // namespace

SocketTable::SocketTable(wire::GroupFilter groups, Recorder& recorder)
    : groups_(std::move(groups)), recorder_(recorder) {}

void SocketTable::update(std::vector<SocketReading> sockets, const Reading& reading) {
  std::erase_if(sockets, [](const SocketReading& each) {
    return each.socket.inode == 0 || (each.socket.peer && looks_like_a_client(each));
  });
  Sockets::Listing listing;
  std::map<uint64_t, wire::UdpSocket*> strangers;
  std::set<uint64_t> unnamed;
  for (const SocketReading& each : sockets) {
    const uint64_t inode = each.socket.inode;
    wire::UdpSocket& socket = listing[inode] = each.socket;
    const auto known = sockets_.last().find(inode);
    if (known == sockets_.last().end() && looks_like_a_client(each) && !reading.whole) {
      unnamed.insert(inode);  // until it proves to last
    } else if (known == sockets_.last().end() || unnamed_.contains(inode)) {
      strangers[inode] = &socket;
    } else {
      socket.pid = known->second.pid;
      socket.process = known->second.process;
    }
  }
  unnamed_ = std::move(unnamed);
  find_owners(std::move(strangers));
  sockets_.update(recorder_, std::move(listing), reading.now, reading.age, reading.whole);

  for (const SocketReading& each : sockets)
    record_drops(sockets_.last().at(each.socket.inode), each, reading);
  // A listing can skip a socket while others come and go, and its old drops must not return as new ones.
  constexpr size_t kRemembered = 1024;
  if (drops_.size() > sockets.size() + kRemembered)
    std::erase_if(drops_, [&](const auto& entry) { return !sockets_.last().contains(entry.first); });
}

void SocketTable::record_drops(const wire::UdpSocket& socket, const SocketReading& counts,
                               const Reading& reading) {
  const bool any_group = is_wildcard(socket.address);
  if (counts.drops == 0 || !(any_group || (socket.address.is_multicast() && groups_.admits(socket.address))))
    return;
  uint32_t& before = drops_.try_emplace(socket.inode, reading.age == 0 ? counts.drops : 0).first->second;
  const uint32_t rise = counts.drops - std::exchange(before, counts.drops);
  if (rise == 0 && !reading.whole) return;
  recorder_.record(reading.now,
                   wire::SocketDrops{.inode = socket.inode,
                                     .pid = socket.pid,
                                     .process = socket.process,
                                     .group = any_group ? std::nullopt : std::optional(socket.address),
                                     .port = socket.port,
                                     .total = counts.drops,
                                     .rise = rise,
                                     .age = reading.drop_age,
                                     .queued = counts.queued,
                                     .overflow = reading.overflow});
}

}  // namespace mcscope::capture
