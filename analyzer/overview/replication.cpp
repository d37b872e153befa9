#include "analyzer/overview/replication.hpp"

#include <fmt/core.h>

#include <set>

#include "analyzer/domains/recording/kinds.hpp"
#include "analyzer/overview/summary.hpp"
#include "analyzer/overview/switch_paths.hpp"
#include "base/host_ranges.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using Kind = Branch::Kind;

constexpr size_t kLongestSwitchLabel = 10;

// Faults count first, and then messages.
using Weight = std::pair<uint64_t, uint64_t>;

Weight weight_of(const Analysis& analysis, const Scope& scope, StreamId stream) {
  Weight weight{0, analysis.streams[stream].sent};
  for (const Row& row : rows_of(analysis, stream)) {
    if (std::ranges::binary_search(scope.points, analysis.places[row.place].point))
      weight.first += faults_of(scope.figures_of(analysis, row));
  }
  return weight;
}

struct SenderStreams {
  Weight weight;
  std::vector<StreamId> streams;
};

std::vector<SenderStreams> senders_by_weight(const Analysis& analysis, const Scope& scope) {
  std::map<Gid, SenderStreams> by_source;
  for (const StreamId stream : scope.streams) {
    SenderStreams& sender = by_source[analysis.streams[stream].source];
    const Weight weight = weight_of(analysis, scope, stream);
    sender.weight = {sender.weight.first + weight.first, sender.weight.second + weight.second};
    sender.streams.push_back(stream);
  }
  std::vector<SenderStreams> senders;
  for (auto& [source, sender] : by_source) senders.push_back(std::move(sender));
  std::ranges::stable_sort(senders, std::greater{}, &SenderStreams::weight);
  return senders;
}

std::vector<uint32_t> incidents_about(const Analysis& analysis, const Scope& scope,
                                      const std::vector<StreamId>& streams) {
  std::set<Gid> groups;
  for (const StreamId stream : streams)
    groups.insert({analysis.streams[stream].mgid, analysis.streams[stream].group});
  const auto is_shown = [&](StreamId stream) { return std::ranges::binary_search(streams, stream); };
  const auto is_sent_to = [&](const Gid& group) { return groups.contains(group); };
  std::vector<uint32_t> incidents;
  for (const uint32_t id : scope.incidents) {
    const Incident& incident = analysis.incidents[id];
    if (incident.severity == Severity::info) continue;
    if (!incident.streams.empty()
            ? std::ranges::any_of(incident.streams, is_shown)
            : incident.groups.empty() || std::ranges::any_of(incident.groups, is_sent_to))
      incidents.push_back(id);
  }
  return incidents;
}

// Builds the whole tree, marks the incidents in it, and then folds it.
class TreeBuilder {
 public:
  TreeBuilder(const Analysis& analysis, const Scope& scope, Replication& picture)
      : analysis_(analysis),
        scope_(scope),
        picture_(picture),
        branches_(picture.branches),
        incidents_(incidents_about(analysis, scope, picture.streams)) {
    picture.folds = fold_points(analysis, scope, picture.streams, incidents_);
    for (const StreamId stream : picture.streams) sources_.insert(analysis.streams[stream].source);
  }

  void build() {
    const BranchId root = add_sender();
    std::vector<PointId> receivers;
    std::vector<BranchId> apart;
    for (const PointId point : scope_.points) {
      const PointResult& result = picture_.folds.results[point];
      if (result.receives) receivers.push_back(point);
      if (!result.receives && !result.sends) apart.push_back(add_receiver(point));
    }
    add_paths(root, receivers);
    std::vector<uint32_t> widest_first = incidents_;
    std::ranges::stable_sort(widest_first, std::greater{},
                             [&](uint32_t id) { return analysis_.incidents[id].points.size(); });
    for (const uint32_t id : widest_first) {
      const Incident& incident = analysis_.incidents[id];
      if (incident.lies_in_several_places()) {
        mark_parts(root, id);
      } else if (!(incident.where && mark_location(id, *incident.where, incident.points)) &&
                 !mark_shared_link(root, id)) {
        mark_points(root, id, scope_.points_of(analysis_, id));
      }
    }
    for (const BranchId top : apart) finish(top);
    picture_.depth = std::max<size_t>(finish(root), 2) - 2;
    picture_.roots = fold(apart);
    picture_.roots.insert(picture_.roots.begin(), root);
    if (!scope_.absent_hosts.empty()) picture_.roots.push_back(add_absent_hosts());
    describe();
  }

 private:
  // What only the building of a branch needs.
  struct Draft {
    std::vector<std::string> names;
    std::vector<Location> links;
    BranchId parent = 0;
    size_t likeness = 0;
  };

  BranchId add(Branch branch, std::vector<std::string> names = {}) {
    if (branch.label.empty()) branch.label = branch.name;
    branches_.push_back(std::move(branch));
    drafts_.push_back({std::move(names)});
    return static_cast<BranchId>(branches_.size() - 1);
  }

  BranchId add_sender() {
    const Stream& first = analysis_.streams[picture_.streams.front()];
    if (sources_.size() > 1) return add({Kind::sender, "All", counted(sources_.size(), "sender")});
    const auto point = first.sender_point;
    if (!point) return add({Kind::sender, first.source.short_text(), "sender"});
    return add_host({.kind = Kind::sender, .detail = "sender"}, analysis_.points[*point].name);
  }

  BranchId add_host(Branch branch, const std::string& name) {
    branch.name = printable(name);
    branch.label = printable(scope_.labels.of(name));
    return add(std::move(branch), {name});
  }

  BranchId add_receiver(PointId point) {
    return leaves_[point] = add_host({.points = {point}}, analysis_.points[point].name);
  }

  BranchId add_absent_hosts() {
    // A finding about a host without a point names it as its fault.
    std::map<std::string, std::vector<Branch::Fault>> faults;
    for (const uint32_t id : incidents_) {
      if (analysis_.incidents[id].code != kCaptureMissing) continue;
      for (const size_t finding : analysis_.incidents[id].findings)
        faults[analysis_.findings[finding].fault].push_back({id});
    }
    std::vector<BranchId> hosts;
    for (const std::string& host : scope_.absent_hosts) {
      hosts.push_back(
          add_host({.detail = "not connected", .faults = faults[host], .outcome = Outcome::unknown}, host));
    }
    if (hosts.size() == 1) return hosts[0];
    const BranchId all = merge(hosts);
    branches_[all].detail = fmt::format("each of {}: not connected", grouped(hosts.size()));
    branches_[all].outcome = Outcome::unknown;
    return all;
  }

  // The tables count as they were when the worst incident began.
  void add_paths(BranchId root, const std::vector<PointId>& receivers) {
    std::vector<std::pair<Weight, StreamId>> weights;
    for (const StreamId id : picture_.streams) weights.emplace_back(weight_of(analysis_, scope_, id), id);
    std::ranges::sort(weights, std::greater{});
    std::vector<StreamId> worst_first;
    size_t faulty = 0;
    for (const auto& [weight, id] : weights) {
      worst_first.push_back(id);
      faulty += weight.first != 0;
    }
    const Interval busiest = analysis_.streams[worst_first.front()].when;
    const auto first = incidents_.empty() ? std::nullopt : analysis_.incidents[incidents_.front()].when;
    const auto paths = switch_paths(analysis_, worst_first, faulty, sources_.size() == 1, receivers,
                                    first && busiest.contains(first->from) ? first->from : busiest.to);
    label_switches(paths);
    std::map<std::pair<BranchId, decltype(PathStep::switches)>, BranchId> known;
    for (size_t index = 0; index < receivers.size(); ++index) {
      BranchId at = root;
      for (const PathStep& step : paths[index]) {
        branches_[at].points.push_back(receivers[index]);
        auto next = step.switches.empty() ? known.end() : known.find({at, step.switches});
        const BranchId id = next != known.end()     ? next->second
                            : step.switches.empty() ? add_receiver(receivers[index])
                                                    : add_switch(step);
        if (next == known.end()) {
          known[{at, step.switches}] = id;
          branches_[at].below.push_back(id);
          branches_[id].cabled = !step.links.empty();
          drafts_[id].parent = at;
        }
        add_links(id, step.links, at != root);
        at = id;
      }
    }
  }

  // The groups of two receivers may take different cables to one switch.
  void add_links(BranchId id, const std::vector<Location>& more, bool from_switch) {
    std::vector<Location>& links = drafts_[id].links;
    for (const Location& link : more) {
      if (std::ranges::count(links, link) == 0) links.push_back(link);
    }
    branches_[id].port =
        from_switch && links.size() == 1 && links[0].port ? fmt::format("port {}", *links[0].port) : "";
  }

  void label_switches(const std::vector<std::vector<PathStep>>& paths) {
    std::set<std::string> names;
    for (const std::vector<PathStep>& path : paths) {
      for (const PathStep& step : path) {
        for (const auto& [identity, name] : step.switches) names.insert(name);
      }
    }
    switch_labels_ = Labels({names.begin(), names.end()}, kLongestSwitchLabel);
  }

  BranchId add_switch(const PathStep& step) {
    std::vector<std::string> names;
    for (const auto& [identity, name] : step.switches) names.push_back(name);
    const auto text_of = [](const std::vector<std::string>& each) {
      return each.size() == 1 ? each[0] : "one of " + hosts_text(each);
    };
    return add(
        {.kind = Kind::switches, .name = text_of(names), .label = text_of(switch_labels_.of_each(names))},
        names);
  }

  // A location alone does not tell, as switches often share a name and LLDP's ports may have no number.
  bool may_lie_at(const Incident& incident, const std::vector<PointId>& victims, const Branch& branch,
                  bool on_link) const {
    const auto behind = [&](const std::vector<PointId>& points) {
      return std::ranges::count_if(branch.points,
                                   [&](PointId point) { return std::ranges::binary_search(points, point); });
    };
    if (victims.empty()) return true;
    const auto hit = behind(victims);
    if (hit == 0 || incident.basis != Incident::Basis::same_messages) return hit != 0;
    const auto receives = [&](PointId point) {
      return leaves_.contains(point) && picture_.folds.results[point].receives;
    };
    // A switch may fail some of its ports together, but one point's fault beside spared neighbours is its
    // own.
    return hit == std::ranges::count_if(victims, receives) &&
           ((!on_link && victims.size() > 1) || behind(incident.spared) == 0);
  }

  // Then the links before that switch fit its faults as well as its own does.
  bool is_alone_on_its_switch(BranchId leaf) const {
    const Branch& parent = branches_[drafts_[leaf].parent];
    return parent.kind == Kind::switches && parent.points.size() == 1;
  }

  bool mark_location(uint32_t id, const Location& where, const std::vector<PointId>& victims) {
    const auto fits = [&](const Location& link) {
      return link == where || std::ranges::count(where.alternatives, link) != 0;
    };
    bool marked = false;
    for (BranchId at = 0; at < branches_.size(); ++at) {
      const Draft& draft = drafts_[at];
      const bool on_link = where.is_link();
      if (on_link ? std::ranges::none_of(draft.links, fits) : draft.names != std::vector{where.node})
        continue;
      if (!may_lie_at(analysis_.incidents[id], victims, branches_[at], on_link)) continue;
      branches_[at].faults.push_back({id, on_link, where.alternatives.empty()});
      marked = true;
    }
    return marked;
  }

  void mark_parts(BranchId root, uint32_t id) {
    std::vector<PointId> left = analysis_.incidents[id].points;
    for (const FailedPart& part : analysis_.incidents[id].parts) {
      if (mark_location(id, part.where, part.points))
        std::erase_if(left, [&](PointId point) { return std::ranges::binary_search(part.points, point); });
    }
    mark_points(root, id, left);
  }

  // Puts the link above just those branches that lie wholly behind it, where there are such.
  bool mark_shared_link(BranchId at, uint32_t id) {
    const Incident& incident = analysis_.incidents[id];
    if (incident.basis != Incident::Basis::same_messages || incident.points.size() < 2 ||
        key_of_incident(analysis_, incidents_, id).second == kIncidentsToldApart)
      return false;
    const bool known = incident.where && incident.where->is_link() && incident.where->alternatives.empty();
    Branch link{Kind::inferred, incident.where ? location_text(*incident.where) : "shared link",
                known ? "losing link" : ""};
    link.faults = {{id, true, !incident.where || incident.where->alternatives.empty()}};
    std::vector<BranchId> beside;
    std::vector<BranchId> partly;
    for (const BranchId next : branches_[at].below) {
      const std::vector<PointId>& points = branches_[next].points;
      const auto hit = std::ranges::count_if(
          points, [&](PointId point) { return std::ranges::binary_search(incident.points, point); });
      (hit == 0 ? beside : hit < std::ssize(points) ? partly : link.below).push_back(next);
      if (hit == std::ssize(points)) link.points.insert(link.points.end(), points.begin(), points.end());
    }
    if (!partly.empty()) return partly.size() == 1 && link.below.empty() && mark_shared_link(partly[0], id);
    if (link.below.empty()) return false;
    if (link.below.size() == 1 && branches_[link.below[0]].kind != Kind::receivers) {
      // A switch with just these behind it is as near as the faults can tell: the link may lie further up.
      Branch& only = branches_[link.below[0]];
      only.faults.push_back({id, true, known || only.kind == Kind::inferred});
      return true;
    }
    // No link fits into a known cable.
    if (std::ranges::any_of(link.below, [&](BranchId next) { return branches_[next].cabled; })) return false;
    beside.push_back(add(std::move(link)));
    branches_[at].below = std::move(beside);
    return true;
  }

  void mark_points(BranchId root, uint32_t id, const std::vector<PointId>& points) {
    const Incident& incident = analysis_.incidents[id];
    const bool own_links = incident.basis == Incident::Basis::independent ||
                           (incident.basis == Incident::Basis::same_messages && incident.points.size() == 1);
    const bool certain = incident.basis != Incident::Basis::same_messages || !incident.spared.empty();
    bool at_sender = false;
    for (const PointId point : points) {
      const auto leaf = leaves_.find(point);
      if (leaf != leaves_.end())
        branches_[leaf->second].faults.push_back(
            {id, own_links, !own_links || (certain && !is_alone_on_its_switch(leaf->second))});
      at_sender |= leaf == leaves_.end() && picture_.folds.results[point].sends;
    }
    if (at_sender) branches_[root].faults.push_back({id});
  }

  // Folds all beneath a branch, and returns the most nodes from it to a receiver.
  size_t finish(BranchId id) {
    size_t depth = 0;
    for (const BranchId next : std::vector(branches_[id].below)) depth = std::max(depth, finish(next));
    std::vector<BranchId> below = fold(std::vector(branches_[id].below));
    std::set<std::tuple<IncidentKey, bool, bool>> faults;
    Branch& branch = branches_[id];
    branch.below = std::move(below);
    for (const Branch::Fault& fault : branch.faults)
      faults.emplace(key_of_incident(analysis_, incidents_, fault.incident), fault.on_link, fault.certain);
    std::set<size_t> parts;
    for (const BranchId next : branch.below) parts.insert(drafts_[next].likeness);
    if (branch.kind == Kind::receivers) parts = {picture_.folds.results[branch.points[0]].fold};
    drafts_[id].likeness =
        likenesses_.try_emplace({branch.kind, branch.cabled, faults, parts}, likenesses_.size())
            .first->second;
    sum_up(branch);
    return depth + 1;
  }

  void sum_up(Branch& branch) const {
    if (branch.kind != Kind::receivers) {
      branch.points.clear();
      for (const BranchId next : branch.below)
        std::ranges::copy(branches_[next].points, std::back_inserter(branch.points));
    }
    std::ranges::sort(branch.faults, {}, &Branch::Fault::incident);
    if (branch.points.empty()) return;
    branch.outcome = worst_of(branch).outcome;
    if (branch.kind == Kind::inferred && branch.detail.empty()) branch.detail = "inferred";
    if (branch.kind == Kind::switches)
      branch.detail = branch.folded.empty() ? counted(branch.points.size(), "receiver")
                                            : counted(branch.folded.size(), "switch", "switches");
    if (branch.kind != Kind::receivers) return;
    branch.detail = picture_.folds.result_text(analysis_, branch.points);
    if (!branch.folded.empty())
      branch.detail = fmt::format("each of {}: {}", grouped(branch.points.size()), branch.detail);
  }

  const PointResult& worst_of(const Branch& branch) const {
    return picture_.folds.results[picture_.folds.worst_of(branch.points)];
  }

  // Some of the siblings may be folds already.
  std::vector<BranchId> fold(const std::vector<BranchId>& siblings) {
    std::map<size_t, std::vector<BranchId>> alike;
    for (const BranchId id : siblings) {
      std::vector<BranchId>& members = alike[drafts_[id].likeness];
      if (branches_[id].folded.empty()) members.push_back(id);
      std::ranges::copy(branches_[id].folded, std::back_inserter(members));
    }
    std::vector<BranchId> folded;
    for (const auto& [likeness, members] : alike)
      folded.push_back(members.size() == 1 ? members[0] : merge(members));
    std::ranges::stable_sort(folded, std::greater{},
                             [&](BranchId id) { return badness_of(worst_of(branches_[id]).counts); });
    return folded;
  }

  BranchId merge(const std::vector<BranchId>& members) {
    Branch all{.kind = branches_[members[0]].kind, .cabled = branches_[members[0]].cabled, .folded = members};
    std::vector<std::string> names;
    std::set<uint32_t> marked;
    for (const BranchId id : members) {
      const Branch& member = branches_[id];
      std::ranges::copy(drafts_[id].names, std::back_inserter(names));
      std::ranges::copy(member.points, std::back_inserter(all.points));
      std::ranges::copy(member.below, std::back_inserter(all.below));
      std::ranges::copy_if(member.faults, std::back_inserter(all.faults),
                           [&](const Branch::Fault& fault) { return marked.insert(fault.incident).second; });
    }
    all.name = printable(short_hosts_text(names));
    all.label = printable(
        short_hosts_text((all.kind == Kind::receivers ? scope_.labels : switch_labels_).of_each(names)));
    if (all.link_failed()) all.port = "own links";
    all.below = fold(all.below);
    sum_up(all);
    const BranchId id = add(std::move(all));
    drafts_[id].likeness = drafts_[members[0]].likeness;
    return id;
  }

  void describe() {
    const Stream& first = analysis_.streams[picture_.streams.front()];
    picture_.title = picture_.streams.size() == 1
                         ? group_text(first) + " from " + sender_text(first)
                         : counted(picture_.streams.size(), "stream") + " from " +
                               (sources_.size() > 1 ? branches_[0].detail : branches_[0].name);
    bool cabled = false;
    bool inferred = false;
    bool shared = false;
    for (const Branch& branch : branches_) {
      cabled |= branch.cabled;
      shared |= branch.kind == Kind::inferred;
      inferred |= std::ranges::any_of(branch.below, [&](BranchId id) { return !branches_[id].cabled; });
    }
    picture_.basis = !cabled && !shared ? "No input shows the switches."
                     : !cabled          ? "Inferred from shared loss: no input shows the switches."
                     : inferred         ? "Solid links are known from the switches; dashed ones are inferred."
                                        : "The links are known from the switches' tables or cabling.";
  }

  const Analysis& analysis_;
  const Scope& scope_;
  Replication& picture_;
  std::vector<Branch>& branches_;
  std::vector<Draft> drafts_;  // beside them
  std::vector<uint32_t> incidents_;
  std::set<Gid> sources_;
  Labels switch_labels_;
  std::map<PointId, BranchId> leaves_;
  std::map<std::tuple<Kind, bool, std::set<std::tuple<IncidentKey, bool, bool>>, std::set<size_t>>, size_t>
      likenesses_;
};

}  // namespace

std::vector<std::vector<StreamId>> troubled_senders(const Analysis& analysis, const Scope& scope) {
  std::vector<std::vector<StreamId>> troubled;
  for (SenderStreams& sender : senders_by_weight(analysis, scope)) {
    if (sender.weight.first != 0) troubled.push_back(std::move(sender.streams));
  }
  return troubled;
}

Replication replication_of(const Analysis& analysis, const Scope& scope, std::vector<StreamId> streams) {
  Replication picture{std::move(streams)};
  if (picture.streams.empty()) return picture;
  TreeBuilder(analysis, scope, picture).build();
  picture.heat = HeatMap(analysis, scope, picture.streams, picture.folds);
  return picture;
}

Replication replication_of(const Analysis& analysis, const Scope& scope) {
  const std::vector<SenderStreams> senders = senders_by_weight(analysis, scope);
  if (senders.size() < 2) return replication_of(analysis, scope, scope.streams);
  uint64_t messages = 0;
  for (const SenderStreams& sender : senders) messages += sender.weight.second;
  const auto [faults, sent] = senders[0].weight;
  if (faults != 0 ? senders[1].weight.first != 0 : sent * 2 <= messages)
    return replication_of(analysis, scope, scope.streams);
  Replication picture = replication_of(analysis, scope, senders[0].streams);
  picture.basis += fmt::format(" Not shown: {}.", counted(senders.size() - 1, "other sender"));
  return picture;
}

}  // namespace mcscope::analyzer
