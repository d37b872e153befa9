// Takes out of a message whatever could identify the host or its fabric.
#pragma once

#include <string>
#include <vector>

namespace mcscope::capture {

class Scrubber {
 public:
  // Learns the names of this host, its netdevs and its RDMA devices, since udev builds those from MACs and
  // GUIDs.
  explicit Scrubber(const std::vector<std::string>& more_devices);

  // Those names, the folders of paths outside the system's own, and all that looks like an address, a LID or
  // a key become words in brackets.
  std::string operator()(std::string text) const;

 private:
  std::vector<std::pair<std::string, const char*>> names_;  // the longest first, each with its stand-in
};

}  // namespace mcscope::capture
