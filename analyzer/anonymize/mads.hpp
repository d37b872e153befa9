// Management datagrams with only the attributes that tell of topology, groups, routes and counters.
#pragma once

#include <map>

#include "analyzer/anonymize/field_copier.hpp"
#include "wire/mad/sa.hpp"
#include "wire/packet.hpp"

namespace mcscope::analyzer::anonymize {

class MadCopier {
 public:
  explicit MadCopier(Aliases& aliases) : aliases_(aliases) {}

  void copy(const wire::Packet& packet, Blank out);

 private:
  void copy_sa(const wire::Packet& packet, const wire::mad::Header& header, Blank out);

  Aliases& aliases_;
  // The first half of a GID that goes on in the next segment, by requester, transaction and that segment.
  std::map<std::tuple<uint16_t, uint32_t, uint32_t>, uint64_t> halves_;
};

}  // namespace mcscope::analyzer::anonymize
