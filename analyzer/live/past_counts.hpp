// The faults that a watch has forgotten, as bare numbers, so that its ledger still counts from its start.
#pragma once

#include "analyzer/digest/digest.hpp"
#include "analyzer/live/update.hpp"

namespace mcscope::analyzer {

class PastCounts {
 public:
  // Takes what `before` counts and `after` no longer does. It drops the rows that `after` lacks.
  void add(const Analysis& before, const Analysis& after);
  void add_to(Analysis& analysis) const;
  std::map<std::string, uint64_t> joins_refused(const Analysis& analysis) const;

 private:
  using Key = std::tuple<StreamKey, std::string, PlaceKind, uint32_t, std::optional<uint32_t>, std::string>;
  static Key key_of(const Analysis& analysis, const Row& row);

  std::map<Key, Row> rows_;
  std::map<std::string, uint64_t> joins_refused_;
};

}  // namespace mcscope::analyzer
