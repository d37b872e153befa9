// OpenSM's partitions.conf: "NAME=PKEY, FLAG, ... : MEMBERS;", where members may be "mgid=GID, FLAG, ..."
// lines.
#include <algorithm>

#include "analyzer/text/qos/formats.hpp"
#include "wire/text.hpp"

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

// Other tools' lines have a colon too, so the shape of the definition must tell.
bool is_definition(const std::vector<Setting>& settings) {
  constexpr std::string_view kFlags[] = {"ipoib", "indx0", "defmember", "rate",   "mtu",
                                         "sl",    "scope", "q_key",     "tclass", "flowlabel"};
  const auto is_flag = [&](const Setting& setting) { return std::ranges::count(kFlags, setting.name) != 0; };
  if (settings.front().name.find_first_of(" \t") != std::string_view::npos) return false;
  return std::any_of(settings.begin() + 1, settings.end(), is_flag) ||
         (settings.size() == 1 && c_number(settings.front().value));
}

class PartitionReader {
 public:
  PartitionReader(const TextInput& text, Complaints& complaints) : text_(text), complaints_(complaints) {}

  std::vector<PartitionLine> read() {
    if (std::ranges::none_of(text_.lines, names_members)) return {};
    for (index_ = 0; index_ < text_.lines.size(); ++index_) {
      const std::string line = plain_line(text_.lines[index_]);
      const std::vector<std::string_view> statements = split(line, ';');
      for (size_t number = 0; number < statements.size(); ++number) {
        if (number != 0) pkey_.reset();
        read_statement(trim(statements[number]));
      }
    }
    if (lines_.empty()) return {};
    for (const size_t index : doubtful_) complain(complaints_, text_, index, "not a partition's definition");
    return std::move(lines_);
  }

 private:
  static bool names_members(const std::string& line) {
    const std::string plain = plain_line(line);
    return plain.ends_with(';') || plain.find("=full") != std::string::npos ||
           plain.find("=limi") != std::string::npos;
  }

  void read_statement(std::string_view statement) {
    if (statement.starts_with("mgid")) return read_group(statement);
    const size_t colon = statement.find(':');
    if (colon == std::string_view::npos) return;
    const std::vector<Setting> settings = settings_of(statement.substr(0, colon));
    if (settings.front().name == "defmember") return;
    if (!is_definition(settings)) {
      if (!pkey_ && !settings.front().value.empty()) doubtful_.push_back(index_);
      return;
    }

    const Setting& partition = settings.front();
    const auto pkey = partition.value.empty() && partition.name == "default"
                          ? std::optional<uint64_t>(kPartitionBits)
                          : c_number(partition.value);
    pkey_.reset();
    if (pkey && *pkey <= UINT16_MAX) {
      pkey_ = static_cast<uint16_t>(*pkey & kPartitionBits);
      add(settings, std::nullopt);
    } else if (!partition.value.empty()) {  // without one, OpenSM makes up a P_Key that the file cannot tell
      complain(complaints_, text_, index_, "the P_Key is not a 16-bit number");
    }
    if (const auto rest = trim(statement.substr(colon + 1)); rest.starts_with("mgid")) read_group(rest);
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
  std::optional<uint16_t> pkey_;  // of the definition that is open
  std::vector<PartitionLine> lines_;
  std::vector<size_t> doubtful_;  // faults only if the text turns out to be of this format
};

}  // namespace

std::vector<PartitionLine> read_partitions(const TextInput& text, Complaints& complaints) {
  return PartitionReader(text, complaints).read();
}

}  // namespace mcscope::analyzer
