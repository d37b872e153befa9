// Keeps the switches' multicast tables from their SMPs. These are most of a busy SM's MADs, and nothing asks
// about the tables before the end, so they are worked in on another core.
#pragma once

#include <future>

#include "analyzer/domains/subnet/state/member_table.hpp"

namespace mcscope::analyzer {

class TableKeeper {
 public:
  void note(NodeId node, const wire::mad::MftBlock& block, bool written, Stamp now);
  // Moves the tables and their readings into the state. It comes before any table from text.
  void finish(SubnetState& fabric);

 private:
  struct Noted {
    Stamp now;
    NodeId node;
    bool written;
    wire::mad::MftBlock block;
  };

  void apply(const Noted& noted);

  std::vector<Noted> waiting_;
  // While there is `work_`, these three are its own.
  std::vector<Noted> batch_;
  std::vector<MulticastTable> tables_;  // by node
  TableReadings readings_;
  std::future<void> work_;  // last, since its destructor waits
};

}  // namespace mcscope::analyzer
