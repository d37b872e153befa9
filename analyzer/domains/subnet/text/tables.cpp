// Switches' multicast tables: ibroute -M and dump_fts -M, also with -n, and OpenSM's opensm.mcfdbs.
//
// A row's meaning lies in its columns, and a missing row means "no ports". So whatever is in doubt is cut out
// of the table's range: an unknown entry is harmless, and a wrong one would be reported as a broken route.
#include <fmt/core.h>

#include <set>

#include "analyzer/domains/subnet/text/reading.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::fabric_text {
namespace {

using Table = FabricFacts::Table;
using wire::mad::is_mlid;

constexpr size_t kMlidWidth = 6;
constexpr size_t kPortZeroColumn = 12;
constexpr size_t kMostPorts = 255;
constexpr const char* kRespaced = "its spacing was changed; attach the output as a file, or use -n";

bool only(std::string_view text, std::string_view characters) {
  return text.find_first_not_of(characters) == std::string_view::npos;
}

class TableReader {
 public:
  explicit TableReader(Reading& reading) : reading_(reading) {}

  void read(const Line& line) {
    const bool after_row = std::exchange(after_row_, false);
    Scanner scan(line.text);
    if (line.text.starts_with("Multicast mlids")) return read_heading(line);
    if (scan.take("Switch 0x") && line.text.size() == std::string_view("Switch 0x0002c90300a11002").size()) {
      return read_planned_heading(line, scan);
    }
    if (const auto mlid = line.text.starts_with("0x") ? scan.hex() : std::nullopt;
        mlid && is_mlid(static_cast<uint16_t>(*mlid)) && *mlid <= UINT16_MAX) {
      return read_row(line, static_cast<uint16_t>(*mlid), scan.rest());
    }
    if (!open_) return;

    if (open_->form == Form::planned) {
      if (!line.text.starts_with("LID")) close(line.is_elision() ? Ending::cut : Ending::whole);
    } else if (line.is_elision()) {
      finish();
    } else if (after_row && only(line.text, "x \t")) {
      doubt_last_row(line.number, "it is wrapped; attach the output as a file, or use -n");
    } else if (line.text.ends_with("mlids dumped")) {
      read_count(line, scan.decimal());
    } else if (line.text.find("failed") != std::string::npos &&
               line.text.find("SubnGet") != std::string::npos) {
      reading_.warn(line.number, "the switch did not answer, so its table is left out");
      open_->usable = false;
    } else if (scan.take("Ports:")) {
      if (!open_->table.rows.empty()) return finish();  // the next table, without its heading
      open_->columns = (scan.rest().size() + 1) / 2;
    } else if (open_->columns != 0 && open_->table.rows.empty() && only(line.text, "0123456789 ")) {
      open_->columns += (line.text.size() + 1) / 2;
    } else if (scan.take("MLid") && scan.take("Port")) {
      open_->form = Form::masks;
    } else if (open_->table.switch_guid == 0 && line.number == open_->table.line + 1) {
      read_switch(open_->heading + " " + line.text);  // the heading was wrapped
    }
  }

  // For a table that has not come to its own end.
  void finish() {
    if (!open_) return;
    if (open_->form == Form::planned) return close(Ending::whole);
    reading_.warn(open_->table.line,
                  "this table is cut before its \"mlids dumped\" line; later MLIDs are unknown");
    close(Ending::cut);
  }

 private:
  enum class Form : uint8_t { columns, masks, planned };
  enum class Ending : uint8_t { whole, cut, rows_missing };

  struct Open {
    Table table;
    std::string heading;
    Form form = Form::columns;
    size_t columns = 0;  // port 0 included; 0 if unknown
    bool usable = true;
    std::set<uint16_t> doubted;
  };

  // Multicast mlids [0xc000-0xc3ff] of switch Lid 1 guid 0x248a070300f88040 (leaf1):
  void read_heading(const Line& line) {
    Scanner scan(line.text);
    if (!scan.take("Multicast mlids") || !scan.take("[")) return;
    finish();
    reading_.recognise("multicast tables");
    open_ = Open{.table = {.line = line.number}, .heading = line.text};
    const uint64_t first = scan.hex(UINT16_MAX).value_or(0);
    const uint64_t last = scan.take("-") ? scan.hex(UINT16_MAX).value_or(0) : 0;
    // A switch without any entry has its top just below the first MLID.
    if (first < wire::mad::kFirstMlid || last + 1 < first) {
      reading_.warn(line.number, "the range of MLIDs cannot be read, so this table is left out");
      open_->usable = false;
    }
    open_->table.first_mlid = static_cast<uint16_t>(first);
    open_->table.last_mlid = static_cast<uint16_t>(std::max(first, last));
    read_switch(line.text);
  }

  void read_switch(const std::string& heading) {
    Table& table = open_->table;
    Scanner scan(heading);
    if (scan.seek("switch") && scan.take("Lid")) {
      const uint64_t lid = scan.decimal(UINT16_MAX).value_or(0);
      if (!scan.take("DR")) table.switch_lid = static_cast<uint16_t>(lid);  // else the path only starts there
    }
    if (!scan.seek("guid") || Scanner(scan).word().size() != 2 + kGuidDigits) return;
    table.switch_guid = scan.hex().value_or(0);
    table.description = scan.enclosed('(', ')').value_or("");
  }

  void read_planned_heading(const Line& line, Scanner scan) {
    const std::vector<Line>& lines = reading_.lines();
    const auto guid = scan.hex();
    if (!guid || &line == &lines.back() || (&line + 1)->text.find("Out Port") == std::string::npos) return;
    finish();
    reading_.recognise("opensm.mcfdbs");
    open_ = Open{.table = {.line = line.number, .switch_guid = *guid}, .form = Form::planned};
  }

  void read_row(const Line& line, uint16_t mlid, std::string_view rest) {
    if (open_ && !open_->table.rows.empty() && mlid <= open_->table.rows.back().mlid) finish();
    if (!open_) {
      if (rest.empty() || !only(rest, "x \t")) return;
      reading_.recognise("multicast tables");
      return reading_.warn(line.number, "this row has no \"Multicast mlids\" heading to name its switch");
    }
    Table::Row& row = open_->table.rows.emplace_back(Table::Row{.line = line.number, .mlid = mlid});
    std::string fault = open_->form == Form::columns ? read_columns(line, row)
                        : open_->form == Form::masks ? read_masks(rest, row)
                                                     : read_port_list(rest, row);
    if (mlid < open_->table.first_mlid || mlid > open_->table.last_mlid)
      fault = "it is outside the table's range";
    if (!fault.empty()) doubt_last_row(line.number, fault);
    after_row_ = true;
  }

  std::string read_columns(const Line& line, Table::Row& row) const {
    const std::string_view text = line.text;
    if (!only(text.substr(std::min(kMlidWidth, text.size())), "x \t")) return "it holds more than x marks";
    if (text.find('\t') != std::string_view::npos) return kRespaced;
    for (size_t at = text.find('x', kMlidWidth); at != std::string_view::npos; at = text.find('x', at + 1)) {
      if (at < kPortZeroColumn || at % 2 != 0) return kRespaced;
      const size_t port = (at - kPortZeroColumn) / 2;
      if (port >= (open_->columns != 0 ? open_->columns : kMostPorts) || port >= kMostPorts) return kRespaced;
      row.ports.push_back(static_cast<uint8_t>(port));
    }
    const bool full_width =
        open_->columns != 0 && text.size() + line.trailing + 1 >= kPortZeroColumn + 2 * open_->columns;
    return &line == &reading_.lines().back() && !full_width ? "the text ends in it" : "";
  }

  // Four digits for each 16 ports.
  static std::string read_masks(std::string_view masks, Table::Row& row) {
    if (masks.empty() || masks.size() % 4 != 0 || masks.size() > 64) return "its port mask is damaged";
    for (size_t at = 0; at < masks.size(); at += 4) {
      const auto mask = parse_number("0x" + std::string(masks.substr(at, 4)));
      if (!mask) return "its port mask is damaged";
      for (size_t bit = 0; bit < 16; ++bit) {
        if ((*mask >> bit & 1) != 0) row.ports.push_back(static_cast<uint8_t>(4 * at + bit));
      }
    }
    return "";
  }

  // ": 0x001  0x007"
  static std::string read_port_list(std::string_view list, Table::Row& row) {
    Scanner scan(list);
    scan.take(":");
    for (std::string_view word = scan.word(); !word.empty(); word = scan.word()) {
      const auto port = word.size() == 5 ? parse_number(word) : std::nullopt;
      if (!port || *port >= kMostPorts) return "its list of ports is damaged";
      row.ports.push_back(static_cast<uint8_t>(*port));
    }
    return row.ports.empty() ? "its list of ports is damaged" : "";
  }

  void doubt_last_row(uint64_t line, const std::string& cause) {
    const uint16_t mlid = open_->table.rows.back().mlid;
    if (!open_->doubted.insert(mlid).second) return;
    reading_.warn(line, fmt::format("the row of MLID {:#06x} is left out: {}", mlid, cause));
  }

  void read_count(const Line& line, std::optional<uint64_t> count) {
    const size_t rows = open_->table.rows.size();
    if (count == rows) return close(Ending::whole);
    reading_.warn(line.number, fmt::format("\"{}\" follows {}; MLIDs without a row are unknown", line.text,
                                           counted(rows, "row")));
    close(Ending::rows_missing);
  }

  // Hands on the stretches of MLIDs that are certain, each as a table.
  void close(Ending ending) {
    Open open = *std::exchange(open_, std::nullopt);
    if (open.table.switch_guid == 0) {
      return reading_.warn(open.table.line, "the switch's GUID cannot be read, so this table is left out");
    }
    if (!open.usable) return;
    std::vector<Table::Row> rows = std::exchange(open.table.rows, {});
    Table stretch = open.table;
    const auto end_stretch = [&](unsigned last, unsigned next) {
      stretch.last_mlid = static_cast<uint16_t>(std::min<unsigned>(last, open.table.last_mlid));
      if (stretch.first_mlid <= stretch.last_mlid) reading_.facts.tables.push_back(stretch);
      stretch.rows.clear();
      stretch.first_mlid = static_cast<uint16_t>(std::max<unsigned>(next, open.table.first_mlid));
    };
    unsigned previous = open.table.first_mlid - 1U;
    for (Table::Row& row : rows) {
      if (ending == Ending::rows_missing && row.mlid != previous + 1) end_stretch(previous, row.mlid);
      previous = row.mlid;
      if (open.doubted.contains(row.mlid)) {
        end_stretch(row.mlid - 1U, row.mlid + 1U);
      } else {
        stretch.rows.push_back(std::move(row));
      }
    }
    end_stretch(ending == Ending::whole ? open.table.last_mlid : previous, 0);
  }

  Reading& reading_;
  std::optional<Open> open_;
  bool after_row_ = false;
};

}  // namespace

void read_tables(Reading& reading) {
  TableReader reader(reading);
  for (const Line& line : reading.lines()) reader.read(line);
  reader.finish();
}

}  // namespace mcscope::analyzer::fabric_text
