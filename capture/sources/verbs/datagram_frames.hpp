#pragma once

#include "capture/sources/verbs/membership.hpp"
#include "capture/sources/verbs/receiver.hpp"

namespace mcscope::capture::verbs {

// Turns a UD QP's buffers (a GRH, then the message) into the frames that could have carried them, in place.
// What a completion does not tell is made up: the PSN and the CRCs are 0, and there is no VLAN tag.
class DatagramFrames {
 public:
  // It writes this far before and after a buffer's contents.
  static constexpr uint32_t kMargin = 64;

  DatagramFrames(const Port& port, uint32_t qkey, uint16_t pkey);

  // The group's frames get this MLID from now on.
  void add(const GroupAddress& group);

  // False for what is not multicast.
  bool rebuild(Received& packet, const Origin& origin) const;

 private:
  uint8_t* prepend_transport(uint8_t* start, size_t padding, const Origin& origin) const;
  uint8_t* prepend_local_route(uint8_t* start, const uint8_t* end, const Gid& group,
                               const Origin& origin) const;

  bool ethernet_;
  std::vector<GroupAddress> groups_;  // by MGID
  std::vector<Gid> own_gids_;
  uint32_t qkey_;
  uint16_t pkey_;
};

}  // namespace mcscope::capture::verbs
