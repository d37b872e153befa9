#include "capture/sources/verbs/mirror_qp.hpp"

#include "wire/packet.hpp"

namespace mcscope::capture::verbs {
namespace {

constexpr uint32_t kLargestMessage = 4096;

}  // namespace

MirrorQp::MirrorQp(const Port& port, uint32_t qkey, uint16_t pkey, size_t bytes)
    : port_(port),
      frames_(port, qkey, pkey),
      receiver_(Receiver::open(port,
                               {.type = IBV_QPT_UD,
                                .bytes = bytes,
                                .longest = wire::kGrhSize + kLargestMessage,
                                .margin = DatagramFrames::kMargin,
                                .qkey = qkey,
                                .pkey_index = index_of_partition(port, pkey)},
                               {.origins = true})) {}

void MirrorQp::attach(const GroupAddress& group) {
  frames_.add(group);
  attachments_.try_emplace({group.mgid, group.mlid}, port_, receiver_->qp(), group);
}

std::span<const Received> MirrorQp::receive(Duration patience) {
  for (;;) {
    const std::span<Received> burst = receiver_->receive(patience);
    size_t kept = 0;
    for (size_t i = 0; i < burst.size(); ++i) {
      if (frames_.rebuild(burst[i], receiver_->origin(i))) burst[kept++] = burst[i];
    }
    if (kept > 0 || burst.empty()) return burst.first(kept);
  }
}

SourceInfo mirror_info(const Port& port, const MirrorQp& qp) {
  SourceInfo info = port.source_info();
  info.vantage = wire::Vantage::mirror;
  info.sees_sent = false;  // a sender may block its loopback
  qp.receiver().describe(info);
  return info;
}

}  // namespace mcscope::capture::verbs
