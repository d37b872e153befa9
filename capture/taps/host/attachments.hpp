// The groups that the programs of this host have attached their QPs to, also before we started.
#pragma once

#include <memory>
#include <set>

#include "base/time.hpp"
#include "capture/taps/host/rdma/resources.hpp"

namespace mcscope::capture {

struct AttachedGroup {
  uint32_t qkey = 0;
  uint16_t pkey_index = 0;
  Gid mgid;
  uint16_t mlid = 0;

  auto operator<=>(const AttachedGroup&) const = default;
};

// For one thread. Its calls throw Error.
class AttachmentList {
 public:
  virtual ~AttachmentList() = default;

  // Leaves out mcscope's own QPs. The first call asks the adapter about every QP, which may take a while.
  virtual std::set<AttachedGroup> read() = 0;
  // Whether an attach or a detach has begun since the last read() began.
  virtual bool wait_for_change(Duration patience) = 0;
};

// What the module `probes` exports.
using OpenAttachmentList = void(const RdmaPortId& port, std::unique_ptr<AttachmentList>& opened);

}  // namespace mcscope::capture
