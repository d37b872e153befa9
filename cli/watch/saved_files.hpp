// The folder of `watch --save`. It stays within its size, and only files with the names given here ever go.
#pragma once

#include <filesystem>
#include <vector>

#include "analyzer/live/update.hpp"
#include "base/bytes.hpp"

namespace mcscope::cli {

class SavedFiles {
 public:
  // Makes the folder. Throws Error if nothing can be written there.
  SavedFiles(std::filesystem::path folder, uint64_t size);

  // "mcscope-20261225T120000Z-3-fabric-loss.pcapng"
  static std::string name_for(const analyzer::IncidentChange& change);
  // Returns its path. Throws Error, and then leaves no part of it.
  std::string write(const std::string& name, const std::vector<Buffer>& parts) const;

 private:
  void make_room(uint64_t size) const;

  std::filesystem::path folder_;
  uint64_t size_;
};

}  // namespace mcscope::cli
