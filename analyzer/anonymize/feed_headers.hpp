// What is left of a feed's packet: its numbers, times and lengths, under another session.
#pragma once

#include "analyzer/anonymize/field_copier.hpp"
#include "wire/feeds/protocol.hpp"

namespace mcscope::analyzer::anonymize {

// One for each stream.
class FeedCopier {
 public:
  explicit FeedCopier(const wire::feeds::Protocol& protocol) : protocol_(&protocol) {}
  void copy(const wire::feeds::Datagram& datagram, Blank out, Aliases& aliases);

 private:
  uint32_t segment_size(const wire::feeds::Datagram& datagram);
  bool has_header(const wire::feeds::Datagram& datagram, const wire::feeds::Reading& reading);

  const wire::feeds::Protocol* protocol_;
  std::optional<uint64_t> last_number_;
  std::optional<uint64_t> stray_number_;  // of the last packet that was not believed
  uint32_t longest_single_ = 0;
};

// The known protocols of which it would keep too little for them to be recognised.
std::vector<std::string_view> protocols_without_rule();

}  // namespace mcscope::analyzer::anonymize
