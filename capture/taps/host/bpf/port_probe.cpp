#include "capture/taps/host/port_probe.hpp"

#include "base/error.hpp"
#include "capture/os/module.hpp"
#include "capture/taps/host/bpf/probes.hpp"
#include "wire/mad/mad.hpp"

namespace mcscope::capture {
namespace {

class KernelPortProbe final : public PortProbe {
 public:
  explicit KernelPortProbe(const RdmaPortId& port)
      : probes_("port_", port.device, port.port,
                [this](const probe_header& header, const void* report) { note(header, report); }) {}

  News take() override {
    probes_.hand_over_reports();
    News news{std::exchange(port_, {}), std::exchange(new_qps_, {})};
    if (probes_.newly_lost() != 0) {
      news.new_qps.reset();
    } else if (!news.port) {
      throw Error("the probe did not report a query of the port");
    }
    return news;
  }

 private:
  void note(const probe_header& header, const void* report) {
    if (header.kind == PROBE_NEW_QP) {
      new_qps_.insert(static_cast<uint32_t>(static_cast<const probe_qp*>(report)->qpn));
      return;
    }
    const auto& port = *static_cast<const probe_port*>(report);
    port_ = {.mtu = static_cast<uint16_t>(wire::mad::mtu_bytes(static_cast<uint8_t>(port.mtu))),
             .qkey_violations = port.qkey_violations,
             .pkey_violations = port.pkey_violations,
             .max_mcast_grp = port.max_mcast_grp,
             .max_mcast_qp_attach = port.max_mcast_qp_attach,
             .max_total_mcast_qp_attach = port.max_total_mcast_qp_attach};
  }

  Probes probes_;
  std::optional<ProbedPort> port_;
  std::set<uint32_t> new_qps_;
};

}  // namespace

MCSCOPE_EXPORT void mcscope_open_port_probe(const RdmaPortId& port, std::unique_ptr<PortProbe>& opened) {
  opened = std::make_unique<KernelPortProbe>(port);
}

}  // namespace mcscope::capture
