// Polls an RDMA port: its state and limits, GIDs, P_Keys, QPs and rdma_cm IDs. It only reads, and opens no
// verbs context: on Ethernet, mlx5 switches on the whole function's local loopback when a second one opens.
#include <linux/if_vlan.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/os/module.hpp"
#include "capture/os/port.hpp"
#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/host/polled_table.hpp"
#include "capture/taps/host/port_probe.hpp"
#include "capture/taps/host/rdma/datagram_qps.hpp"
#include "capture/taps/host/rdma/polled_counters.hpp"
#include "capture/taps/host/taps.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::capture {
namespace {

using wire::HostTable;

// Each P_Key costs a question to the firmware, and they seldom change.
constexpr unsigned kPollsPerFullListing = 10;

std::optional<uint16_t> vlan_of(const std::string& netdev) {
  if (netdev.empty()) return std::nullopt;
  const Descriptor handle(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  vlan_ioctl_args request{.cmd = GET_VLAN_VID_CMD};
  netdev.copy(request.device1, sizeof request.device1 - 1);
  // SIOCGIFVLAN would make the kernel load 8021q on a host that has no VLANs.
  const bool is_vlan = read_text("/sys/class/net/" + netdev + "/uevent").value_or("").find("DEVTYPE=vlan") !=
                       std::string::npos;
  if (!is_vlan || ioctl(handle.get(), SIOCGIFVLAN, &request) != 0) return std::nullopt;
  return static_cast<uint16_t>(request.u.VID);
}

// A part of the tap that may fail while the rest goes on, and so has a status of its own.
class TapPart {
 public:
  TapPart(std::string_view name, Recorder& recorder) : name_(name), recorder_(recorder) {}

  bool works() const { return failure_.empty(); }

  // Records the status if it has changed, or with `whole`. An empty `failure` is none.
  void note(const std::string& failure, bool whole) {
    if (std::exchange(failure_, failure) != failure || whole)
      recorder_.record(wire::TapStatus{.tap = std::string(name_), .active = works(), .reason = failure_});
  }

 private:
  std::string_view name_;
  Recorder& recorder_;
  std::string failure_;
};

class TablesTap final : public Tap {
 public:
  TablesTap(const TapOptions& options, Recorder& recorder)
      : name_(find_rdma_port(options.device, std::max<uint8_t>(options.port, 1))),
        netdev_(options.netdev),
        folder_(rdma_port_folder(name_.device, name_.port)),
        ethernet_(trim(require_text(folder_ / "link_layer")) == "Ethernet"),
        firmware_(first_line(folder_ / "../../fw_ver")),
        gid_table_size_(names_in(folder_ / "gids").size()),
        resources_(name_),
        datagram_qps_(name_),
        ports_(HostTable::ports, kSecond, recorder),
        gids_(HostTable::gids, kSecond, recorder),
        pkeys_(HostTable::pkeys, kPollsPerFullListing * kSecond, recorder),
        qps_(HostTable::qps, kSecond, recorder),
        cm_ids_(HostTable::cm_ids, kSecond, recorder),
        violations_(name_.device, name_.port, recorder),
        violations_part_(wire::host_tap::kKeyViolations, recorder),
        resources_part_(wire::host_tap::kResources, recorder) {
    try {
      module_function<OpenPortProbe>("probes", "mcscope_open_port_probe")(name_, probe_);
    } catch (const std::exception& error) {
      probe_failure_ = error.what();
    }
  }

  void record_state() override { update(true); }
  void poll() override { update(false); }

 private:
  void update(bool whole) {
    const bool full = whole || ++polls_ % kPollsPerFullListing == 0;
    const Time began = wall_clock();
    poll_began_ = steady_clock();
    wire::RdmaPort port = resources_.port();
    const PortProbe::News news = take_news();
    violations_part_.note(probe_failure_, whole);
    if (news.port) {
      probed_ = news.port;
      violations_.update(
          {{"qkey_viol_cntr", probed_->qkey_violations}, {"bad_pkey_cntr", probed_->pkey_violations}}, began,
          whole);
    }
    update_port(std::move(port), whole);
    update_gids(full, whole);
    if (full) update_pkeys(whole);
    update_resources(news.new_qps, whole);
  }

  PortProbe::News take_news() {
    try {
      if (probe_) return probe_->take();
    } catch (const Error& error) {
      probe_failure_ = error.what();
      probe_.reset();
    }
    return {};
  }

  void update_port(wire::RdmaPort port, bool whole) {
    port.ethernet = ethernet_;
    port.netdev = netdev_;
    port.firmware = firmware_;
    port.bits_per_second =
        static_cast<uint64_t>(std::strtod(first_line(folder_ / "rate").c_str(), nullptr) * 1e9);
    if (probed_) {
      if (probe_ && probed_->mtu != 0) port.mtu = probed_->mtu;
      port.max_mcast_grp = probed_->max_mcast_grp;
      port.max_mcast_qp_attach = probed_->max_mcast_qp_attach;
      port.max_total_mcast_qp_attach = probed_->max_total_mcast_qp_attach;
    }
    ports_.update({{name_.port, std::move(port)}}, poll_began_, whole);
  }

  std::optional<wire::GidEntry> read_gid(uint16_t index) const {
    const std::string file = std::to_string(index);
    const auto gid = Gid::parse(first_line(folder_ / "gids" / file));
    // InfiniBand's unused indexes hold the subnet prefix alone.
    if (!gid || gid->empty() || (!ethernet_ && gid->guid() == 0)) return std::nullopt;
    wire::GidEntry entry{.device = name_.device, .port = name_.port, .index = index, .gid = *gid};
    if (!ethernet_) return entry;
    const std::string type = first_line(folder_ / "gid_attrs/types" / file);
    if (type.empty()) return std::nullopt;  // it has just gone
    entry.type = type == "RoCE v2" ? wire::GidType::roce_v2 : wire::GidType::roce_v1;
    entry.netdev = first_line(folder_ / "gid_attrs/ndevs" / file);
    entry.vlan = vlan_of(entry.netdev);
    return entry;
  }

  // A table has up to 1,024 files. A new GID takes the lowest free index, so most polls stop after the last
  // used one.
  void update_gids(bool full, bool whole) {
    std::map<uint32_t, wire::GidEntry> listing;
    for (size_t index = 0; index < gid_table_size_ && (full || index <= gids_in_use_); ++index) {
      const auto entry = read_gid(static_cast<uint16_t>(index));
      if (!entry) continue;
      listing[entry->index] = *entry;
      gids_in_use_ = std::max(gids_in_use_, index + 1);
    }
    gids_.update(std::move(listing), poll_began_, whole);
  }

  void update_pkeys(bool whole) {
    std::map<uint32_t, wire::PkeyEntry> listing;
    const size_t size = names_in(folder_ / "pkeys").size();
    for (uint16_t index = 0; index < size; ++index) {
      const auto pkey = read_number(folder_ / "pkeys" / std::to_string(index));
      if (!pkey) return;
      if ((*pkey & 0x7fff) == 0) continue;
      listing[index] = {
          .device = name_.device, .port = name_.port, .index = index, .pkey = static_cast<uint16_t>(*pkey)};
    }
    pkeys_.update(std::move(listing), poll_began_, whole);
  }

  void update_resources(const std::optional<std::set<uint32_t>>& new_qps, bool whole) {
    try {
      const bool anew = whole || !resources_part_.works();
      qps_.update(datagram_qps_.read(new_qps), poll_began_, anew);
      cm_ids_.update(resources_.cm_ids(), poll_began_, anew);
      resources_part_.note({}, whole);
    } catch (const Error& error) {
      resources_part_.note(error.what(), whole);
    }
  }

  RdmaPortId name_;
  std::string netdev_;
  std::filesystem::path folder_;
  bool ethernet_;
  std::string firmware_;
  size_t gid_table_size_;
  size_t gids_in_use_ = 0;  // one past the highest index that has been used
  RdmaResources resources_;
  DatagramQps datagram_qps_;
  std::unique_ptr<PortProbe> probe_;
  std::string probe_failure_;
  std::optional<ProbedPort> probed_;
  PolledTable<uint32_t, wire::RdmaPort> ports_;
  PolledTable<uint32_t, wire::GidEntry> gids_;
  PolledTable<uint32_t, wire::PkeyEntry> pkeys_;
  PolledTable<uint32_t, wire::HostQp> qps_;
  PolledTable<uint32_t, wire::CmId> cm_ids_;
  PolledCounters violations_;
  TapPart violations_part_;
  TapPart resources_part_;
  unsigned polls_ = 0;
  Duration poll_began_ = 0;
};

}  // namespace

std::unique_ptr<Tap> open_tables_tap(const TapOptions& options, Recorder& recorder) {
  return options.device.empty() ? nullptr : std::make_unique<TablesTap>(options, recorder);
}

}  // namespace mcscope::capture
