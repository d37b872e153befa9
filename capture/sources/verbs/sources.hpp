#pragma once

#include "capture/sources/verbs/port.hpp"

namespace mcscope::capture::verbs {

// Each throws Error, saying why not and what would work.
std::unique_ptr<Source> open_sniffer(const Port& port, const SourceOptions& options);
std::unique_ptr<Source> open_mirror(const Port& port, const SourceOptions& options);
std::unique_ptr<Source> open_following_mirror(const Port& port, const SourceOptions& options);
std::unique_ptr<Source> open_ibdump(const Port& port, const SourceOptions& options);

struct Lack {
  std::string problem;
  std::string fix;
};

// What keeps this port from taking a sniffer rule, as far as can be told without installing one.
std::optional<Lack> sniffer_lack(const Port& port);

}  // namespace mcscope::capture::verbs
