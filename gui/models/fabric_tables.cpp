#include "gui/models/fabric_tables.hpp"

#include <fmt/core.h>

#include <set>

#include "analyzer/domains/subnet/state/subnet_state.hpp"
#include "base/text.hpp"

namespace mcscope::gui {
namespace {

using analyzer::Join;
using analyzer::NodeId;
using analyzer::SubnetState;
using LinkState = analyzer::MulticastTree::Link::State;

template <class T>
Cell hex_cell(std::optional<T> value) {
  if (!value) return {};
  return {.text = fmt::format("0x{:0{}x}", *value, 2 * sizeof(T)), .number = *value};
}

std::string port_text(const Analysis& analysis, const Gid& gid) {
  if (analysis.fabric && !gid.is_ipv4()) return analysis.fabric->full_name_of(gid);
  const auto owner = analysis.owner_of(gid);
  return owner ? fmt::format("{} ({})", printable(analysis.points[*owner].name), gid.short_text())
               : gid.short_text();
}

Cell result_cell(const Join& join) {
  switch (join.result) {
    case Join::Result::ok: return {"ok", Tone::good};
    case Join::Result::rejected: return {fmt::format("rejected: {}", join.cause), Tone::bad};
    case Join::Result::unanswered: return {"unanswered", Tone::warning};
    case Join::Result::pending: break;
  }
  return {"pending", Tone::unknown};
}

std::vector<Time> sample_times(const Scene& scene) {
  constexpr int kSamples = 48;
  Interval when = scene.analysis->fabric->when;
  if (scene.filter.time) when = {scene.filter.time->first, scene.filter.time->second};
  if (when.from >= when.to) return {kForever};
  std::vector<Time> times(kSamples + 1, when.to);
  for (int sample = 0; sample < kSamples; ++sample)
    times[sample] = when.from + (when.to - when.from) / kSamples * sample;
  return times;
}

Table holder_table(const Scene& scene, analyzer::PoolUse fullest) {
  const auto use = std::make_shared<analyzer::PoolUse>(std::move(fullest));
  const auto analysis = scene.analysis;
  return {
      use->holders.size(),
      {{"Groups", [use](size_t row) { return count_cell(use->holders[row].groups); }},
       {"Held alone", [use](size_t row) { return count_cell(use->holders[row].alone); }},
       {"Port", [use, analysis](size_t row) { return Cell{port_text(*analysis, use->holders[row].gid)}; }}}};
}

void label_boxes(TreeDrawing& drawing) {
  constexpr size_t kLongestLabel = 16;
  std::vector<std::string> names;
  for (const TreeDrawing::Box& box : drawing.boxes) names.push_back(box.name);
  const analyzer::Labels labels(names, kLongestLabel);
  for (TreeDrawing::Box& box : drawing.boxes) box.label = labels.of(box.name);
}

// Adapters lie at the bottom, and each switch above what leads to it from there.
void arrange(TreeDrawing& drawing) {
  std::vector<std::vector<size_t>> neighbours(drawing.boxes.size());
  for (const auto& cable : drawing.cables) {
    neighbours[cable.from].push_back(cable.to);
    neighbours[cable.to].push_back(cable.from);
  }
  std::vector<size_t> layer;
  std::vector<bool> placed(drawing.boxes.size());
  for (size_t box = 0; box < drawing.boxes.size(); ++box) {
    if (!drawing.boxes[box].is_switch) layer.push_back(box), placed[box] = true;
  }
  std::ranges::sort(layer, {}, [&](size_t box) {
    return std::tie(drawing.boxes[neighbours[box].front()].name, drawing.boxes[box].name);
  });
  while (!layer.empty() || std::ranges::count(placed, false) > 0) {
    if (layer.empty()) {
      layer.push_back(std::ranges::find(placed, false) - placed.begin());
      placed[layer.back()] = true;
    }
    std::map<size_t, std::pair<double, int>> above;  // the sum and number of the slots beneath
    double free_slot = 0;
    for (const size_t box : layer) {
      drawing.boxes[box].level = drawing.levels;
      drawing.boxes[box].slot = std::max(drawing.boxes[box].slot, free_slot);
      free_slot = drawing.boxes[box].slot + 1;
      for (const size_t next : neighbours[box]) {
        if (!placed[next]) above[next].first += drawing.boxes[box].slot, ++above[next].second;
      }
    }
    drawing.slots = std::max(drawing.slots, static_cast<int>(free_slot + 0.999));
    ++drawing.levels;
    layer.clear();
    for (const auto& [box, beneath] : above) {
      drawing.boxes[box].slot = beneath.first / beneath.second;
      layer.push_back(box);
      placed[box] = true;
    }
    std::ranges::stable_sort(layer, {}, [&](size_t box) { return drawing.boxes[box].slot; });
  }
  for (auto& box : drawing.boxes) box.level = drawing.levels - 1 - box.level;
}

void describe_tree(TreeDrawing& drawing, const SubnetState& fabric, const analyzer::MulticastTree& tree) {
  std::vector<std::string> problems;
  for (const auto& gap : tree.gaps) problems.push_back(gap.text);
  std::vector<std::string> ports;
  for (const auto& port : tree.cycle) ports.push_back(fabric.port_name(port));
  if (!ports.empty()) problems.push_back("packets loop through " + listed(ports, 8));
  drawing.tone = !problems.empty() ? Tone::bad : tree.unknown.empty() ? Tone::good : Tone::unknown;
  if (!tree.unknown.empty())
    problems.push_back("no table was seen for " + counted(tree.unknown.size(), "switch", "switches"));
  drawing.summary = fmt::format("MLID 0x{:04x}: {}", tree.mlid,
                                problems.empty() ? "no gap and no loop" : listed(problems, 3));
}

}  // namespace

Table group_table(const ScenePtr& scene) {
  const auto at = [scene](size_t row) -> const analyzer::Group& {
    return scene->analysis->groups[scene->groups[row]];
  };
  const auto ip = [at](size_t row) {
    const auto group = ip_group_of(at(row).mgid);
    return Cell{group && *group != at(row).mgid ? group->short_text() : ""};
  };
  return Table{scene->groups.size(),
               {{"Group", [at](size_t row) { return Cell{at(row).mgid.short_text()}; }},
                {"IP group", ip},
                {"MLID", [at](size_t row) { return hex_cell(at(row).mlid); }},
                {"P_Key", [at](size_t row) { return hex_cell(at(row).pkey); }},
                {"Q_Key", [at](size_t row) { return hex_cell(at(row).qkey); }},
                {"SL", [at](size_t row) { return at(row).sl ? count_cell(*at(row).sl) : Cell{}; }},
                {"Members", [at](size_t row) { return count_cell(at(row).members.size()); }}},
               [at](size_t row) { return Selection{.group = at(row).mgid}; }}
      .without_empty_columns();
}

Table member_table(const ScenePtr& scene, const Gid& mgid) {
  const auto& groups = scene->analysis->groups;
  const auto group = std::ranges::find(groups, mgid, &analyzer::Group::mgid);
  if (group == groups.end()) return {};
  return {
      group->members.size(),
      {{"Member at the end",
        [scene, group](size_t row) { return Cell{port_text(*scene->analysis, group->members[row].gid)}; }},
       {"Join state", [scene, group](size_t row) {
          return Cell{wire::mad::join_state_text(group->members[row].join_state)};
        }}}};
}

Table join_table(const ScenePtr& scene) {
  const auto at = [scene](size_t row) -> const Join& { return scene->analysis->joins[scene->joins[row]]; };
  const auto link = [at, scene](size_t row) {
    const Join& join = at(row);
    Selection selection{.group = join.mgid, .place = scene->analysis->owner_of(join.gid), .time = join.time};
    if (const FrameRef frame = join.reply.frame ? join.reply : join.request; frame.frame)
      selection.frame = frame;
    return selection;
  };
  return {scene->joins.size(),
          {{"Time", [at, scene](size_t row) { return time_cell(*scene, at(row).time); }},
           {"Request", [at](size_t row) { return Cell{at(row).leave ? "leave" : "join"}; }},
           {"Result", [at](size_t row) { return result_cell(at(row)); }},
           {"Port", [at, scene](size_t row) { return Cell{port_text(*scene->analysis, at(row).gid)}; }},
           {"Group", [at](size_t row) { return Cell{group_text(at(row).mgid)}; }}},
          link};
}

JoinComparison compare_join(const Scene& scene, const Join& join) {
  const SubnetState* fabric = scene.analysis->state<SubnetState>();
  const analyzer::FabricGroup* group = fabric ? fabric->group(join.mgid) : nullptr;
  std::span<const analyzer::TransactionId> ids;
  if (group) ids = fabric->transactions_of[fabric->id_of(*group)];
  for (const analyzer::TransactionId id : ids) {
    const Join& candidate = fabric->transactions[id].join;
    if (candidate.request != join.request || candidate.reply != join.reply) continue;
    const auto refusal = fabric->refusals.find(id);
    const auto fields =
        std::make_shared<std::vector<analyzer::Refusal::Field>>(analyzer::compare_join(*fabric, id));
    const auto name = [fields](size_t row) {
      return Cell{std::string((*fields)[row].name), (*fields)[row].failed ? Tone::bad : Tone::plain};
    };
    return {refusal == fabric->refusals.end() ? "Result: " + result_cell(join).text
                                              : "Refused: " + refusal->second.reason,
            {fields->size(),
             {{"Field", name},
              {"Request", [fields](size_t row) { return Cell{(*fields)[row].requested}; }},
              {"Group", [fields](size_t row) { return Cell{(*fields)[row].group}; }},
              {"Port", [fields](size_t row) { return Cell{(*fields)[row].port}; }}}}};
  }
  return {"Not an SA transaction, so it has no fields to compare", {}};
}

PoolPlot pool_plot(const Scene& scene) {
  constexpr size_t kNamedHolders = 4;
  const SubnetState* fabric = scene.analysis->state<SubnetState>();
  if (!fabric || fabric->groups.empty()) return {};
  PoolPlot plot{.size = analyzer::pool_size(*fabric), .times = sample_times(scene)};
  std::vector<analyzer::PoolUse> uses;
  uses.reserve(plot.times.size());
  for (const Time time : plot.times) uses.push_back(analyzer::pool_use(*fabric, time));
  analyzer::PoolUse fullest = *std::ranges::max_element(uses, {}, &analyzer::PoolUse::used);

  // A band holds the groups that one port alone keeps alive, so that no MLID is counted twice.
  std::ranges::stable_sort(fullest.holders, std::greater{}, &analyzer::PoolUse::Holder::alone);
  PoolPlot::Band rest{"shared, or other ports"};
  for (const auto& use : uses) rest.mlids.push_back(use.used);
  for (const auto& holder : fullest.holders) {
    if (holder.alone == 0 || plot.bands.size() == kNamedHolders) break;
    PoolPlot::Band& band = plot.bands.emplace_back(PoolPlot::Band{fabric->name_of(holder.gid)});
    for (size_t sample = 0; sample < uses.size(); ++sample) {
      const auto then = std::ranges::find(uses[sample].holders, holder.gid, &analyzer::PoolUse::Holder::gid);
      band.mlids.push_back(then == uses[sample].holders.end() ? 0
                                                              : std::min(then->alone, rest.mlids[sample]));
      rest.mlids[sample] -= band.mlids.back();
    }
  }
  plot.bands.push_back(std::move(rest));
  plot.summary =
      fmt::format("At its fullest, {} seen in use{}", counted(fullest.used, "MLID was", "MLIDs were"),
                  plot.size ? ", of a pool of " + grouped(*plot.size) : "; the pool's size was not seen");
  plot.holders = holder_table(scene, std::move(fullest));
  return plot;
}

TreeDrawing tree_drawing(const Scene& scene, const Gid& mgid, std::optional<Time> time) {
  const SubnetState* fabric = scene.analysis->state<SubnetState>();
  const analyzer::FabricGroup* group = fabric ? fabric->group(mgid) : nullptr;
  analyzer::MulticastTree tree;
  if (group) tree = analyzer::multicast_tree(*fabric, *group, time.value_or(kForever));
  if (group && tree.links.empty() && time) tree = analyzer::multicast_tree(*fabric, *group, kForever);
  if (tree.links.empty()) {
    return {
        .summary =
            "No InfiniBand route is known for this group. mcscope snapshot records the switches' tables."};
  }
  TreeDrawing drawing;
  describe_tree(drawing, *fabric, tree);
  std::map<NodeId, size_t> boxes;
  const auto box_of = [&](NodeId node) {
    const auto [box, added] = boxes.try_emplace(node, drawing.boxes.size());
    if (added) drawing.boxes.push_back({fabric->node_name(node), fabric->nodes[node].is_switch});
    return box->second;
  };
  // A switch's sound cables to many adapters are drawn as one.
  const auto is_sound_last = [&](const analyzer::MulticastTree::Link& link) {
    return link.state != LinkState::broken && link.state != LinkState::looping &&
           !fabric->nodes[link.to.node].is_switch;
  };
  std::map<NodeId, size_t> adapters;
  for (const auto& link : tree.links) adapters[link.from.node] += is_sound_last(link);
  std::set<NodeId> drawn;
  for (const auto& link : tree.links) {
    if (const size_t count = adapters[link.from.node];
        count > analyzer::kMostUnfolded && is_sound_last(link)) {
      if (!drawn.insert(link.from.node).second) continue;
      const size_t from = box_of(link.from.node);
      drawing.cables.push_back({from, drawing.boxes.size()});
      drawing.boxes.push_back({counted(count, "host")});
      continue;
    }
    TreeDrawing::Cable cable{box_of(link.from.node), box_of(link.to.node),
                             fmt::format("port {}", link.from.number)};
    if (link.state == LinkState::broken) cable.label += " broken", cable.tone = Tone::bad;
    if (link.state == LinkState::looping) cable.tone = Tone::doubled;
    drawing.cables.push_back(std::move(cable));
  }
  arrange(drawing);
  label_boxes(drawing);
  return drawing;
}

}  // namespace mcscope::gui
