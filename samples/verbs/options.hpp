// The command line of mcast-send and mcast-recv.
#pragma once

#include <string>
#include <vector>

#include "wire/gid.hpp"

namespace mcscope::sample {

enum class Role { sender, receiver };

struct Options {
  Role role = Role::receiver;
  std::vector<Gid> groups;

  std::string device;
  unsigned port = 1;
  std::optional<Gid> bind;
  std::optional<unsigned> gid_index;
  uint16_t pkey_index = 0;
  uint32_t qkey = 0x01234567;  // rdma_cm's
  std::string join = "auto";
  std::optional<uint16_t> mlid;

  unsigned qps = 1;
  bool threads = false;
  bool fork = false;
  bool extended = false;
  uint64_t count = 0;

  // Receiving.
  bool listen = true;
  bool no_attach = false;
  bool not_ready = false;
  unsigned buffers = 1024;
  unsigned buffer_size = 4096 + 40;
  bool no_repost = false;

  // Sending.
  unsigned size = 64;
  double rate = 1000;
  bool identical = false;
  unsigned sl = 0;
  unsigned traffic_class = 0;
  uint32_t first_psn = 0;
  bool hold = false;
};

// Exits after --help or a mistake.
Options parse_options(Role role, int argc, char** argv);

}  // namespace mcscope::sample
