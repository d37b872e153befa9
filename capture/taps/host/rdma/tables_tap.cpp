// Polls an RDMA port: its state and limits, GIDs, P_Keys, QPs, rdma_cm IDs and counters. It only reads.
#include <infiniband/verbs.h>
#include <linux/if_vlan.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "capture/os/module.hpp"
#include "capture/taps/host/attachments.hpp"
#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/host/polled_table.hpp"
#include "capture/taps/host/rdma/resources.hpp"
#include "capture/taps/host/taps.hpp"

namespace mcscope::capture {
namespace {

using wire::HostTable;
using Context = std::unique_ptr<ibv_context, int (*)(ibv_context*)>;

// Each P_Key costs a question to the firmware, and they seldom change.
constexpr unsigned kPollsPerPkeyListing = 10;

Context open_device(const std::string& name) {
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(ibv_get_device_list(nullptr),
                                                                     ibv_free_device_list);
  for (ibv_device** device = devices.get(); device != nullptr && *device != nullptr; ++device) {
    if (name != ibv_get_device_name(*device)) continue;
    Context context(ibv_open_device(*device), ibv_close_device);
    if (!context) throw os_error("cannot open " + name);
    return context;
  }
  throw Error("libibverbs does not list " + name + "; are ib_uverbs and its provider installed?");
}

std::string netdev_name(uint32_t index) {
  std::array<char, IF_NAMESIZE> name{};
  return index != 0 && if_indextoname(index, name.data()) != nullptr ? name.data() : "";
}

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

wire::GidType gid_type(uint32_t type) {
  if (type == IBV_GID_TYPE_ROCE_V1) return wire::GidType::roce_v1;
  return type == IBV_GID_TYPE_ROCE_V2 ? wire::GidType::roce_v2 : wire::GidType::infiniband;
}

class TablesTap final : public Tap {
 public:
  TablesTap(const TapOptions& options, Recorder& recorder)
      : context_(open_device(options.device)),
        name_{options.device, static_cast<uint32_t>(ibv_get_device_index(context_->device)),
              std::max<uint8_t>(options.port, 1)},
        netdev_(options.netdev),
        folder_(rdma_port_folder(name_.device, name_.port)),
        recorder_(recorder),
        ports_(HostTable::ports, kSecond, recorder),
        gids_(HostTable::gids, kSecond, recorder),
        pkeys_(HostTable::pkeys, kPollsPerPkeyListing * kSecond, recorder),
        qps_(HostTable::qps, kSecond, recorder),
        cm_ids_(HostTable::cm_ids, kSecond, recorder) {
    if (const int error = ibv_query_device(context_.get(), &device_))
      throw os_error("cannot query " + name_.device, error);
  }

  void record_state() override { update(true); }
  void poll() override { update(false); }

 private:
  void update(bool whole) {
    ibv_port_attr port{};
    if (const int error = ibv_query_port(context_.get(), name_.port, &port))
      throw os_error("cannot query port " + std::to_string(name_.port) + " of " + name_.device, error);
    ports_.update({{name_.port, describe(port)}}, whole);
    update_gids(port, whole);
    if (whole || ++polls_ % kPollsPerPkeyListing == 0) update_pkeys(port, whole);
    if (auto qps = list_qps(name_)) qps_.update(*std::move(qps), whole);
    if (auto ids = list_cm_ids(name_)) cm_ids_.update(*std::move(ids), whole);
    update_counters(port, whole);
  }

  wire::RdmaPort describe(const ibv_port_attr& port) const {
    const double gigabits = std::strtod(read_text(folder_ / "rate").value_or("").c_str(), nullptr);
    return {.device = name_.device,
            .port = name_.port,
            .ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET,
            .netdev = netdev_,
            .state = static_cast<uint8_t>(port.state),
            .physical_state = port.phys_state,
            .lid = port.lid,
            .sm_lid = port.sm_lid,
            .bits_per_second = static_cast<uint64_t>(gigabits * 1e9),
            .mtu = static_cast<uint16_t>(128U << port.active_mtu),
            .max_mcast_grp = device_.max_mcast_grp,
            .max_mcast_qp_attach = device_.max_mcast_qp_attach,
            .max_total_mcast_qp_attach = device_.max_total_mcast_qp_attach,
            .firmware = device_.fw_ver};
  }

  void update_gids(const ibv_port_attr& port, bool whole) {
    std::vector<ibv_gid_entry> table(static_cast<size_t>(port.gid_tbl_len) * device_.phys_port_cnt);
    const ssize_t count = ibv_query_gid_table(context_.get(), table.data(), table.size(), 0);
    if (count < 0) return;
    std::map<uint32_t, wire::GidEntry> listing;
    for (const ibv_gid_entry& entry : std::span(table).first(count)) {
      const Gid gid = Gid::from_bytes(entry.gid.raw);
      // InfiniBand's unused indexes hold the subnet prefix alone.
      if (entry.port_num != name_.port || (entry.gid_type == IBV_GID_TYPE_IB && gid.guid() == 0)) continue;
      const std::string netdev = netdev_name(entry.ndev_ifindex);
      listing[entry.gid_index] = {.device = name_.device,
                                  .port = name_.port,
                                  .index = static_cast<uint16_t>(entry.gid_index),
                                  .gid = gid,
                                  .type = gid_type(entry.gid_type),
                                  .netdev = netdev,
                                  .vlan = vlan_of(netdev)};
    }
    gids_.update(std::move(listing), whole);
  }

  void update_pkeys(const ibv_port_attr& port, bool whole) {
    std::map<uint32_t, wire::PkeyEntry> listing;
    for (uint16_t index = 0; index < port.pkey_tbl_len; ++index) {
      const auto pkey = read_number(folder_ / "pkeys" / std::to_string(index));
      if (!pkey) return;
      if ((*pkey & 0x7fff) == 0) continue;
      listing[index] = {
          .device = name_.device, .port = name_.port, .index = index, .pkey = static_cast<uint16_t>(*pkey)};
    }
    pkeys_.update(std::move(listing), whole);
  }

  void update_counters(const ibv_port_attr& port, bool whole) {
    const Time began = wall_clock();
    std::map<std::string, uint64_t> readings = {{"qkey_viol_cntr", port.qkey_viol_cntr},
                                                {"bad_pkey_cntr", port.bad_pkey_cntr}};
    for (const char* kind : {"counters", "hw_counters"}) {
      for (const std::string& name : names_in(folder_ / kind)) {
        if (name == "lifespan") continue;  // a setting
        if (const auto value = read_number(folder_ / kind / name)) readings[name] = *value;
      }
    }
    const Time now = wall_clock();
    for (const auto& [name, value] : readings) {
      const auto [before, first] = counters_.try_emplace(name, value);
      if (whole || first || value != before->second) {
        recorder_.record(now, wire::RdmaCounter{.device = name_.device,
                                                .port = name_.port,
                                                .name = name,
                                                .value = value,
                                                .rise = value > before->second ? value - before->second : 0,
                                                .age = first ? 0 : now - counters_time_});
      }
      before->second = value;
    }
    counters_time_ = began;
  }

  Context context_;
  PortName name_;
  std::string netdev_;
  std::filesystem::path folder_;
  Recorder& recorder_;
  ibv_device_attr device_{};
  PolledTable<uint32_t, wire::RdmaPort> ports_;
  PolledTable<uint32_t, wire::GidEntry> gids_;
  PolledTable<uint32_t, wire::PkeyEntry> pkeys_;
  PolledTable<uint32_t, wire::HostQp> qps_;
  PolledTable<uint32_t, wire::CmId> cm_ids_;
  unsigned polls_ = 0;
  std::map<std::string, uint64_t> counters_;
  Time counters_time_ = 0;
};

}  // namespace

MCSCOPE_EXPORT void mcscope_open_rdma_tables(std::string_view /*name*/, const TapOptions& options,
                                             Recorder& recorder, std::unique_ptr<Tap>& opened) {
  opened = std::make_unique<TablesTap>(options, recorder);
}

MCSCOPE_EXPORT void mcscope_list_qps(const PortName& port,
                                     std::optional<std::map<uint32_t, wire::HostQp>>& qps) {
  qps = list_qps(port);
}

}  // namespace mcscope::capture
