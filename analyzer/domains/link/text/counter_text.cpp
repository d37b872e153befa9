#include "analyzer/domains/link/text/counter_text.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/named_values.hpp"
#include "analyzer/core/scanner.hpp"
#include "base/text.hpp"
#include "wire/counter_names.hpp"
#include "wire/mad/counters.hpp"

namespace mcscope::analyzer {
namespace {

using FabricReading = PastedCounters::FabricReading;
using wire::mad::CounterField;
using wire::mad::kCounterFields;

// The names of older tools and of ibdiagnet.
std::string_view specified_name(std::string_view name) {
  static const std::map<std::string_view, std::string_view> kOlder{
      {"SymbolErrors", "SymbolErrorCounter"},
      {"LinkRecovers", "LinkErrorRecoveryCounter"},
      {"LinkDowned", "LinkDownedCounter"},
      {"RcvErrors", "PortRcvErrors"},
      {"XmtDiscards", "PortXmitDiscards"},
      {"XmtConstraintErrors", "PortXmitConstraintErrors"},
      {"RcvConstraintErrors", "PortRcvConstraintErrors"},
      {"LinkIntegrityErrors", "LocalLinkIntegrityErrors"},
      {"ExcBufOverrunErrors", "ExcessiveBufferOverrunErrors"},
      {"XmtWait", "PortXmitWait"}};
  const auto found = kOlder.find(name);
  return found == kOlder.end() ? name : found->second;
}

const CounterField* field_named(std::string_view name) {
  const auto* found = std::ranges::find(kCounterFields, specified_name(name), &CounterField::name);
  return found == kCounterFields.end() ? nullptr : found;
}

// Traffic shows which of two readings is the later, and that time has passed between them.
bool counts_traffic(std::string_view name) {
  return name.ends_with("Pkts") || name.ends_with("Data") || name.ends_with("packets") ||
         name.ends_with("packets_phy") || name.ends_with("bytes");
}

bool is_netdev_counter(std::string_view line) {
  if (!(line.starts_with("rx") || line.starts_with("tx")) || line.find(':') == std::string_view::npos)
    return false;
  const auto named = named_value(line);
  return named && named->number() && wire::meaning_of_counter(named->name);
}

class CounterReader {
 public:
  CounterReader(const TextInput& text, PastedCounters& out)
      : text_(text), lines_(pasted_lines(text)), out_(out) {}

  void read() {
    for (; index_ < lines_.size(); ++index_) {
      const PastedLine& line = lines_[index_];
      if (line.prompt || line.is_elision()) node_.reset();
      if (line.prompt) sweep_.reset();
      if (Scanner scan(line.text); scan.take("#") && scan.take("Port") && scan.seek("counters:")) {
        read_perfquery(line, scan);
      } else if (line.text == "NIC statistics:") {
        read_ethtool(line);
      } else if (is_netdev_counter(line.text)) {
        --index_;  // grep took the heading away
        read_ethtool({.number = line.number, .origin = line.origin, .quoted = line.quoted});
      } else {
        read_ibqueryerrors(line);
      }
    }
    read_db_csv();
    if (left_out_ > kMostWarnings)
      out_.warnings.back() += fmt::format(" (and {} more)", left_out_ - kMostWarnings);
  }

 private:
  static constexpr size_t kMostWarnings = 5;

  FrameRef at(uint64_t line) const { return {text_.input, line}; }
  Readout reading_at(const PastedLine& line) const {
    return {at(line.number), line.origin->time, line.quoted};
  }

  void leave_out(uint64_t line, std::string_view cause) {
    if (++left_out_ <= kMostWarnings)
      out_.warnings.push_back(fmt::format("{}:{}: {}", printable(text_.path), line, cause));
    if (left_out_ == 1) {
      out_.unread.push_back({fmt::format("some counters in {} could not be read", printable(text_.path)),
                             "save the tool's output straight to a file"});
    }
  }

  // False if it is no error counter.
  bool add(FabricReading& port, const NamedValue& named, uint64_t line) {
    const CounterField* field = field_named(named.name);
    const auto value = named.number();
    if (field != nullptr && !value) leave_out(line, fmt::format("{} has no number", field->name));
    if (!value || (field == nullptr && !counts_traffic(named.name))) return false;
    port.reading.counts[std::string(field != nullptr ? field->name : named.name)] = {
        *value, field != nullptr && !port.extended && *value == field->most(), at(line)};
    return field != nullptr;
  }

  // Calls `visit` with each "name: value" of the block that follows.
  template <class Visit>
  void read_block(const PastedLine& heading, Readout& reading, Visit visit) {
    for (; index_ + 1 < lines_.size(); ++index_) {
      const PastedLine& line = lines_[index_ + 1];
      if (line.is_elision()) continue;
      const auto named = line.text.find(':') == std::string::npos ? std::nullopt : named_value(line.text);
      if (!named || line.origin != heading.origin || line.text.starts_with('#') ||
          line.text == heading.text || reading.counts.contains(std::string(named->name)))
        return;
      visit(*named, line.number);
      if (&line != &lines_.back()) continue;
      for (auto& [name, count] : reading.counts) count.may_be_cut = count.at == at(line.number);
    }
  }

  // # Port counters: Lid 119 port 17 (CapMask: 0x1300)
  void read_perfquery(const PastedLine& heading, Scanner scan) {
    out_.formats.insert("perfquery");
    const auto lid = scan.take("Lid") ? scan.decimal(UINT16_MAX) : std::nullopt;
    const auto number = scan.seek("port") ? scan.decimal(UINT8_MAX) : std::nullopt;
    if (!lid || !number) return leave_out(heading.number, "the port's LID and number cannot be read");
    FabricReading port{.lid = static_cast<uint16_t>(*lid),
                       .number = static_cast<uint8_t>(*number),
                       .extended = heading.text.find("extended") != std::string::npos,
                       .reading = reading_at(heading)};
    bool has_errors = false;
    read_block(heading, port.reading,
               [&](const NamedValue& named, uint64_t line) { has_errors |= add(port, named, line); });
    if (has_errors) return out_.fabric.push_back(std::move(port));
    out_.unread.push_back({fmt::format("the output for LID {} port {} has no error counters", *lid, *number),
                           fmt::format("run `perfquery {} {}`, without -x", *lid, *number)});
  }

  void read_ethtool(const PastedLine& heading) {
    out_.formats.insert("ethtool -S");
    PastedCounters::NetdevReading netdev{.origin = *heading.origin, .reading = reading_at(heading)};
    const std::vector<std::string_view> words = words_of(heading.origin->command);
    const auto is_option = [](std::string_view word) { return word == "-S" || word == "--statistics"; };
    // A command that reads several netdevs does not tell which of them this is.
    if (const auto option = std::ranges::find_if(words, is_option);
        option != words.end() && option + 1 != words.end()) {
      const std::string_view name = option[1].substr(0, option[1].find_first_of(";|'\""));
      const bool alone = std::ranges::all_of(
          std::span(option, words.end() - 1),
          [&](const std::string_view& word) { return !is_option(word) || (&word)[1].starts_with(name); });
      if (alone && !name.starts_with('$')) netdev.netdev = printable(name);
    }
    read_block(heading, netdev.reading, [&](const NamedValue& named, uint64_t line) {
      const bool known = wire::meaning_of_counter(named.name).has_value();
      if (const auto value = named.number(); value && (known || counts_traffic(named.name))) {
        netdev.reading.counts[printable(named.name)] = {.value = *value, .at = at(line)};
      } else if (known) {
        leave_out(line, fmt::format("{} has no number", named.name));
      }
    });
    out_.netdevs.push_back(std::move(netdev));
  }

  PastedCounters::Sweep& sweep(const PastedLine& line) {
    out_.formats.insert("ibqueryerrors");
    if (!sweep_) {
      sweep_ = out_.sweeps.size();
      Readout& zeros = out_.sweeps.emplace_back(PastedCounters::Sweep{reading_at(line)}).zeros;
      for (const CounterField& field : kCounterFields)
        zeros.counts[std::string(field.name)] = {.at = zeros.at};
    }
    return out_.sweeps[*sweep_];
  }

  // The line, with those that a mail program wrapped it onto.
  std::string unwrapped(const PastedLine& line) {
    std::string whole = line.text;
    while (index_ + 1 < lines_.size() && lines_[index_ + 1].number == lines_[index_].number + 1) {
      const PastedLine& next = lines_[index_ + 1];
      const size_t open = whole.rfind('[');
      const bool inside = open != std::string::npos && whole.find(']', open) == std::string::npos;
      if (next.prompt || next.is_elision() || next.text.starts_with("GUID") || next.text.starts_with("##") ||
          !(inside || next.text.starts_with('[')))
        break;
      whole += " " + next.text;
      ++index_;
    }
    return whole;
  }

  void read_ibqueryerrors(const PastedLine& line) {
    Scanner scan(line.text);
    if (scan.take("Errors for") && (scan.rest().starts_with('"') || scan.rest().starts_with("0x"))) {
      node_ = FabricReading{.is_adapter = !scan.hex()};
      node_->node = printable(scan.enclosed('"', '"').value_or(""));
    } else if (line.text.starts_with("GUID 0x") && line.text.find(" port ") != std::string::npos) {
      read_port_errors(line);
    } else if (scan.take("##") && scan.take("Summary:") && scan.seek("nodes checked")) {
      read_summary(line);
    }
  }

  bool ports_follow(uint64_t guid) const {
    const auto next = std::find_if(lines_.begin() + static_cast<ptrdiff_t>(index_) + 1, lines_.end(),
                                   [](const PastedLine& line) { return line.text.starts_with("GUID 0x"); });
    if (next == lines_.end()) return false;
    Scanner scan(next->text);
    return scan.take("GUID") && scan.hex() == guid && scan.take("port") && !scan.take("ALL");
  }

  // GUID 0xb8599f03575e4080 port 16: [SymbolErrorCounter == 65535] [PortRcvErrors == 343973 (335.911K)]
  void read_port_errors(const PastedLine& line) {
    const std::string whole = unwrapped(line);
    Scanner scan(whole);
    const auto guid = scan.take("GUID") ? scan.hex() : std::nullopt;
    if (!scan.take("port")) return;
    // A switch's sum serves only where its ports' own lines were left out.
    const bool summed = scan.take("ALL");
    const auto number = summed ? wire::mad::PortCounters::kAllPorts : scan.decimal(UINT8_MAX);
    if (!guid || !number || !scan.take(":") || (summed && ports_follow(*guid))) return;
    // Without its summary it is not known to be the next run until a port comes again.
    if (sweep_ && !swept_.emplace(*guid, *number).second) sweep_.reset();
    if (!sweep_) swept_ = {{*guid, *number}};
    sweep(line);
    FabricReading port = node_.value_or(FabricReading{});
    if (port.guid != 0 && port.guid != *guid && !port.is_adapter) port = {};  // its heading is missing
    if (node_ && node_->guid == 0) node_->guid = *guid;
    port.guid = *guid, port.number = static_cast<uint8_t>(*number), port.sweep = sweep_;
    port.reading = reading_at(line);
    const std::vector<NamedValue> values = bracketed_values(scan.rest());
    // Only 64-bit values are followed by a rounded one. With --data, traffic always is.
    port.extended = std::ranges::any_of(values, [](const NamedValue& named) {
      return field_named(named.name) != nullptr && named.value.ends_with(')');
    });
    for (const NamedValue& named : values) add(port, named, line.number);
    if (!whole.ends_with(']') || values.size() != static_cast<size_t>(std::ranges::count(whole, '['))) {
      leave_out(line.number, "this port's line is cut or damaged");
      port.sweep.reset();
      damaged_sweep_ = sweep_;
    }
    out_.fabric.push_back(std::move(port));
  }

  void read_summary(const PastedLine& line) {
    PastedCounters::Sweep& run = sweep(line);
    bool whole = damaged_sweep_ != sweep_;
    while (index_ + 1 < lines_.size() && lines_[index_ + 1].text.starts_with("##")) {
      const std::string text = unwrapped(lines_[++index_]);
      if (Scanner scan(text); scan.take("##") && scan.seek("checked,")) {
        run.scope = std::to_string(Scanner(std::string_view(text).substr(2)).decimal().value_or(0));
        whole = whole && scan.decimal() == swept_.size();
      }
      if (text.find("failures") != std::string::npos) {
        whole = false;
        out_.unread.push_back({"some ports did not answer ibqueryerrors", "run `ibqueryerrors` again"});
      }
      // Below a threshold or suppressed, a counter is left out whatever it holds.
      std::erase_if(run.zeros.counts,
                    [&](const auto& entry) { return text.find(entry.first) != std::string::npos; });
    }
    if (!whole) run.scope.clear();
    sweep_.reset();
    swept_.clear();
    node_.reset();
  }

  void read_db_csv() {
    const CsvSection section = csv_section(lines_, "PM_INFO");
    if (!section.rows.empty() || !section.damaged.empty()) out_.formats.insert("ibdiagnet's counters");
    for (const uint64_t line : section.damaged) leave_out(line, "this row of PM_INFO is cut or damaged");
    for (const NamedRow& row : section.rows) {
      const auto guid = row.number("PortGUID"), number = row.number("PortNumber");
      if (!guid || !number || *number > UINT8_MAX) {
        leave_out(row.line, "this row of PM_INFO names no port");
        continue;
      }
      FabricReading port{.guid = *guid, .number = static_cast<uint8_t>(*number), .reading = {at(row.line)}};
      for (const NamedValue& named : row.values) {
        if (named.number()) add(port, named, row.line);  // else it is N/A or -1
      }
      // Newer releases have the 64-bit counters too, with all bits set where a port lacks them.
      for (auto& [name, count] : port.reading.counts) {
        const auto wide = row.number(name + "Ext");
        if (count.full && wide && *wide >= count.value && *wide < UINT64_MAX - 1)
          count = {*wide, false, count.at};
      }
      out_.fabric.push_back(std::move(port));
    }
  }

  const TextInput& text_;
  std::vector<PastedLine> lines_;
  PastedCounters& out_;
  size_t index_ = 0;
  size_t left_out_ = 0;
  // Of ibqueryerrors.
  std::optional<FabricReading> node_;
  std::optional<size_t> sweep_;
  std::optional<size_t> damaged_sweep_;
  std::set<std::pair<uint64_t, uint64_t>> swept_;
};

}  // namespace

void read_counters(const TextInput& text, PastedCounters& counters) {
  if (mentions(text, {"counters:", "statistics:", "==", "Summary:", "START_PM_INFO", "rx_", "tx_"}))
    CounterReader(text, counters).read();
}

}  // namespace mcscope::analyzer
