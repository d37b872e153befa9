#include "analyzer/report/html/markup.hpp"

#include "base/text.hpp"

namespace mcscope::analyzer::html {

Markup::Markup(std::string_view text) {
  for (const char letter : printable(text)) {
    switch (letter) {
      case '&': html_ += "&amp;"; break;
      case '<': html_ += "&lt;"; break;
      case '>': html_ += "&gt;"; break;
      case '"': html_ += "&quot;"; break;
      default: html_ += letter;
    }
  }
}

Markup Markup::trusted(std::string_view html) {
  Markup markup;
  markup.html_ = html;
  return markup;
}

Markup element(const char* tag, Attributes attributes, const Markup& content) {
  std::string html = std::string("<") + tag;
  for (const auto& [name, value] : attributes)
    html += std::string(" ") + name + "=\"" + Markup(value).html() + '"';
  return Markup::trusted(html + '>' + content.html() + "</" + tag + '>');
}

Markup element(const char* tag, const Markup& content) { return element(tag, {}, content); }

Markup styled(const char* tag, std::string style, const Markup& content) {
  return element(tag, {{"class", std::move(style)}}, content);
}

}  // namespace mcscope::analyzer::html
