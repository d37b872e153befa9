// A port of an RDMA device, and what verbs and sysfs say about it.
#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "capture/sources/source.hpp"
#include "capture/sources/verbs/handles.hpp"

namespace mcscope::capture::verbs {

constexpr uint16_t kFullMember = 0x8000;  // of a P_Key

struct PortGid {
  uint32_t index = 0;
  Gid gid;
  ibv_gid_type type = IBV_GID_TYPE_IB;
  std::string netdev;
};

struct Port {
  std::shared_ptr<ibv_context> context;
  std::string device;
  uint8_t number = 1;
  std::filesystem::path sysfs;  // the device's folder
  std::string driver;           // mlx4, mlx5 or the like; empty for a device made in software
  ibv_device_attr_ex limits{};
  ibv_port_attr state{};
  std::vector<PortGid> gids;
  std::string netdev;  // empty on InfiniBand without IPoIB

  std::string name() const;  // DEVICE:PORT
  bool ethernet() const { return state.link_layer == IBV_LINK_LAYER_ETHERNET; }
  std::optional<int> numa_node() const;
  // The first line of a file in the port's folder, or in its netdev's; empty if it cannot be read.
  std::string attribute(const std::string& file) const;
  std::string netdev_attribute(const std::string& file) const;
  // With the port's names filled in.
  SourceInfo source_info() const;
};

// Opens one at a time. One that cannot be opened is left out, and its reason goes into `problems`.
void for_each_port(const std::function<void(const Port&)>& visit, std::vector<std::string>& problems);

// The port that -i or -d names, or the only active one. It opens no other device. Throws Error.
Port find_port(const SourceOptions& options);

// Throws Error.
uint16_t pkey_at(const Port& port, uint16_t index);
// Where the port's P_Key table holds the partition, as a full member if it can. Throws Error.
uint16_t index_of_partition(const Port& port, uint16_t pkey);

// Confines the calling thread to the CPUs next to the adapter, unless it may use none of them.
void move_near(const Port& port);

}  // namespace mcscope::capture::verbs
