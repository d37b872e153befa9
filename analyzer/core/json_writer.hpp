// Writes the JSON report piece by piece. As one tree, a large fabric's would take gigabytes.
#pragma once

#include <functional>
#include <string>

#include "analyzer/core/json_values.hpp"

namespace mcscope::analyzer {

class JsonWriter {
 public:
  explicit JsonWriter(std::function<void(std::string_view)> sink) : sink_(std::move(sink)) {}

  void value(std::string_view key, const Json& value);
  template <class List, class Convert>
  void list(std::string_view key, const List& items, Convert convert) {
    begin_list(key);
    for (const auto& item : items) add(convert(item));
  }
  // The list ends at the next key.
  void begin_list(std::string_view key);
  void add(const Json& item);
  // For lists so long that a tree for each entry is too slow: the caller appends the entry's JSON text.
  std::string& add_text();
  void finish();

 private:
  void begin(std::string_view key);
  void end_list();
  void append(const Json& value, std::string_view line_start);

  std::function<void(std::string_view)> sink_;
  std::string text_ = "{";
  size_t keys_ = 0;
  std::optional<size_t> items_;  // of the open list
};

}  // namespace mcscope::analyzer
