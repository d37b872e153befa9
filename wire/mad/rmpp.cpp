#include "wire/mad/rmpp.hpp"

#include <algorithm>

namespace mcscope::wire::mad {
namespace {

// The last segment's payload length counts the SA header that each segment repeats.
Bytes last_data(const SaMessage& message) {
  constexpr size_t kRepeatedHeader = 20;
  if (message.payload_length < kRepeatedHeader) return {};
  return message.data.first(std::min(message.data.size(), message.payload_length - kRepeatedHeader));
}

}  // namespace

bool Reassembly::add(const SaMessage& message) {
  if (complete_ || (message.segmented && message.rmpp_type > SaMessage::kRmppData)) return false;

  // A program hands the kernel, and gets from it, one message of any length.
  const bool unnumbered = !message.segmented || message.segment == 0;
  if (unnumbered || message.data.size() > kSaDataSize) {
    const Bytes kept = message.data.first(std::min(message.data.size(), kMaxBytes));
    data_.assign(kept.begin(), kept.end());
    unsegmented_and_full_ = unnumbered && kept.size() == kSaDataSize;
    too_long_ = kept.size() < message.data.size();
    complete_ = !too_long_;
    return complete_;
  }

  const Bytes piece = message.last ? last_data(message) : message.data;
  const bool cut = message.last ? piece.size() + 20 < message.payload_length : piece.size() < kSaDataSize;
  if (cut || message.segment < next_) return false;
  too_long_ = too_long_ || bytes_held() + kSaDataSize > kMaxBytes;
  if (too_long_) return false;
  if (message.last) last_ = message.segment;
  early_.try_emplace(message.segment, piece.begin(), piece.end());
  while (!complete_ && !early_.empty() && early_.begin()->first == next_) {
    append(data_, early_.begin()->second);
    early_.erase(early_.begin());
    complete_ = next_++ == last_;
  }
  return complete_;
}

}  // namespace mcscope::wire::mad
