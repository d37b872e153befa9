#include "analyzer/overview/labels.hpp"

#include <algorithm>
#include <set>
#include <tuple>

namespace mcscope::analyzer {
namespace {

constexpr const char* kSeparators = "-_. :;/";

using WordKey = std::pair<bool, std::string>;

struct Word {
  std::string separator;  // before it
  std::string text;
  bool in_domain = false;

  WordKey key() const { return {in_domain, text}; }
};
using Words = std::vector<Word>;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// A number or an address has none.
bool has_word(const std::string& text) {
  const std::string digits = std::ranges::count(text, ':') > 1 ? "0123456789abcdef" : "0123456789";
  return text.find_first_not_of(digits + kSeparators) != std::string::npos;
}

Words words_of(const std::string& name) {
  Words words;
  bool in_domain = false;
  for (size_t at = 0; at < name.size();) {
    const size_t start = std::min(name.find_first_not_of(kSeparators, at), name.size());
    const size_t end = std::min(name.find_first_of(kSeparators, start), name.size());
    const std::string separator = name.substr(at, start - at);
    in_domain = !words.empty() && (separator == "." || (in_domain && separator == "-"));
    words.push_back({separator, name.substr(start, end - start), in_domain});
    at = end;
  }
  return words;
}

std::string joined(const Words& words) {
  std::string text;
  for (const Word& word : words) text += (text.empty() ? "" : word.separator) + word.text;
  return text;
}

// Names that differ only in their numbers count as long together, so that they still form a range.
std::map<std::string, Words> long_names(const std::vector<std::string>& names, size_t room) {
  const auto family_of = [](std::string name) {
    std::erase_if(name, is_digit);
    return name;
  };
  std::set<std::string> families;
  for (const std::string& name : names) {
    if (name.size() > room && has_word(name)) families.insert(family_of(name));
  }
  std::map<std::string, Words> found;
  for (const std::string& name : names) {
    if (families.contains(family_of(name))) found[name] = words_of(name);
  }
  return found;
}

struct SharedWord {
  WordKey key;
  size_t position = 0;
  std::set<std::string> names;
};

// In the order in which they go. A word stays if it is all that tells two names apart, or if it has a number
// that not all of them share.
std::vector<SharedWord> spare_words(const std::map<std::string, Words>& names) {
  std::map<WordKey, SharedWord> all;
  std::map<std::string, std::set<WordKey>> by_rest;
  for (const auto& [name, words] : names) {
    size_t offset = 0;
    for (size_t at = 0; at < words.size(); ++at) {
      const Word& word = words[at];
      all.try_emplace(word.key(), SharedWord{word.key(), at}).first->second.names.insert(name);
      offset += word.separator.size();
      by_rest[std::string(name).replace(offset, word.text.size(), "*")].insert(word.key());
      offset += word.text.size();
    }
  }
  for (const auto& [rest, keys] : by_rest) {
    if (keys.size() == 1) continue;
    for (const WordKey& key : keys) all.erase(key);
  }
  std::vector<SharedWord> spare;
  for (auto& [key, word] : all) {
    const bool shared = key.first || word.names.size() > 1;
    if (word.names.size() == names.size() || (shared && std::ranges::none_of(key.second, is_digit)))
      spare.push_back(std::move(word));
  }
  std::ranges::stable_sort(spare, {}, [](const SharedWord& word) {
    return std::tuple(!word.key.first, -std::ssize(word.names), word.position);
  });
  return spare;
}

}  // namespace

Labels::Labels(const std::vector<std::string>& names, size_t room) {
  std::map<std::string, Words> kept = long_names(names, room);
  if (kept.empty()) return;
  // Whole names stay taken, so that no label reads as another's name.
  std::set<std::string> taken(names.begin(), names.end());
  for (const SharedWord& spare : spare_words(kept)) {
    const auto fits = [&](const std::string& name) { return of(name).size() <= room; };
    if (!spare.key.first && std::ranges::all_of(spare.names, fits)) continue;
    std::map<std::string, std::pair<std::string, Words>> shorter;  // by label
    for (const std::string& name : spare.names) {
      Words words = kept[name];
      std::erase_if(words, [&](const Word& word) { return word.key() == spare.key; });
      const std::string label = joined(words);
      if (has_word(label) && !taken.contains(label)) shorter[label] = {name, std::move(words)};
    }
    if (shorter.size() != spare.names.size()) continue;
    for (auto& [label, entry] : shorter) {
      taken.insert(labels_[entry.first] = label);
      kept[entry.first] = std::move(entry.second);
    }
  }
}

std::string Labels::of(const std::string& name) const {
  const auto found = labels_.find(name);
  return found == labels_.end() ? name : found->second;
}

std::vector<std::string> Labels::of_each(std::vector<std::string> names) const {
  for (std::string& name : names) name = of(name);
  return names;
}

}  // namespace mcscope::analyzer
