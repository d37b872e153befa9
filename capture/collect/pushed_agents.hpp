// The files that `collect --push` copies to the hosts, one for each architecture.
#pragma once

#include <string>
#include <vector>

namespace mcscope::capture {

class PushedAgents {
 public:
  // Without paths, it finds the portable build. Throws Error.
  explicit PushedAgents(std::vector<std::string> paths);

  // The file's content, for an architecture as `uname -m` names it. Throws Error if there is none.
  std::string_view content_for(std::string_view architecture) const;

 private:
  struct File {
    std::string path;
    std::string architecture;  // empty for a script, which suits any
    std::string content;
  };

  std::vector<File> files_;
};

}  // namespace mcscope::capture
