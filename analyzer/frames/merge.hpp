// Writes an analysis's captures as one pcapng file, on the common clock, with findings as packet comments.
#pragma once

#include <functional>

#include "analyzer/core/analysis.hpp"
#include "wire/frame.hpp"

namespace mcscope::analyzer {

// Stands between the inputs and the file: no name or frame gets there but through it. Comments then hold only
// a code and its title, and the times and ports that a tap wrote into frames become the file's own.
class MergeFilter {
 public:
  virtual ~MergeFilter() = default;

  virtual std::string point_name(const std::string& name) = 0;
  virtual std::string interface_name(std::string_view name) = 0;
  // The result is valid until the next call.
  virtual wire::Frame frame(const wire::Frame& original, FrameRef at) = 0;
  // An event record for the end, asked for once all the rest has been written.
  virtual Buffer last_record() = 0;
};

// Reads the inputs again, so they must be files. Returns the number of frames. Throws Error.
uint64_t merge(const std::shared_ptr<const Analysis>& analysis, const std::function<void(Bytes)>& write,
               MergeFilter* filter = nullptr);

}  // namespace mcscope::analyzer
