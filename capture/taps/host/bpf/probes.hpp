// One set of the kernel probes, loaded and attached for as long as it lives.
#pragma once

#include <cstring>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "capture/taps/host/bpf/libbpf.hpp"
#include "capture/taps/host/bpf/reports.h"
#include "capture/taps/host/reported_devices.hpp"

namespace mcscope::capture {

class Probes {
 public:
  using Handler = std::function<void(const probe_header& header, const void* report)>;

  // `handler` gets the reports about that port; port 0 means all of the device's. Throws Error, also if a
  // probe of a call of our own does not report it rightly.
  Probes(std::string_view prefix, const std::string& device, uint8_t port, Handler handler);
  Probes(const Probes&) = delete;

  // Readable when there are reports.
  int descriptor() const { return ring_buffer__epoll_fd(ring_.get()); }
  // Throws Error if one is garbled.
  void hand_over_reports();
  // How many have found no room since the last call.
  uint64_t newly_lost();

 private:
  struct Unproven {};
  Probes(Unproven, std::string_view prefix, std::string device, uint8_t port, Handler handler);

  static void prove(const std::string& device, uint8_t port);
  bool wanted(const bpf_program* program) const;
  void load();
  void attach();
  static int on_report(void* context, void* report, size_t size);

  std::string_view prefix_;  // of the names of its programs
  ReportedDevices devices_;
  uint8_t port_;
  Handler handler_;
  uint64_t lost_ = 0;
  std::exception_ptr failure_;  // of on_report(), which must not throw through libbpf
  std::unique_ptr<bpf_object, Release> object_;
  std::vector<std::unique_ptr<bpf_link, Release>> links_;
  std::unique_ptr<ring_buffer, Release> ring_;
};

template <size_t size>
std::string text_of(const char (&field)[size]) {
  return {field, strnlen(field, size)};
}

}  // namespace mcscope::capture
