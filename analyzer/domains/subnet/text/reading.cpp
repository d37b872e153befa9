#include "analyzer/domains/subnet/text/reading.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "analyzer/core/domain.hpp"
#include "analyzer/core/pasted.hpp"
#include "analyzer/domains/subnet/domain.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace fabric_text {
namespace {

constexpr size_t kMostWarnings = 5;

Reading read_all(const TextInput& text) {
  Reading reading(text);
  for (const auto read : {read_topology, read_iblinkinfo, read_ibstat, read_ibdiagnet, read_kernel_log,
                          read_sa_records, read_sa_dump, read_ipoib_groups, read_tables, read_log}) {
    read(reading);
  }
  return reading;
}

}  // namespace

Reading::Reading(const TextInput& text) : path_(text.path), lines_(pasted_lines(text)) {}

void Reading::recognise(std::string_view format) {
  if (std::ranges::find(formats_, format) == formats_.end()) formats_.emplace_back(format);
}

void Reading::warn(uint64_t line, const std::string& cause) { warnings_.emplace_back(line, cause); }

FabricFacts Reading::take_facts() {
  std::ranges::sort(warnings_);
  for (const auto& [line, cause] : warnings_) {
    const bool enough = facts.warnings.size() == kMostWarnings;
    const uint64_t left = warnings_.size() - facts.warnings.size();
    facts.warnings.push_back(fmt::format("{}:{}: {}{}", path_, line, printable(cause),
                                         enough && left > 1 ? fmt::format(" (and {} more)", left - 1) : ""));
    if (enough) break;
  }
  return std::move(facts);
}

uint32_t lane_mbps_of(std::string_view speed) {
  static const std::map<std::string_view, uint32_t> kLanes{
      {"SDR", 2'500},  {"DDR", 5'000},   {"QDR", 10'000},  {"FDR10", 10'000}, {"FDR", 14'000},
      {"EDR", 25'000}, {"HDR", 50'000},  {"NDR", 100'000}, {"XDR", 200'000},  {"2", 2'500},
      {"5", 5'000},    {"10", 10'000},   {"14", 14'000},   {"25", 25'000},    {"50", 50'000},
      {"53", 50'000},  {"100", 100'000}, {"106", 100'000}, {"200", 200'000},  {"212", 200'000}};
  const auto found = kLanes.find(speed.substr(0, speed.find('.')));
  return found == kLanes.end() ? 0 : found->second;
}

}  // namespace fabric_text

FabricFacts read_fabric_text(const TextInput& text) { return fabric_text::read_all(text).take_facts(); }

std::string fabric_text_format(const TextInput& text) {
  const fabric_text::Reading reading = fabric_text::read_all(text);
  return listed(reading.formats(), reading.formats().size());
}

}  // namespace mcscope::analyzer
