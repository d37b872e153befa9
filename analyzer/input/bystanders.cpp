#include "analyzer/input/bystanders.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "wire/byte_stream.hpp"

namespace mcscope::analyzer {
namespace {

std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); });
}

}  // namespace

std::optional<ReportKind> report_kind(Bytes start) {
  std::string_view text = as_text(start).substr(0, 1024);
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (text.starts_with("<!DOCTYPE html>") && has("<title>mcscope")) return ReportKind::html;
  if (text.starts_with("mgid,group_port,")) return ReportKind::csv;
  if (text.starts_with('{') && has("\"schema\":") && (has("\"verdict\":") || has("\"messages\":")))
    return ReportKind::json;
  // Standard error may have gone to the same file.
  while (text.starts_with("mcscope: warning: ") && has("\n")) text.remove_prefix(text.find('\n') + 1);
  if (starts_with_any(text, {"healthy: ", "inconclusive: ", "faults: ", "mcscope: warning: "}))
    return ReportKind::text;
  return std::nullopt;
}

bool is_bystander(const std::string& path, Bytes start) {
  std::string name = std::filesystem::path(path).filename();
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (name.find(".pcap") != std::string::npos) return false;
  if (report_kind(start) ||
      starts_with_any(as_text(start), {"#!", "\177ELF", "\x89PNG", "\xff\xd8\xff", "%PDF"}))
    return true;
  if (!start.empty() && !wire::looks_like_text(start)) return false;
  constexpr std::array kEndings = {".md", ".rst", ".sha256", ".md5", "sums", ".sh", ".py"};
  // JSON is some program's notes, unless it is tshark's export of packets.
  const bool notes = name.ends_with(".json") && as_text(start).find("\"_source\"") == std::string_view::npos;
  return notes || starts_with_any(name, {"readme", "license", "notes", "hostfile", "machinefile"}) ||
         std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

}  // namespace mcscope::analyzer
