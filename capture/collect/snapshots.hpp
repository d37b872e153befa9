// What an InfiniBand fabric says of its tables and its ports' counters, before and after the captures.
#pragma once

#include <functional>

#include "capture/collect/collect.hpp"

namespace mcscope::capture {

// One of the hosts asks, and only reads. A failure is shown, and ends nothing else.
class FabricSnapshots {
 public:
  // `interrupts` counts the user's requests to stop.
  FabricSnapshots(const CollectPlan& plan, std::function<int()> interrupts);

  // Does nothing visible where the port is not InfiniBand.
  void take_before();
  // From the same host, if the first was taken.
  void take_after();

  const std::vector<std::string>& files() const { return files_; }

 private:
  bool take(const Host& host, const std::string& moment);

  CollectPlan plan_;
  std::function<int()> interrupts_;
  const Host* asker_ = nullptr;
  std::vector<std::string> files_;
};

}  // namespace mcscope::capture
