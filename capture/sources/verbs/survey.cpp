#include <fmt/core.h>

#include "capture/os/child.hpp"
#include "capture/os/files.hpp"
#include "capture/sources/verbs/diagnostics.hpp"
#include "capture/sources/verbs/receiver.hpp"
#include "capture/sources/verbs/sources.hpp"

namespace mcscope::capture::verbs {
namespace {

Check check_link(const Port& port) {
  if (port.state.state == IBV_PORT_ACTIVE) return {"link", true, "active, " + port.attribute("rate")};
  if (port.ethernet())
    return {"link", false, "down", fmt::format("ip link set {} up, and check the cable", port.netdev)};
  if (port.state.state == IBV_PORT_DOWN)
    return {"link", false, "down", "check the cable and the switch's port"};
  return {"link", false, "up, but no subnet manager has activated it", "systemctl start opensm, on one host"};
}

Check check_sniffer(const Port& port) {
  if (const std::optional<Lack> lack = sniffer_lack(port)) return {"verbs", false, lack->problem, lack->fix};
  return {"verbs", true, "takes flow rules; mcscope doctor --self-test tries a sniffer"};
}

Check check_mirror(const Port& port) {
  if (port.limits.orig_attr.max_mcast_grp == 0) return {"mirror", false, "the device has no multicast"};
  try {
    Receiver::open(port, {.type = IBV_QPT_UD, .bytes = 1, .longest = 64}, {.origins = true});
  } catch (const Error& error) {
    return {"mirror", false, error.what()};
  }
  return {"mirror", true, "gives us a UD QP"};
}

Check check_ibdump() {
  if (const std::optional<std::string> path = find_program("ibdump")) return {"ibdump", true, *path};
  return {"ibdump", false, "not in PATH", "install it from the adapter vendor's OFED"};
}

Check feature(const char* name, bool ok, const char* if_so, const char* if_not) {
  return {name, ok, ok ? if_so : if_not};
}

}  // namespace

PortReport survey(const Port& port) {
  const ibv_device_attr& limits = port.limits.orig_attr;
  PortReport report{.device = port.device,
                    .port = port.number,
                    .driver = port.driver,
                    .model = first_line(port.sysfs / "hca_type"),
                    .firmware = limits.fw_ver,
                    .ethernet = port.ethernet(),
                    .link_up = port.state.state > IBV_PORT_DOWN,
                    .active = port.state.state == IBV_PORT_ACTIVE,
                    .netdev = port.netdev,
                    .mtu = 128U << port.state.active_mtu,
                    .lid = port.state.lid,
                    .numa_node = port.numa_node(),
                    .max_mcast_grp = limits.max_mcast_grp,
                    .max_mcast_qp_attach = limits.max_mcast_qp_attach};
  for (const PortGid& entry : port.gids) {
    const char* type = !port.ethernet()                     ? "infiniband"
                       : entry.type == IBV_GID_TYPE_ROCE_V2 ? "roce-v2"
                                                            : "roce-v1";
    report.gids.push_back({entry.index, entry.gid, type, entry.netdev});
  }
  report.checks = {
      check_link(port),
      check_sniffer(port),
      check_mirror(port),
      feature("timestamps", AdapterClock::open(port).has_value(), "the adapter stamps each packet",
              "the system clock stamps each burst"),
      feature("striding", StridingRing::offered(port), "many packets to a buffer", "one packet to a buffer"),
      feature("drop-counter", !port.attribute("hw_counters/out_of_buffer").empty(), "out_of_buffer",
              "a full receive queue is recorded without a count"),
  };
  if (!port.ethernet() && port.driver.starts_with("mlx")) report.checks.push_back(check_ibdump());
  return report;
}

}  // namespace mcscope::capture::verbs
