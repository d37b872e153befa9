// OpenSM's QoS policy file, in its full form (levels and match rules) and its short one (qos-ulps).
#include <algorithm>

#include "analyzer/domains/qos/text/formats.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// "0x10, 0x20-0x2f"
bool read_pkeys(std::string_view list, PolicyRule& rule) {
  for (const std::string_view item : split(list, ',')) {
    const std::vector<std::string_view> ends = split(item, '-');
    const auto first = c_number(ends.front());
    const auto last = c_number(ends.back());
    if (ends.size() > 2 || !first || !last || std::max(*first, *last) > UINT16_MAX) return false;
    rule.pkeys.emplace_back(*first & kPartitionBits, *last & kPartitionBits);
  }
  return true;
}

class PolicyReader {
 public:
  PolicyReader(const TextInput& text, Complaints& complaints) : text_(text), complaints_(complaints) {}

  std::vector<PolicyRule> read() {
    for (index_ = 0; index_ < text_.lines.size(); ++index_) {
      const std::string line = plain_line(text_.lines[index_]);
      if (line.empty() || read_keyword(line) || block_ == Block::other) continue;
      const size_t colon = line.find(':');
      if (colon == std::string::npos) {
        complain(complaints_, text_, index_, "a colon is missing");
        continue;
      }
      const std::string_view key = trim(std::string_view(line).substr(0, colon));
      const std::string_view value = trim(std::string_view(line).substr(colon + 1));
      if (block_ == Block::level) read_level(key, value);
      if (block_ == Block::match) read_match(key, value);
      if (block_ == Block::ulps) read_ulp(key, value);
    }
    return ordered_rules();
  }

 private:
  enum class Block : uint8_t { other, level, match, ulps };

  struct Level {
    std::string name;
    PolicyRule rule;
  };
  struct Match {
    PolicyRule rule;
    std::string level;
    size_t level_index = 0;
  };

  bool read_keyword(std::string_view line) {
    if (line == "qos-level") {
      block_ = Block::level;
      levels_.emplace_back();
    } else if (line == "qos-match-rule") {
      block_ = Block::match;
      matches_.push_back({.rule = rule_here(), .level_index = index_});
    } else if (line == "qos-ulps") {
      block_ = Block::ulps;
    } else if (line.starts_with("end-")) {
      block_ = Block::other;
    } else {
      return false;
    }
    return true;
  }

  PolicyRule rule_here() const {
    return {.at = {text_.input, index_ + 1},
            .text = printable(plain_line(text_.lines[index_]).substr(0, 120))};
  }

  std::optional<PolicyRule> rule_giving(std::string_view value) {
    const auto sl = c_number(value);
    if (!sl || *sl >= kServiceLevels) {
      complain(complaints_, text_, index_, "the SL is not 0 to 15");
      return std::nullopt;
    }
    PolicyRule rule = rule_here();
    rule.sl = static_cast<uint8_t>(*sl);
    return rule;
  }

  void read_level(std::string_view key, std::string_view value) {
    if (key == "name") levels_.back().name = value;
    if (key == "sl") levels_.back().rule = rule_giving(value).value_or(PolicyRule{});
  }

  void read_match(std::string_view key, std::string_view value) {
    Match& match = matches_.back();
    if (key == "qos-level-name") {
      match.level = value;
      match.level_index = index_;
    } else if (key == "pkey") {
      const PolicyRule here = rule_here();
      match.rule.at = here.at;
      match.rule.text = here.text;
      if (read_pkeys(value, match.rule)) return;
      match.rule.conditional = true;
      complain(complaints_, text_, index_, "not a list of P_Keys");
    } else if (key != "use") {
      match.rule.conditional = true;
    }
  }

  // "ipoib, pkey 0x10 : 4"
  void read_ulp(std::string_view key, std::string_view value) {
    constexpr std::string_view kPkey = "pkey";
    auto rule = rule_giving(value);
    if (!rule) return;
    const size_t comma = key.find(',');
    const std::string_view protocol = trim(key.substr(0, comma));
    const std::string_view criterion = comma == std::string_view::npos ? "" : trim(key.substr(comma + 1));
    if (protocol == "default") {
      ulp_default_ = rule;
      return;
    }
    if (criterion.starts_with(kPkey)) {
      if (!read_pkeys(criterion.substr(kPkey.size()), *rule)) {
        return complain(complaints_, text_, index_, "not a list of P_Keys");
      }
    } else if (protocol == "ipoib") {
      rule->pkeys.emplace_back(kPartitionBits, kPartitionBits);
    } else {
      rule->conditional = true;
    }
    ulps_.push_back(*rule);
  }

  std::vector<PolicyRule> ordered_rules() {
    std::vector<PolicyRule> rules;
    for (Match& match : matches_) {
      const auto level = std::ranges::find(levels_, match.level, &Level::name);
      if (level == levels_.end()) {
        complain(complaints_, text_, match.level_index, "the rule names no qos-level of this file");
        continue;
      }
      match.rule.sl = level->rule.sl;
      match.rule.text += " -> " + printable(match.level.substr(0, 60));
      rules.push_back(match.rule);
    }
    rules.insert(rules.end(), ulps_.begin(), ulps_.end());
    const auto level = std::ranges::find(levels_, "default", &Level::name);
    if (level != levels_.end()) {
      rules.push_back(level->rule);
    } else if (ulp_default_) {
      rules.push_back(*ulp_default_);
    }
    return rules;
  }

  const TextInput& text_;
  Complaints& complaints_;
  size_t index_ = 0;
  Block block_ = Block::other;
  std::vector<Level> levels_;
  std::vector<Match> matches_;
  std::vector<PolicyRule> ulps_;
  std::optional<PolicyRule> ulp_default_;
};

}  // namespace

std::vector<PolicyRule> read_qos_policy(const TextInput& text, Complaints& complaints) {
  return PolicyReader(text, complaints).read();
}

}  // namespace mcscope::analyzer
