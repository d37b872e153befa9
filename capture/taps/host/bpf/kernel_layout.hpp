// Where the members that the probes read lie, by the BTF of the module that each belongs to.
#pragma once

#include <array>
#include <filesystem>
#include <string>

#include "capture/taps/host/bpf/kernel_members.h"

namespace mcscope::capture {

class KernelLayout {
 public:
  using Places = std::array<member_place, MEMBER_COUNT>;

  // Throws Error if the kernel has no BTF.
  explicit KernelLayout(const std::filesystem::path& sysfs);

  // Throws Error if the programs with this prefix read a member whose place is not certain.
  Places places_for(std::string_view prefix) const;

 private:
  Places places_{};
  std::array<std::string, MEMBER_COUNT> failures_;
};

}  // namespace mcscope::capture
