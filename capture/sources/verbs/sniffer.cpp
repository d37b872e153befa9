// --backend verbs: a SNIFFER flow rule copies both directions of a port to a QP of ours.
#include <fmt/core.h>
#include <linux/capability.h>

#include <atomic>

#include "base/text.hpp"
#include "capture/os/privileges.hpp"
#include "capture/sources/verbs/port_guard.hpp"
#include "capture/sources/verbs/receiver.hpp"
#include "capture/sources/verbs/sources.hpp"

namespace mcscope::capture::verbs {
namespace {

constexpr const char* kMlx4Steering =
    "echo 'options mlx4_core log_num_mgm_entry_size=-1' >/etc/modprobe.d/mlx4.conf, then reload mlx4_core";

bool firmware_before(const Port& port, const std::vector<uint64_t>& least) {
  std::vector<uint64_t> version;
  for (const std::string_view part : split(port.limits.orig_attr.fw_ver, '.')) {
    version.push_back(parse_number(part).value_or(UINT64_MAX));
  }
  return version < least;
}

RingShape shape_for(const Port& port, const SourceOptions& options) {
  constexpr uint32_t kLargestMtu = 9978, kLongestInfiniband = 4096 + 128, kEthernetOverhead = 64;
  if (!port.ethernet())
    return {.type = IBV_QPT_UD, .bytes = options.buffer_size, .longest = kLongestInfiniband};
  const auto mtu = static_cast<uint32_t>(parse_number(port.netdev_attribute("mtu")).value_or(kLargestMtu));
  return {.bytes = options.buffer_size, .longest = std::max(mtu, 1500U) + kEthernetOverhead};
}

// The only rule that mcscope ever installs. Every other type takes packets from applications, or misses RoCE.
Flow sniff(const Port& port, ibv_qp* qp) {
  ibv_flow_attr rule{.type = IBV_FLOW_ATTR_SNIFFER, .size = sizeof rule, .port = port.number};
  Flow flow(ibv_create_flow(qp, &rule));
  if (flow) return flow;
  const Error refusal = verbs_error("install a sniffer rule");
  throw Error(fmt::format("{}: {}; --backend mirror needs none", port.name(), refusal.what()));
}

class Sniffer : public Source {
 public:
  Sniffer(const Port& port, const SourceOptions& options)
      : port_(port),
        dedicated_(options.dedicated),
        own_mac_(parse_mac(port.netdev_attribute("address"))),
        receiver_(Receiver::open(port, shape_for(port, options), {})) {
    if (options.dedicated) {
      flow_ = sniff(port, receiver_->qp());
      return;
    }
    PortCounts usual = measure_port(port);
    if (const std::string why = why_busy(port, usual); !why.empty() && !options.busy_port) {
      throw Error(
          fmt::format("{} may be too busy to sniff: {}. A sniffer copies the whole port across PCIe; "
                      "--busy-port does so anyway, and --backend mirror copies only the groups",
                      port.name(), why));
    }
    sees_distress_ = usual.sees_distress;
    const std::lock_guard lock(detaching_);
    guard_.emplace(port, std::move(usual), options.busy_port,
                   [this](const std::string& why) { detach(why); });
    flow_ = sniff(port, receiver_->qp());
  }

  SourceInfo info() const override {
    SourceInfo info = port_.source_info();
    if (dedicated_) {
      info = {.link = info.link, .port = info.port};
    } else if (port_.ethernet() && port_.state.gid_tbl_len == 0) {
      info.sees_rdma = false;
      info.notes.push_back(port_.name() +
                           " has no RoCE of its own, as in switchdev mode: capture a virtual function's RDMA "
                           "on that function");
    }
    if (!sees_distress_) {
      info.notes.push_back(
          port_.name() +
          " does not serve its physical counters, or they are full, so its discards and pauses cannot be "
          "watched, only this function's load");
    }
    receiver_->describe(info);
    return info;
  }

  void enter_thread(uint32_t /*queue*/) override { move_near(port_); }

  std::span<const Received> receive(uint32_t /*queue*/) override {
    const bool ending = detachment_recorded_;
    const std::span<Received> burst = receiver_->receive();
    if (burst.empty() && ending) throw Error(detachment_);
    for (Received& packet : burst) packet.direction = direction_of(packet);
    return burst;
  }

  SourceStatus status(Recorder& recorder) override {
    if (const Time since = detached_at_; since != 0) {
      const Time now = wall_clock();
      if (!std::exchange(detachment_recorded_, true)) {
        recorder.record(now, wire::TapStatus{.tap = "sniffer", .active = false, .reason = detachment_});
      }
      recorder.record(now, wire::CaptureDrops{.age = now - since, .reason = "the sniffer was detached"});
    }
    return receiver_->status(recorder);
  }

 private:
  // Both directions arrive on one queue, unmarked.
  wire::Direction direction_of(const Received& packet) const {
    using enum wire::Direction;
    // A mirror session delivers both of another port's directions as arrivals.
    if (dedicated_ || packet.held < 14) return unknown;
    if (port_.ethernet()) return !own_mac_ ? unknown : be64(packet.bytes + 6) >> 16 == *own_mac_ ? out : in;
    constexpr uint16_t kPermissiveLid = 0xffff;
    const uint16_t source = be16(packet.bytes + 6);
    if (source == kPermissiveLid || port_.state.lid == 0) return unknown;
    return source >> port_.state.lmc == port_.state.lid >> port_.state.lmc ? out : in;
  }

  // On the guard's thread, so that it does not wait for a receiving thread that is stuck.
  void detach(const std::string& why) {
    const std::lock_guard lock(detaching_);
    detachment_ =
        fmt::format("the sniffer detached from {} to protect its applications: {}", port_.name(), why);
    const Time now = wall_clock();
    flow_.reset();
    detached_at_ = now;
  }

  const Port port_;
  const bool dedicated_;
  const std::optional<Mac> own_mac_;
  bool sees_distress_ = true;
  std::unique_ptr<Receiver> receiver_;
  std::mutex detaching_;
  Flow flow_;
  std::string detachment_;
  std::atomic<Time> detached_at_ = 0;
  bool detachment_recorded_ = false;
  std::optional<PortGuard> guard_;
};

}  // namespace

std::optional<Lack> sniffer_lack(const Port& port) {
  if (!port.ethernet() && port.driver == "mlx5") {
    return Lack{"mlx5 has no sniffer rule for InfiniBand",
                "use --backend mirror for a group's packets, mcscope run and mcscope snapshot for joins and "
                "deliveries, or --backend ibdump for the wire"};
  }
  if ((port.limits.orig_attr.device_cap_flags & IBV_DEVICE_MANAGED_FLOW_STEERING) == 0) {
    if (port.driver == "mlx4") return Lack{"flow steering is switched off", kMlx4Steering};
    return Lack{"the device takes no flow rules",
                port.driver.empty() ? "use --backend pcap or --backend mirror" : "use --backend mirror"};
  }
  if (!port.ethernet() && port.driver == "mlx4" && firmware_before(port, {2, 33, 5000})) {
    return Lack{fmt::format("firmware {} cannot sniff InfiniBand", port.limits.orig_attr.fw_ver),
                "update it to 2.33.5000 or later, or use --backend mirror"};
  }
  if (!has_capability(CAP_NET_RAW)) return Lack{"a sniffer rule needs CAP_NET_RAW", "run mcscope with sudo"};
  return std::nullopt;
}

std::unique_ptr<Source> open_sniffer(const Port& port, const SourceOptions& options) {
  if (const std::optional<Lack> lack = sniffer_lack(port)) {
    throw Error(fmt::format("{}: {}; {}", port.name(), lack->problem, lack->fix));
  }
  return std::make_unique<Sniffer>(port, options);
}

}  // namespace mcscope::capture::verbs
