// The taps of host evidence. docs/host-evidence.md says what each records and needs.
#pragma once

#include <filesystem>

#include "capture/taps/tap.hpp"

namespace mcscope::capture {

std::unique_ptr<Tap> open_tables_tap(const TapOptions& options, Recorder& recorder);
std::unique_ptr<Tap> open_counters_tap(const TapOptions& options, Recorder& recorder);
// `folder` is the port's in sysfs.
std::unique_ptr<Tap> open_counters_tap_in(const std::filesystem::path& folder, const TapOptions& options,
                                          Recorder& recorder);
std::unique_ptr<Tap> open_ip_groups_tap(const TapOptions& options, Recorder& recorder);
std::unique_ptr<Tap> open_sockets_tap(const TapOptions& options, Recorder& recorder);

// What the module `probes` exports.
using OpenHostTap = void(std::string_view name, const TapOptions& options, Recorder& recorder,
                         std::unique_ptr<Tap>& opened);

}  // namespace mcscope::capture
