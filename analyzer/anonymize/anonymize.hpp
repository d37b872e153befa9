// A merged capture that can be given away: it leads to the same findings, and holds no payload, key, address
// or name of its originals. docs/sharing.md says what stays.
#pragma once

#include <functional>

#include "analyzer/anonymize/key.hpp"
#include "analyzer/core/analysis.hpp"
#include "base/descriptor.hpp"

namespace mcscope::analyzer {

struct AnonymizedCapture {
  Descriptor file;  // a temporary one
  uint64_t frames = 0;
  std::string options;      // that the analysis had, with aliases; as on a command line
  std::string left_out;     // the inputs that are no captures, by their kinds
  std::string differences;  // between its analysis and the originals'; empty if they agree
  std::string table;        // from aliases to what they stand for, which is not to be given away

  void copy_to(const std::function<void(Bytes)>& write) const;
};

// Reads the inputs again, and then analyses what it made of them. Throws Error.
AnonymizedCapture anonymized(const std::shared_ptr<const Analysis>& analysis,
                             const anonymize::SecretKey& key = anonymize::random_key());

}  // namespace mcscope::analyzer
