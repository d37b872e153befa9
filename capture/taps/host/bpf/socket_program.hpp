#pragma once

#include <string_view>

#include "capture/taps/host/bpf/libbpf.hpp"
#include "capture/taps/tap.hpp"

namespace mcscope::capture {

// One program of sockets.bpf.c, loaded and attached. Throws Error with the reason if the kernel refuses.
class SocketProgram {
 public:
  explicit SocketProgram(const char* name);

  int map(const char* name) const { return bpf_object__find_map_fd_by_name(object_.get(), name); }
  int link() const { return bpf_link__fd(link_.get()); }

 private:
  std::unique_ptr<bpf_object, Release> object_;
  std::unique_ptr<bpf_link, Release> link_;
};

std::unique_ptr<Tap> open_drops_tap(const TapOptions& options, Recorder& recorder);
std::unique_ptr<Tap> open_socket_joins_tap(Recorder& recorder);

}  // namespace mcscope::capture
