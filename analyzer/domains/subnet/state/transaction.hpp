// Joins and leaves, and what came of those that failed.
#pragma once

#include <absl/container/inlined_vector.h>

#include "analyzer/core/fabric.hpp"

namespace mcscope::analyzer {

using TransactionId = uint32_t;

// Why the SA refused.
struct Refusal {
  // One field of the request beside the group's and the port's; empty where unknown or not asked for.
  struct Field {
    std::string_view name;
    std::string requested;
    std::string group;
    std::string port;
    bool failed = false;
  };

  std::string_view cause;  // as Join::cause
  Code code;               // of its finding: join-rejected, mlid-exhausted, port-group-limit or sm-absent
  Confidence confidence = Confidence::possible;
  std::string_view field;  // the one that failed, if any
  std::string reason;      // "the group's MTU is 4096, above the port's 2048"
  std::string fix;
  std::vector<Evidence> evidence;
};

struct Transaction {
  // What one point, or one program there, saw of it.
  struct Sighting {
    PointId point = 0;
    uint32_t recording = 0;
    bool by_program = false;  // `mcscope run` saw it, which a capture of the port may have done too
    bool sent_here = false;
    bool reply_came = false;  // on the SM's own host, a reply is seen leaving before that
    uint16_t requests = 0;
    uint16_t replies = 0;
    uint16_t status = 0;               // of the first reply
    bool retried_after_reply = false;  // so that reply did not reach the requester
    Time first_request = 0;
    Time last_request = 0;
    Time first_reply = 0;
    FrameRef request;
    FrameRef reply;
  };

  Join join;
  wire::mad::McMember request;
  uint64_t component_mask = 0;
  uint32_t id = 0;     // the lower half
  uint32_t agent = 0;  // the upper half, or 0
  GroupId group = 0;
  std::optional<uint16_t> sm_status;  // of the first reply seen anywhere
  Time answered = kForever;
  bool timed_out = false;  // a tap saw the requester give up
  absl::InlinedVector<Sighting, 1> sightings;

  bool accepted() const { return sm_status == 0; }
  FrameRef first_frame() const { return join.request.frame != 0 ? join.request : join.reply; }
  FrameRef last_frame() const { return join.reply.frame != 0 ? join.reply : join.request; }
  // Whether the request was repeated after the SM had answered it.
  bool reply_lost() const { return std::ranges::any_of(sightings, &Sighting::retried_after_reply); }
};

// A time in which a port wanted a group's packets, or its service, and the SM did not hold it as a member.
struct Outage {
  Code code;  // membership-lost, group-deleted, shared-join-left, join-unanswered, or a Refusal's
  GroupId group = 0;
  Gid gid;
  uint8_t join_state = 0;
  Interval when;
  bool rejoined = false;                            // else it ends with the port's leave, or not at all
  MemberPeriod::End why = MemberPeriod::End::none;  // for a membership that was lost
  std::vector<Evidence> evidence;

  bool receives() const { return (join_state & wire::mad::join_state::kReceives) != 0; }
};

}  // namespace mcscope::analyzer
