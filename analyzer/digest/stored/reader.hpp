// Reads the stored digests of one input back into recordings.
#pragma once

#include <map>

#include "analyzer/digest/file_digester.hpp"
#include "wire/events/digest.hpp"

namespace mcscope::analyzer {

class StoredDigests {
 public:
  StoredDigests(InputId id, const InputFile& file, const Options& options, Spool& spool);
  ~StoredDigests();

  // Throws Error for a later version, past a limit, and where the options ask for what is not there.
  void add(const wire::DigestPart& part, const wire::ReadFrame& frame, Time time,
           const wire::InterfaceInfo& interface);
  // Throws Error if a file that was written in one go is not whole.
  void note_end(bool following);

  // What each capture that it was made of would have given.
  const std::vector<std::unique_ptr<FileDigester>>& captures() const { return captures_; }

 private:
  class Recording;

  InputId id_;
  const InputFile& file_;
  const Options& options_;
  Spool& spool_;
  std::vector<std::unique_ptr<FileDigester>> captures_;
  std::vector<std::unique_ptr<Recording>> recordings_;
  std::map<uint32_t, Recording*> by_id_;
};

}  // namespace mcscope::analyzer
