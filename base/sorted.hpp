// Sorted vectors as sets.
#pragma once

#include <algorithm>
#include <vector>

namespace mcscope {

template <class T>
void sort_unique(std::vector<T>& list) {
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

template <class T>
void unite(std::vector<T>& sorted, const std::vector<T>& more) {
  std::vector<T> both;
  std::ranges::set_union(sorted, more, std::back_inserter(both));
  sorted = std::move(both);
}

}  // namespace mcscope
