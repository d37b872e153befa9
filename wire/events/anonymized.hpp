#pragma once

#include "wire/event.hpp"

namespace mcscope::wire {

// The last record of a file that `merge --anonymize` wrote: what its reader could not know otherwise.
struct Anonymized {
  static constexpr uint16_t kType = 19;
  static constexpr std::string_view kName = "anonymized";

  std::string options;      // with which the originals were analysed, as on a command line
  std::string left_out;     // the inputs that it does not hold
  std::string differences;  // between its results and the originals'

  void fields(FieldVisitor& visit) {
    visit(1, "options", options), visit(2, "left_out", left_out), visit(3, "differences", differences);
  }
};

}  // namespace mcscope::wire
