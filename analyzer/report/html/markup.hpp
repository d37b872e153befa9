// HTML that is safe by its type: text becomes markup only by being escaped.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace mcscope::analyzer::html {

using Attributes = std::initializer_list<std::pair<const char*, std::string>>;

class Markup {
 public:
  Markup() = default;
  Markup(std::string_view text);
  Markup(const std::string& text) : Markup(std::string_view(text)) {}
  Markup(const char* text) : Markup(std::string_view(text)) {}

  // For the page's own constants.
  static Markup trusted(std::string_view html);

  Markup& operator+=(const Markup& more) {
    html_ += more.html_;
    return *this;
  }
  friend Markup operator+(Markup left, const Markup& right) { return std::move(left += right); }

  bool empty() const { return html_.empty(); }
  const std::string& html() const { return html_; }

 private:
  std::string html_;
};

Markup element(const char* tag, Attributes attributes, const Markup& content);
Markup element(const char* tag, const Markup& content);
// An element with a class.
Markup styled(const char* tag, std::string style, const Markup& content);

}  // namespace mcscope::analyzer::html
