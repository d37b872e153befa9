#pragma once

#include "capture/sources/source.hpp"

namespace mcscope::capture {

// A pcap filter expression for the kernel. It admits all that the pipeline may want; empty admits everything.
std::string kernel_filter(const SourceOptions& options, wire::LinkType link);

}  // namespace mcscope::capture
