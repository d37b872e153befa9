#pragma once

#include "analyzer/domains/subnet/state/subnet_state.hpp"
#include "base/parallel.hpp"

namespace mcscope::analyzer {

// What `add(id, list)` appends for each group, in the groups' order. It is called on several cores.
template <class T, class Add>
std::vector<T> from_each_group(const SubnetState& fabric, const Add& add) {
  constexpr size_t kSlice = 512;
  const size_t groups = fabric.groups.size();
  std::vector<std::vector<T>> slices((groups + kSlice - 1) / kSlice);
  in_parallel(slices.size(), [&](size_t slice) {
    for (size_t id = slice * kSlice; id < std::min(groups, (slice + 1) * kSlice); ++id)
      add(static_cast<GroupId>(id), slices[slice]);
  });
  std::vector<T> all;
  for (std::vector<T>& slice : slices) std::ranges::move(slice, std::back_inserter(all));
  return all;
}

}  // namespace mcscope::analyzer
