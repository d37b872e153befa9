// What a mirror attaches to when it follows the programs of its host. docs/events/host.md describes the
// record.
#pragma once

#include "wire/event.hpp"

namespace mcscope::wire {

// A mirror whose CaptureStart names no groups sees a group only from one of these until the next.
struct MirrorGroup {
  static constexpr uint16_t kType = 70;
  static constexpr std::string_view kName = "mirror_group";

  bool attached = true;
  Gid mgid;
  uint32_t qkey = 0;
  // How long it has been attached; or else how long ago a program was last known to be.
  Duration age = 0;

  void fields(FieldVisitor& visit) {
    visit(1, "attached", attached), visit(2, "mgid", mgid), visit(3, "qkey", qkey), visit(4, "age", age);
  }
};

}  // namespace mcscope::wire
