// OpenSM's partitions.conf: "NAME=PKEY, FLAG, ... : MEMBERS;", where members may be "mgid=GID, FLAG, ..."
// lines.
#include <algorithm>
#include <map>
#include <set>

#include "analyzer/domains/qos/text/formats.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

struct Setting {
  std::string_view name;
  std::string_view value;
};

std::vector<Setting> settings_of(std::string_view list) {
  std::vector<Setting> settings;
  for (const std::string_view item : split(list, ',')) {
    const size_t equals = item.find('=');
    settings.push_back({trim(item.substr(0, equals)), equals == std::string_view::npos
                                                          ? std::string_view()
                                                          : trim(item.substr(equals + 1))});
  }
  return settings;
}

bool has_flag(const std::vector<Setting>& settings) {
  constexpr std::string_view kFlags[] = {"ipoib", "indx0", "defmember", "rate",   "mtu",
                                         "sl",    "scope", "q_key",     "tclass", "flowlabel"};
  return std::any_of(settings.begin() + 1, settings.end(), [&](const Setting& setting) {
    return std::ranges::count(kFlags, setting.name.substr(0, setting.name.find_first_of(" \t"))) != 0;
  });
}

bool has_name(const std::vector<Setting>& settings) {
  return settings.front().name.find_first_of(" \t") == std::string_view::npos;
}

// Other tools' lines have a colon too, so the shape of the definition must tell.
bool is_definition(const std::vector<Setting>& settings) {
  return has_name(settings) &&
         (has_flag(settings) || (settings.size() == 1 && c_number(settings.front().value)));
}

class PartitionReader {
 public:
  PartitionReader(const TextInput& text, Complaints& complaints) : text_(text), complaints_(complaints) {}

  std::vector<PartitionLine> read() {
    if (std::ranges::none_of(text_.lines, names_members)) return {};
    for (index_ = 0; index_ < text_.lines.size(); ++index_) {
      std::string line = plain_line(text_.lines[index_]);
      line.erase(0, line.find_first_not_of("> "));  // a mail's quote marks
      const std::vector<std::string_view> statements = split(line, ';');
      for (size_t number = 0; number < statements.size(); ++number) {
        if (number != 0) pkey_.reset(), open_ = false;
        read_statement(trim(statements[number]), number + 1 < statements.size());
      }
    }
    if (lines_.empty()) return {};
    for (const auto& [index, problem] : doubtful_) complain(complaints_, text_, index, problem);
    return std::move(lines_);
  }

 private:
  static bool names_members(const std::string& line) {
    const std::string plain = plain_line(line);
    return plain.ends_with(';') || plain.find("=full") != std::string::npos ||
           plain.find("=limi") != std::string::npos;
  }

  // Members follow their definition's colon on any line; anything else of this shape has lost it.
  void read_without_colon(const std::vector<Setting>& settings, bool ended) {
    const bool names_a_pkey = !open_ && ended && !settings.front().value.empty();
    if (!has_name(settings) || !(has_flag(settings) || names_a_pkey)) return;
    doubtful_.emplace_back(index_, "the colon between the definition and its members is missing");
    pkey_.reset();
    open_ = true;
  }

  void read_statement(std::string_view statement, bool ended) {
    if (statement.starts_with("mgid")) return read_group(statement);
    const size_t colon = statement.find(':');
    const std::vector<Setting> settings = settings_of(statement.substr(0, colon));
    if (settings.front().name == "defmember") return;
    if (colon == std::string_view::npos) return read_without_colon(settings, ended);
    open_ = true;
    if (!is_definition(settings)) {
      if (!pkey_ && !settings.front().value.empty())
        doubtful_.emplace_back(index_, "not a partition's definition");
      return;
    }

    const Setting& partition = settings.front();
    const std::string name(partition.name);
    // OpenSM takes a name that begins with a digit for the P_Key.
    const bool numbered = !partition.value.empty() || name.find_first_of("0123456789") == 0;
    const auto pkey = numbered ? c_number(partition.value.empty() ? partition.name : partition.value) : 0;
    pkey_.reset();
    if (!pkey || *pkey > UINT16_MAX)
      return complain(complaints_, text_, index_, "the P_Key is not a 16-bit number");
    const bool given = (*pkey & kPartitionBits) != 0;
    const bool made_up = !given && !pkeys_.contains(name);
    pkey_ = given     ? static_cast<uint16_t>(*pkey & kPartitionBits)
            : made_up ? first_free_pkey()
                      : pkeys_[name];
    pkeys_.try_emplace(name, *pkey_);
    taken_.insert(*pkey_);
    const size_t added = lines_.size();
    add(settings, std::nullopt);
    if (made_up && added < lines_.size()) lines_[added].unnumbered = printable(as_spelt(name));
    if (const auto rest = trim(statement.substr(colon + 1)); rest.starts_with("mgid")) read_group(rest);
  }

  // What OpenSM gives a new partition that has none.
  uint16_t first_free_pkey() {
    while (next_pkey_ < kPartitionBits - 1 && taken_.contains(next_pkey_)) ++next_pkey_;
    return next_pkey_;
  }

  // The statements are in lower case.
  std::string as_spelt(const std::string& name) const {
    const std::string line(trim(as_written(text_.lines[index_])));
    const size_t at = plain_line(line).find(name);
    return at == std::string::npos ? name : line.substr(at, name.size());
  }

  void read_group(std::string_view statement) {
    if (!pkey_) return;
    const std::vector<Setting> settings = settings_of(statement);
    const auto mgid = Gid::parse(settings.front().value);
    if (!mgid) return complain(complaints_, text_, index_, "the MGID cannot be read");
    add(settings, mgid);
  }

  void add(const std::vector<Setting>& settings, std::optional<Gid> mgid) {
    PartitionLine line{.pkey = pkey_.value_or(0),
                       .mgid = mgid,
                       .at = {text_.input, index_ + 1},
                       .text = printable(trim(text_.lines[index_]).substr(0, 120))};
    for (const Setting& setting : std::span(settings).subspan(1)) {
      line.ipoib |= setting.name == "ipoib";
      if (setting.name != "sl") continue;
      const auto sl = c_number(setting.value);
      if (!sl || *sl >= kServiceLevels) return complain(complaints_, text_, index_, "the SL is not 0 to 15");
      line.sl = static_cast<uint8_t>(*sl);
    }
    lines_.push_back(std::move(line));
  }

  const TextInput& text_;
  Complaints& complaints_;
  size_t index_ = 0;
  bool open_ = false;                                                   // members may follow
  std::optional<uint16_t> pkey_;                                        // of the definition that is open
  std::map<std::string, uint16_t> pkeys_{{"default", kPartitionBits}};  // by name
  std::set<uint16_t> taken_;
  uint16_t next_pkey_ = 1;
  std::vector<PartitionLine> lines_;
  // Faults only if the text turns out to be of this format.
  std::vector<std::pair<size_t, std::string_view>> doubtful_;
};

}  // namespace

std::vector<PartitionLine> read_partitions(const TextInput& text, Complaints& complaints) {
  return PartitionReader(text, complaints).read();
}

}  // namespace mcscope::analyzer
