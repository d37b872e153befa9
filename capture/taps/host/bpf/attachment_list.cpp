#include <poll.h>
#include <unistd.h>

#include "capture/os/module.hpp"
#include "capture/taps/host/attachments.hpp"
#include "capture/taps/host/bpf/probes.hpp"
#include "capture/taps/host/rdma/datagram_qps.hpp"

namespace mcscope::capture {
namespace {

class ProbedAttachments final : public AttachmentList {
 public:
  explicit ProbedAttachments(const RdmaPortId& port)
      : qps_(port),
        probes_("list_", port.device, port.port,
                [this](const probe_header& header, const void* report) { take(header, report); }) {}

  std::set<AttachedGroup> read() override {
    probes_.hand_over_reports();
    reports_.clear();
    std::optional announced = std::exchange(changed_, {});
    if (probes_.newly_lost() != 0) announced.reset();
    const std::map<uint32_t, wire::HostQp> qps = qps_.read(announced);
    probes_.hand_over_reports();

    std::set<AttachedGroup> groups;
    for (const probe_attachment& report : reports_) {
      // Two mirrors would otherwise keep each other attached.
      const auto qp = qps.find(report.qpn);
      if (qp == qps.end() || qp->second.pid == static_cast<uint32_t>(getpid()) ||
          qp->second.process == "mcscope")
        continue;
      const Gid mgid = Gid::from_bytes(report.mgid);
      if (mgid.is_multicast()) groups.insert({report.qkey, report.pkey_index, mgid, report.mlid});
    }
    return groups;
  }

  bool wait_for_change(Duration patience) override {
    pollfd ring{.fd = probes_.descriptor(), .events = POLLIN};
    if (changed_.empty() && poll(&ring, 1, static_cast<int>(patience / kMillisecond)) > 0)
      probes_.hand_over_reports();
    reports_.clear();  // of somebody else's queries
    return !changed_.empty();
  }

 private:
  void take(const probe_header& header, const void* report) {
    if (header.kind == PROBE_CHANGE) {
      changed_.insert(static_cast<uint32_t>(static_cast<const probe_qp*>(report)->qpn));
    } else {
      reports_.push_back(*static_cast<const probe_attachment*>(report));
    }
  }

  DatagramQps qps_;
  Probes probes_;
  std::vector<probe_attachment> reports_;
  std::set<uint32_t> changed_;  // QPNs
};

}  // namespace

MCSCOPE_EXPORT void mcscope_open_attachment_list(const RdmaPortId& port,
                                                 std::unique_ptr<AttachmentList>& opened) {
  opened = std::make_unique<ProbedAttachments>(port);
}

}  // namespace mcscope::capture
