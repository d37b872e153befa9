#include "capture/taps/host/reported_devices.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "capture/os/files.hpp"

namespace mcscope::capture {

ReportedDevices::ReportedDevices(std::string recorded, const std::filesystem::path& sysfs)
    : recorded_(std::move(recorded)),
      folder_(sysfs / "class/infiniband"),
      some_hidden_(read_text(sysfs / "module/ib_core/parameters/netns_mode").value_or("").starts_with('N')) {
  list();
}

void ReportedDevices::list() {
  for (std::string& name : names_in(folder_)) known_.insert(std::move(name));
}

bool ReportedDevices::is_recorded(const std::string& name) {
  if (known_.contains(name)) return name == recorded_;
  if (!std::filesystem::exists(folder_ / recorded_)) throw Error(recorded_ + " was renamed or removed");
  list();
  const bool readable =
      !name.empty() && std::ranges::all_of(name, [](char letter) { return letter > ' ' && letter <= '~'; });
  if (some_hidden_ && readable) known_.insert(name);
  // The bytes may be the kernel's addresses, and stay out of the file.
  if (!known_.contains(name))
    throw Error("a report names no RDMA device of this host, so the probes misread the kernel's structures");
  return name == recorded_;
}

}  // namespace mcscope::capture
