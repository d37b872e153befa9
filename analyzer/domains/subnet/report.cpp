// The MLID pool, in the reports.
#include <fmt/core.h>

#include "analyzer/core/json_writer.hpp"
#include "analyzer/core/kinds.hpp"
#include "analyzer/domains/subnet/domain.hpp"
#include "analyzer/domains/subnet/state/subnet_state.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kMostRows = 10;
constexpr size_t kMostSamples = 200;

// The highest use in each of a few hundred stretches, so that a full pool is never thinned away.
Json use_over_time(const SubnetState& fabric) {
  const auto& changes = fabric.mlids_in_use.changes;
  const size_t stride = changes.size() / kMostSamples + 1;
  Json samples = Json::array();
  for (size_t first = 0; first < changes.size(); first += stride) {
    const auto stretch = std::span(changes).subspan(first, std::min(stride, changes.size() - first));
    const auto& peak = *std::ranges::max_element(stretch, {}, &History<uint32_t>::Change::value);
    if (peak.time != kAlways) samples.push_back({{"time", rfc3339(peak.time)}, {"used", peak.value}});
  }
  return samples;
}

}  // namespace

std::vector<Table> fabric_tables(const Analysis& analysis) {
  const auto is_pool = [](const Finding& finding) {
    return finding.code == kMlidExhausted || finding.code == kPortGroupLimit;
  };
  if (!analysis.fabric || std::ranges::none_of(analysis.findings, is_pool)) return {};
  const SubnetState& fabric = *analysis.state<SubnetState>();
  const PoolUse use = pool_use(fabric, kForever);
  const auto size = pool_size(fabric);
  Table table{.title = size ? fmt::format("MLID pool at the end: {} of {} seen in use", grouped(use.used),
                                          grouped(*size))
                            : fmt::format("MLID pool at the end: {} seen in use", grouped(use.used)),
              .headings = {"Full member", "Groups", "Alone in"}};
  for (const auto& holder : std::span(use.holders).first(std::min(use.holders.size(), kMostRows))) {
    table.rows.push_back({fabric.full_name_of(holder.gid), grouped(holder.groups), grouped(holder.alone)});
  }
  if (use.holders.size() > kMostRows)
    table.rows.push_back({counted(use.holders.size() - kMostRows, "more port"), "", ""});
  if (use.without_holder > 0) table.rows.push_back({"none known", grouped(use.without_holder), ""});
  return {table};
}

void add_fabric_json(const Analysis& analysis, JsonWriter& report) {
  if (!analysis.fabric || analysis.fabric->groups.empty()) return;
  const SubnetState& fabric = *analysis.state<SubnetState>();
  const PoolUse use = pool_use(fabric, kForever);
  Json holders = Json::array();
  for (const auto& holder : use.holders) {
    const std::string name = fabric.name_of(holder.gid);
    holders.push_back({{"gid", holder.gid.text()},
                       {"name", name == holder.gid.text() ? Json(nullptr) : Json(name)},
                       {"groups", holder.groups},
                       {"alone", holder.alone}});
  }
  Json kinds = Json::array();
  for (const auto& kind : use.kinds) kinds.push_back({{"kind", kind.name}, {"groups", kind.groups}});
  report.value("mlid_pool", {{"size", or_null(pool_size(fabric))},
                             {"used", use.used},
                             {"without_holder", use.without_holder},
                             {"holders", std::move(holders)},
                             {"kinds", std::move(kinds)},
                             {"use", use_over_time(fabric)}});
}

}  // namespace mcscope::analyzer
