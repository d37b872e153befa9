// Lists of groups and members: saquery's records, opensm-sa.dump, and IPoIB's debugfs file.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/domains/subnet/text/reading.hpp"

namespace mcscope::analyzer::fabric_text {
namespace {

namespace component = wire::mad::component;

// The named values of one record, which remembers the first that could not be read.
class Fields {
 public:
  explicit Fields(uint64_t line) : line_(line) {}

  void add(uint64_t line, std::string name, std::string_view value) {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    values_.try_emplace(name, line, value);
  }
  uint64_t line() const { return line_; }
  bool has(const std::string& name) const { return values_.contains(name); }
  std::string text(const std::string& name) const { return has(name) ? values_.at(name).second : ""; }

  template <class Number>
  Number number(const std::string& name) {
    const std::string value = text(name);
    Scanner scan(value);
    const auto found = value.starts_with("0x") ? scan.hex(std::numeric_limits<Number>::max()) : std::nullopt;
    if (!found) reject(name, "is not a hexadecimal number of its size");
    return static_cast<Number>(found.value_or(0));
  }
  Gid gid(const std::string& name) {
    const std::string value = text(name);
    const auto found = Scanner(value).gid();
    if (!found) reject(name, "is not a GID");
    return found.value_or(Gid{});
  }
  bool yes(const std::string& name) {
    if (text(name) != "yes" && text(name) != "no") reject(name, "is neither yes nor no");
    return text(name) == "yes";
  }

  void reject(const std::string& name, std::string_view cause) {
    if (fault_) return;
    fault_ = has(name) ? Value{values_.at(name).first, fmt::format("{} \"{}\" {}", name, text(name), cause)}
                       : Value{line_, "the record that starts here has no " + name};
  }
  // Warns if not.
  bool sound(Reading& reading) const {
    if (fault_) reading.warn(fault_->first, fault_->second + ", so the record is left out");
    return !fault_;
  }

 private:
  using Value = std::pair<uint64_t, std::string>;  // with its line

  uint64_t line_;
  std::map<std::string, Value> values_;
  std::optional<Value> fault_;
};

FabricFacts::Group group_of(Fields& fields) {
  FabricFacts::Group group{.line = fields.line()};
  wire::mad::McMember& record = group.record;
  record.mgid = fields.gid("mgid");
  if (record.mgid.bytes[0] != 0xff) fields.reject("mgid", "is not a multicast GID");
  record.mlid = fields.number<uint16_t>("mlid");
  if (!wire::mad::is_mlid(record.mlid)) fields.reject("mlid", "is not a multicast LID");

  const auto optional = [&]<class Number>(const char* name, uint64_t bits, Number& member) {
    if (!fields.has(name)) return;
    member = fields.number<Number>(name);
    group.given |= bits;
  };
  optional("qkey", component::kQkey, record.qkey);
  optional("pkey", component::kPkey, record.pkey);
  optional("tclass", component::kTrafficClass, record.traffic_class);
  optional("sl", component::kSl, record.sl);
  optional("flowlabel", component::kFlowLabel, record.flow_label);
  optional("hoplimit", component::kHopLimit, record.hop_limit);
  optional("mtu", component::kMtu, record.mtu);
  optional("rate", component::kRate, record.rate);
  // The top two bits are the selector, which in a group's own record means nothing.
  record.mtu &= 0x3f;
  record.rate &= 0x3f;
  if (fields.has("sl_flow_hop")) {
    uint32_t packed = 0;
    optional("sl_flow_hop", component::kSl | component::kFlowLabel | component::kHopLimit, packed);
    record.sl = static_cast<uint8_t>(packed >> 28);
    record.flow_label = packed >> 8 & 0xfffff;
    record.hop_limit = static_cast<uint8_t>(packed);
  }
  if (record.sl > 15) fields.reject("sl", "is not a service level");
  return group;
}

// saquery prints "name.......value".
std::optional<std::pair<std::string, std::string_view>> dotted_field(std::string_view text) {
  const size_t dots = text.find("...");
  if (dots == 0 || dots == std::string_view::npos || text.find_first_of(" \t") < dots) return std::nullopt;
  return std::pair{std::string(text.substr(0, dots)),
                   text.substr(std::min(text.find_first_not_of(". ", dots), text.size()))};
}

class SaRecordReader {
 public:
  explicit SaRecordReader(Reading& reading) : reading_(reading) {}

  void read(const Line& line) {
    const auto field = dotted_field(line.text);
    const bool heading = line.text.starts_with("MCMember") && line.text.ends_with("dump:");
    // A paste may lack the heading.
    const bool starts = heading || (field && field->first == "MGID" && (!record_ || record_->has("mgid")));
    if (starts || !field) finish();
    if (starts) {
      reading_.recognise("saquery");
      record_.emplace(line.number);
    }
    if (!field || !record_) return;
    // No record ends with one of these, so where the text does, the value may have lost digits.
    static const std::set<std::string> inner{"ScopeState", "Mtu", "mtu", "Rate", "rate", "pkey", "qkey"};
    if (&line == &reading_.lines().back() && inner.contains(field->first)) {
      return reading_.warn(line.number, "the text ends inside a record, so this value is left out");
    }
    record_->add(line.number, field->first, field->second);
  }

  void finish() {
    if (!record_) return;
    Fields fields = *std::exchange(record_, std::nullopt);
    const FabricFacts::Group group = group_of(fields);
    FabricFacts::Member member{.line = fields.line(), .mgid = group.record.mgid};
    if (fields.has("portgid") || fields.has("joinstate")) member.port_gid = fields.gid("portgid");
    if (!member.port_gid.empty()) {
      member.join_state = fields.number<uint8_t>(fields.has("scopestate") ? "scopestate" : "joinstate") & 0xf;
      if (fields.text("nodedescription") != "<unknown>") member.description = fields.text("nodedescription");
    }
    if (!fields.sound(reading_)) return;
    if (listed_.emplace(group.record.mgid, group.record.mlid, group.given).second) {
      reading_.facts.groups.push_back(group);
    }
    if (!member.port_gid.empty() && member.join_state != 0) reading_.facts.members.push_back(member);
  }

 private:
  Reading& reading_;
  std::optional<Fields> record_;
  std::set<std::tuple<Gid, uint16_t, uint64_t>> listed_;  // each member's record repeats its group
};

bool is_assignment(std::string_view word) {
  const size_t equals = word.find("=0x");
  return equals != 0 && equals != std::string_view::npos;
}

// The name=value words of the line at `index`, and of those that a mail program wrapped it onto.
Fields assignments(const std::vector<Line>& lines, size_t& index) {
  Fields fields(lines[index].number);
  while (true) {
    Scanner scan(lines[index].text);
    for (std::string_view word = scan.word(); !word.empty(); word = scan.word()) {
      const size_t equals = word.find('=');
      if (equals == std::string_view::npos) continue;
      fields.add(lines[index].number, std::string(word.substr(0, equals)), word.substr(equals + 1));
    }
    if (fields.has("proxy_join") || index + 1 == lines.size()) break;
    if (!is_assignment(Scanner(lines[index + 1].text).word())) break;
    ++index;
  }
  // It comes last, so it shows that no value was cut.
  if (!fields.has("proxy_join")) fields.reject("proxy_join", "");
  return fields;
}

}  // namespace

void read_sa_records(Reading& reading) {
  SaRecordReader reader(reading);
  for (const Line& line : reading.lines()) reader.read(line);
  reader.finish();
}

void read_sa_dump(Reading& reading) {
  std::vector<FabricFacts::Group>& groups = reading.facts.groups;
  enum class Above : uint8_t { nothing, group, damaged_group } above = Above::nothing;
  const std::vector<Line>& lines = reading.lines();
  for (size_t index = 0; index < lines.size(); ++index) {
    const Line& line = lines[index];
    Scanner scan(line.text);
    if (scan.take("MC") && scan.take("Group") && scan.take("0x")) {
      reading.recognise("opensm-sa.dump");
      Fields fields = assignments(lines, index);
      FabricFacts::Group group = group_of(fields);  // its port_gid is the creator's, who may have left
      group.well_known = scan.seek("(well known)");
      above = fields.sound(reading) ? Above::group : Above::damaged_group;
      if (above == Above::group) groups.push_back(group);
    } else if (line.text.starts_with("mcm_port:")) {
      reading.recognise("opensm-sa.dump");
      Fields fields = assignments(lines, index);
      const Gid port = fields.gid("port_gid");
      const uint8_t state = fields.number<uint8_t>("scope_state") & 0xf;
      if (above == Above::nothing) reading.warn(line.number, "this member has no MC Group line above it");
      if (above == Above::group && fields.sound(reading))
        reading.facts.members.push_back({line.number, groups.back().record.mgid, port, state});
    } else {
      // Whatever stands here, the members below may be another group's.
      above = Above::nothing;
    }
  }
}

void read_ipoib_groups(Reading& reading) {
  const std::vector<Line>& lines = reading.lines();
  for (size_t index = 0; index + 1 < lines.size(); ++index) {
    if (!lines[index].text.starts_with("GID: ff") || !lines[index + 1].text.starts_with("created:")) continue;
    reading.recognise("IPoIB debugfs");
    Fields fields(lines[index].number);
    for (size_t at = index; at < lines.size() && (at == index || !lines[at].text.starts_with("GID:")); ++at) {
      Scanner scan(lines[at].text);
      const std::string_view name = scan.word();
      if (!name.ends_with(':')) break;
      fields.add(lines[at].number, std::string(name.substr(0, name.size() - 1)), scan.rest());
    }
    const FabricFacts::IpoibJoin join{fields.line(), fields.gid("gid"), fields.yes("complete"),
                                      fields.yes("send_only")};
    if (fields.sound(reading)) reading.facts.ipoib_joins.push_back(join);
  }
}

}  // namespace mcscope::analyzer::fabric_text
