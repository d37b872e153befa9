// SPDX-License-Identifier: GPL-2.0-or-later
// Bookkeeping that ties a frame to earlier ones of its recording. It judges nothing.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <map>

#include "dissectors/reading.hpp"
#include "wire/mad/rmpp.hpp"

namespace mcscope::dissectors {

// An SA request, its retries and its replies.
struct SaExchange {
  uint64_t request = 0;  // frames
  uint64_t reply = 0;
  Time asked = 0;
  Time last_asked = 0;
  uint32_t question = 0;  // a hash of the request
  uint64_t last_segment = 0;
  size_t record_stride = 0;
  std::unique_ptr<wire::mad::Reassembly> table;
};

struct PsnGap {
  uint32_t skipped = 0;
  uint64_t after = 0;  // the frame with the highest PSN before
};

class FrameLinks {
 public:
  void add(const Reading::Position& at, Time time, const wire::Packet& packet);

  const SaExchange* exchange(uint64_t frame) const;
  const PsnGap* gap(uint64_t frame) const;

 private:
  struct Highest {
    uint32_t psn = 0;
    uint64_t frame = 0;
  };

  uint32_t recording_at(const Reading::Position& at);
  void add_psn(uint64_t frame, uint32_t recording, const wire::Packet& packet);
  void add_sa(const Reading::Position& at, Time time, const wire::Packet& packet);

  absl::flat_hash_map<uint32_t, uint32_t> recordings_;  // by interface
  std::map<std::string, uint32_t> recordings_by_name_;
  std::vector<bool> invents_psns_;  // by recording
  absl::flat_hash_map<std::tuple<uint32_t, Gid, Gid, uint32_t>, Highest> highest_;
  absl::flat_hash_map<uint64_t, PsnGap> gaps_;
  std::deque<SaExchange> exchanges_;
  // By recording, the requester's LID, attribute and transaction ID.
  absl::flat_hash_map<std::tuple<uint32_t, uint16_t, uint16_t, uint32_t>, SaExchange*> latest_;
  absl::flat_hash_map<uint64_t, SaExchange*> exchange_of_frame_;
};

}  // namespace mcscope::dissectors
