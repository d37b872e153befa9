#include "analyzer/core/json_writer.hpp"

namespace mcscope::analyzer {

void JsonWriter::append(const Json& value, std::string_view line_start) {
  const std::string dumped = value.dump(2, ' ', false, Json::error_handler_t::replace);
  std::string_view rest = dumped;
  // Strings cannot hold a line break, so each is the layout's.
  for (size_t end; (end = rest.find('\n')) != std::string_view::npos; rest.remove_prefix(end + 1))
    (text_ += rest.substr(0, end)) += line_start;
  text_ += rest;
}

void JsonWriter::end_list() {
  if (items_) text_ += *items_ == 0 ? "]" : "\n  ]";
  items_.reset();
}

void JsonWriter::begin(std::string_view key) {
  end_list();
  ((text_ += keys_++ == 0 ? "\n  \"" : ",\n  \"") += key) += "\": ";
}

void JsonWriter::value(std::string_view key, const Json& value) {
  begin(key);
  append(value, "\n  ");
}

void JsonWriter::begin_list(std::string_view key) {
  begin(key);
  text_ += '[';
  items_ = 0;
}

std::string& JsonWriter::add_text() {
  constexpr size_t kPiece = 1 << 16;
  if (text_.size() >= kPiece) {
    sink_(text_);
    text_.clear();
  }
  return text_ += items_.value()++ == 0 ? "\n    " : ",\n    ";
}

void JsonWriter::add(const Json& item) {
  add_text();
  append(item, "\n    ");
}

void JsonWriter::finish() {
  end_list();
  sink_(text_ += "\n}\n");
}

}  // namespace mcscope::analyzer
