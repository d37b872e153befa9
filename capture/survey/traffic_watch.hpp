// Notices which groups' datagrams pass each netdev, without capturing them.
#pragma once

#include <vector>

#include "base/descriptor.hpp"
#include "base/time.hpp"
#include "wire/gid.hpp"

namespace mcscope::capture {

class TrafficWatch {
 public:
  struct Sighting {
    Gid group;
    uint32_t netdev = 0;  // its index
    bool sent = false;
  };

  // It may also see other groups than these IP groups, and sees all if there are none. Throws Error.
  explicit TrafficWatch(std::vector<Gid> groups);

  // What is new since the last call. The kernel holds back what has been reported, so a fast feed costs no
  // system calls and does not crowd out a slow one.
  std::vector<Sighting> take(Duration patience);

 private:
  void set_filter();

  std::vector<Gid> groups_;
  std::vector<uint32_t> reported_;
  Descriptor socket_;
};

}  // namespace mcscope::capture
