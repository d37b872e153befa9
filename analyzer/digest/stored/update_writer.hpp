// Puts one recording's updates into event records.
#pragma once

#include "analyzer/digest/stored/coder.hpp"

namespace mcscope::analyzer {

class UpdateWriter {
 public:
  // It declares an interface of its own in `out`, which must be the file's `interface`th. `name` is of the
  // recording, and should differ from any other's that may end up in the same file.
  UpdateWriter(Buffer& out, uint32_t interface, std::string_view name);

  // `now` is the time that its ages count from.
  void append(Bytes update, Time now);

 private:
  Buffer& out_;
  uint32_t interface_;
  uint32_t id_;
  uint64_t serial_ = 0;
};

}  // namespace mcscope::analyzer
