// SPDX-License-Identifier: GPL-2.0-or-later
// The plugin's fields, and the list of items that a frame fills with them.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "dissectors/session.h"
#include "wire/event.hpp"

namespace mcscope::dissectors {

// In the order of their table. The event records' fields follow.
enum class Field : uint32_t {
  group,
  ip,
  partition,
  stream,
  priority,
  join_in,
  duplicate_of,
  gap,
  gap_after,
  feed,
  sequence,
  sequence_gap,
  sequence_gap_after,
  message,
  received_at,
  qpn,
  process,
  missing_at,
  cause,
  finding,
  fix,
  evidence,
  request_in,
  reply_in,
  retry_of,
  response_time,
  status,
  components,
  refusal_cause,
  refusal_reason,
  records,
  records_in,
  member,
  member_mgid,
  member_port,
  member_state,
  member_mlid,
  member_pkey,
  member_qkey,
  member_mtu,
  member_rate,
  member_sl,
  path,
  path_source,
  path_destination,
  path_dlid,
  path_pkey,
  path_sl,
  mft,
  mft_mlid,
  mft_mask,
  mft_port,
  event,
  failure,
};

class Items {
 public:
  void clear();
  const std::vector<McscopeItem>& all() const { return items_; }

  // Each returns *this, so that calls chain. `depth` is at most kMcscopeMaxDepth.
  Items& heading(Field field, uint32_t depth, std::string remark = {});
  Items& number(Field field, uint32_t depth, uint64_t value, std::string remark = {});
  Items& text(Field field, uint32_t depth, std::string value, std::string remark = {});
  Items& address(Field field, uint32_t depth, const Gid& value, std::string remark = {});
  // Without a copy, so `value` must outlive the items.
  Items& borrowed(Field field, uint32_t depth, const std::string& value);
  // Leaves out frame 0.
  Items& link(Field field, uint64_t frame);
  void finding(std::string_view code, int severity, std::string summary);
  void event(const wire::Event& record);

 private:
  class EventLister;
  const char* keep(std::string value);

  std::vector<McscopeItem> items_;
  std::deque<std::string> texts_;
};

// "capture_start", or "record 999" for a type of a later release.
std::string event_name(const wire::Event& record);

}  // namespace mcscope::dissectors
