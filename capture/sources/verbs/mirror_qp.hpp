#pragma once

#include <map>

#include "capture/sources/verbs/datagram_frames.hpp"

namespace mcscope::capture::verbs {

// A UD QP of ours, which gets a copy of its groups' messages as each application's QP does.
class MirrorQp {
 public:
  // `bytes` is the size of its ring, or 0 for the default. Throws Error.
  MirrorQp(const Port& port, uint32_t qkey, uint16_t pkey, size_t bytes);

  // Throws Error.
  void attach(const GroupAddress& group);
  void detach(const GroupAddress& group) { attachments_.erase({group.mgid, group.mlid}); }

  // Whole frames, as Receiver::receive() gives buffers.
  std::span<const Received> receive(Duration patience = 10 * kMillisecond);
  Receiver& receiver() const { return *receiver_; }

 private:
  const Port port_;
  DatagramFrames frames_;
  std::unique_ptr<Receiver> receiver_;
  std::map<std::pair<Gid, uint16_t>, Attachment> attachments_;
};

// What every mirror says of itself.
SourceInfo mirror_info(const Port& port, const MirrorQp& qp);

}  // namespace mcscope::capture::verbs
