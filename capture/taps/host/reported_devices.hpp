// Tells by a report's device name whether it is about the recorded device, about another, or garbled.
#pragma once

#include <filesystem>
#include <set>
#include <string>

namespace mcscope::capture {

class ReportedDevices {
 public:
  explicit ReportedDevices(std::string recorded, const std::filesystem::path& sysfs = "/sys");

  // Throws Error if the host has no such device: then the probes read the wrong bytes, and their silence
  // about the recorded one proves nothing.
  bool is_recorded(const std::string& name);

 private:
  void list();

  std::string recorded_;
  std::filesystem::path folder_;
  bool some_hidden_;             // each network namespace sees only its own
  std::set<std::string> known_;  // also those that have gone, whose last reports may come later
};

}  // namespace mcscope::capture
