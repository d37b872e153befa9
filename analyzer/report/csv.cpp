#include <fmt/core.h>

#include "analyzer/report/report.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// A spreadsheet would run a cell that starts like a formula.
std::string cell(std::string_view raw) {
  std::string text = printable(raw);
  if (const std::string_view start = trim(text);
      !start.empty() && std::string_view("=+-@").find(start[0]) != std::string_view::npos)
    text.insert(0, "'");
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + "\"";
}

template <class T>
std::string cell(const std::optional<T>& number) {
  return number ? std::to_string(*number) : "";
}

}  // namespace

std::string csv_report(const Analysis& analysis) {
  std::string text =
      "mgid,group_port,sender_gid,sender_qpn,sender_port,point,place,qpn,pid,process,sent,received,missing,"
      "not_member,unknown,duplicated,reordered,causes\n";
  for (const Row& row : analysis.rows) {
    const Stream& stream = analysis.streams[row.stream];
    const Place& place = analysis.places[row.place];
    std::string causes;
    for (const auto& [code, count] : row.causes)
      causes += fmt::format("{}{}={}", causes.empty() ? "" : " ", code, count);
    text += fmt::format("{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{}\n", stream.mgid.text(),
                        cell(stream.group_port), stream.source.text(), cell(stream.qpn),
                        cell(stream.source_port), cell(analysis.points[place.point].name),
                        name_of(place.kind), place.kind == PlaceKind::qp ? cell(place.qpn) : "",
                        place.pid != 0 ? std::to_string(place.pid) : "", cell(place.process), row.sent,
                        row.received, row.missing, row.not_member, row.unknown, row.duplicated, row.reordered,
                        causes);
  }
  return text;
}

}  // namespace mcscope::analyzer
