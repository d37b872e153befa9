// The double's librdmacm, and its netdev's ethtool statistics.
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include <cstdarg>

#include "tests/verbs_double/adapter.hpp"

namespace mcscope::verbs_double {
namespace {

struct Events : rdma_event_channel {
  rdma_cm_event waiting{};
};

struct Id : rdma_cm_id {
  ibv_context context{};
  bool joined = false;
};

std::vector<std::pair<const char*, uint64_t>> statistics(const Adapter& model) {
  const Settings& settings = model.settings;
  const auto so_far = [&](uint64_t bits) -> uint64_t {
    return std::popcount(model.readings < 63 ? bits & ((2ULL << model.readings) - 1) : bits);
  };
  const uint64_t bytes = 1000 + (so_far(settings.bursts) << 40) +
                         (wall_clock() - model.born) / kMillisecond * (settings.bytes_per_second / 1000);
  const uint64_t pauses = 1000 + 40 * so_far(settings.pauses), discards = 1000 + so_far(settings.discards);
  if (!settings.mlx5) return {{"rx_bytes", bytes}, {"tx_pause", pauses}, {"rx_over_errors", discards}};
  const uint64_t served = settings.physical_counters ? 1 : 0;
  return {{"rx_bytes", 0},
          {"rx_vport_unicast_bytes", 0},
          {"rx_vport_rdma_multicast_bytes", bytes},
          {"rx_bytes_phy", served * bytes},
          {"tx_pause_ctrl_phy", served * pauses},
          {"rx_discards_phy", served * discards}};
}

int answer_ethtool(uint8_t* command) {
  const auto counters = statistics(adapter());
  switch (load<uint32_t>(command)) {
    case ETHTOOL_GDRVINFO:
      store(command + offsetof(ethtool_drvinfo, n_stats), static_cast<uint32_t>(counters.size()));
      return 0;
    case ETHTOOL_GSTRINGS:
      for (size_t index = 0; index < counters.size(); ++index) {
        auto* name = reinterpret_cast<char*>(command + sizeof(ethtool_gstrings) + index * ETH_GSTRING_LEN);
        std::memcpy(name, counters[index].first, std::strlen(counters[index].first) + 1);
      }
      return 0;
    case ETHTOOL_GSTATS:
      for (size_t index = 0; index < counters.size(); ++index)
        store(command + sizeof(ethtool_stats) + index * sizeof(uint64_t), counters[index].second);
      ++adapter().readings;
      return 0;
    default: errno = EOPNOTSUPP; return -1;
  }
}

}  // namespace

extern "C" {

int ioctl(int descriptor, unsigned long request, ...) noexcept {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (request == SIOCETHTOOL && std::getenv("VERBS_DOUBLE") != nullptr) {
    const ifreq& asked = *static_cast<ifreq*>(argument);
    if (asked.ifr_name == std::string_view(kNetdev))
      return answer_ethtool(reinterpret_cast<uint8_t*>(asked.ifr_data));
  }
  return static_cast<int>(syscall(SYS_ioctl, descriptor, request, argument));
}

rdma_event_channel* rdma_create_event_channel() { return new Events{{eventfd(0, EFD_CLOEXEC)}}; }
void rdma_destroy_event_channel(rdma_event_channel* channel) {
  close(channel->fd);
  delete static_cast<Events*>(channel);
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void*, rdma_port_space) {
  *id = new Id{};
  (*id)->channel = channel;
  return 0;
}
int rdma_destroy_id(rdma_cm_id* id) {
  if (static_cast<Id*>(id)->joined) adapter().log("leave");
  delete static_cast<Id*>(id);
  return 0;
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr*) {
  id->verbs = &static_cast<Id*>(id)->context;
  id->verbs->device = &adapter().device;
  id->port_num = 1;
  return 0;
}

int rdma_join_multicast(rdma_cm_id* id, sockaddr* address, void*) {
  if (id->verbs == nullptr || address->sa_family != AF_INET) return errno = EINVAL, -1;
  const bool ethernet = adapter().settings.ethernet;
  const uint32_t group = ntohl(reinterpret_cast<sockaddr_in*>(address)->sin_addr.s_addr);
  const Gid mgid =
      ethernet ? Gid::from_ipv4(group) : Gid::from_halves(0xff124001ffff0000, group & 0x0fffffff);
  rdma_cm_event& event = static_cast<Events*>(id->channel)->waiting;
  event.event = RDMA_CM_EVENT_MULTICAST_JOIN;
  event.param.ud = {.ah_attr = {.grh = {load<ibv_gid>(mgid.bytes.data())},
                                .dlid = ethernet ? uint16_t{} : kMlid,
                                .is_global = 1,
                                .port_num = 1},
                    .qkey = RDMA_UDP_QKEY};
  static_cast<Id*>(id)->joined = true;
  adapter().log("join " + mgid.text());
  return eventfd_write(id->channel->fd, 1);
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  eventfd_t count = 0;
  *event = &static_cast<Events*>(channel)->waiting;
  return eventfd_read(channel->fd, &count);
}
int rdma_ack_cm_event(rdma_cm_event*) { return 0; }

}  // extern "C"

}  // namespace mcscope::verbs_double
