#include "analyzer/attribute/tomography.hpp"

#include <bit>
#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <utility>

namespace mcscope::analyzer {
namespace {

// Chance must be this unlikely, as a natural logarithm: about one in a thousand.
constexpr double kConvincing = 7;
// Outages that are nearly the same are one, unless chance would make such a set this often.
constexpr double kRareOutages = 0.1;
// The tree is built from at most this many stretches, those that most receivers lost; it is tested on all.
constexpr size_t kMostStretches = 2048;

// Consecutive messages that the same receivers lost.
struct Stretch {
  MessageSet::Range messages;
  size_t receivers;
};

std::vector<Stretch> shared_stretches(const std::vector<ReceiverLoss>& receivers) {
  std::vector<uint64_t> edges;  // twice the message, plus one where a loss begins
  for (const ReceiverLoss& receiver : receivers) {
    for (const auto& range : receiver.lost.ranges())
      edges.insert(edges.end(), {range.first * 2 + 1, range.end * 2});
  }
  std::ranges::sort(edges);
  std::vector<Stretch> stretches;
  size_t losing = 0;
  for (size_t i = 0; i + 1 < edges.size(); ++i) {
    losing += edges[i] % 2 == 1 ? 1 : -1;
    if (losing > 1 && edges[i] / 2 < edges[i + 1] / 2)
      stretches.push_back({{edges[i] / 2, edges[i + 1] / 2}, losing});
  }
  return stretches;
}

double log_factorial(double n) {
  int sign = 0;
  return lgamma_r(n + 1, &sign);
}

double log_choose(uint64_t n, uint64_t k) {
  const auto all = static_cast<double>(n);
  const auto some = static_cast<double>(std::min(k, n));
  return log_factorial(all) - log_factorial(some) - log_factorial(all - some);
}

// So many receivers at once that their own rates of loss do not explain it.
size_t improbably_many(const std::vector<ReceiverLoss>& receivers) {
  double mean = 0;
  double messages = 1;
  for (const ReceiverLoss& receiver : receivers) {
    const auto judged = static_cast<double>(receiver.lost.size() + receiver.got.size());
    if (judged != 0) mean += static_cast<double>(receiver.lost.size()) / judged;
    messages = std::max(messages, judged);
  }
  double many = std::max(2.0, std::ceil(mean));
  while (std::log(messages) + many * std::log(mean) - mean - log_factorial(many) > -kConvincing) ++many;
  return static_cast<size_t>(many);
}

struct Edge {
  double likeness;
  size_t a;
  size_t b;
};

// The spanning tree of the greatest likeness, its best edge first.
std::vector<Edge> likeness_tree(const std::vector<ReceiverLoss>& receivers, std::vector<Stretch> stretches) {
  std::ranges::stable_sort(stretches, std::greater{}, &Stretch::receivers);
  stretches.resize(std::min(stretches.size(), kMostStretches));
  const size_t words = (stretches.size() + 63) / 64;
  std::vector<uint64_t> bits(receivers.size() * words);
  std::vector<int> counts(receivers.size());
  std::vector<Edge> outside;  // each receiver that is not in the tree yet, with its best edge into it
  for (size_t receiver = 0; receiver < receivers.size(); ++receiver) {
    for (size_t i = 0; i < stretches.size(); ++i) {
      if (!receivers[receiver].lost.overlaps(stretches[i].messages)) continue;
      bits[receiver * words + i / 64] |= uint64_t{1} << i % 64;
      ++counts[receiver];
    }
    if (counts[receiver] != 0) outside.push_back({0, receiver, receiver});
  }
  std::vector<Edge> tree;
  while (!outside.empty()) {
    const auto best = std::ranges::max_element(outside, {}, &Edge::likeness);
    const size_t added = best->b;
    if (best->likeness > 0) tree.push_back(*best);
    outside.erase(best);
    for (Edge& edge : outside) {
      if (edge.likeness == 1) continue;
      int both = 0;
      for (size_t word = 0; word < words; ++word) {
        if (const uint64_t common = bits[added * words + word] & bits[edge.b * words + word])
          both += std::popcount(common);
      }
      const double likeness = static_cast<double>(both) / (counts[added] + counts[edge.b] - both);
      if (likeness > edge.likeness) edge = {likeness, added, edge.b};
    }
  }
  std::ranges::stable_sort(tree, std::greater{}, &Edge::likeness);
  return tree;
}

// A receiver, or a link with all that is behind it.
struct Node : ReceiverLoss {
  std::vector<const Node*> below;
  size_t receiver = 0;
};

// Receivers behind a lossy link of their own witness a wider loss only once.
class Witnesses {
 public:
  // Whether it is a further one, judging by what else it lost.
  bool add(const Node& node, const MessageSet& in_question) {
    constexpr size_t kMostCompared = 64;
    constexpr size_t kFewestShared = 3;
    if (count_ < kMostCompared) {
      const MessageSet other = node.lost - in_question;
      const MessageSet shared = other & lost_;
      if (shared.ranges().size() >= kFewestShared && shared.size() * 2 > other.size() &&
          lost_.size() * 4 < node.lost.size() + node.got.size())
        return false;
      lost_ = lost_ | other;
    }
    ++count_;
    return true;
  }
  size_t count() const { return count_; }

 private:
  size_t count_ = 0;
  MessageSet lost_;
};

class TreeBuilder {
 public:
  // Only the messages of `stretches` can be a link's.
  TreeBuilder(const std::vector<ReceiverLoss>& receivers, const std::vector<Stretch>& stretches) {
    for (const Stretch& stretch : stretches) shared_.append(stretch.messages);
    std::set<MessageSet> patterns;
    std::vector<Node> clusters;
    for (size_t index = 0; index < receivers.size(); ++index) {
      if (!receivers[index].lost.empty()) patterns.insert(receivers[index].lost);
      for (const auto& range : receivers[index].lost.ranges()) outages_.push_back(range.end - range.first);
      clusters.push_back({receivers[index], {&nodes_.emplace_back(Node{receivers[index], {}, index})}});
    }
    patterns_ = patterns.size();
    std::ranges::sort(outages_);
    std::vector<size_t> joined_to(receivers.size());
    std::iota(joined_to.begin(), joined_to.end(), 0);
    const auto cluster_of = [&](size_t index) {
      while (joined_to[index] != index) index = joined_to[index] = joined_to[joined_to[index]];
      return index;
    };
    for (const Edge& edge : likeness_tree(receivers, stretches)) {
      const size_t a = cluster_of(edge.a);
      const size_t b = cluster_of(edge.b);
      clusters[a] = join(std::move(clusters[a]), std::exchange(clusters[b], {}));
      joined_to[b] = a;
    }
    for (Node& cluster : clusters) {
      keep_if_convincing(cluster, {});
      tops_.insert(tops_.end(), cluster.below.begin(), cluster.below.end());
    }
  }

  // Moves what the links lost from the receivers to them.
  void take_links(std::vector<ReceiverLoss>& receivers,
                  std::map<std::vector<size_t>, MessageSet>& links) const {
    for (const Node* top : tops_) take(*top, {}, receivers, links);
  }

 private:
  Node join(Node a, Node b) {
    Node both{{.got = a.got | b.got}};
    both.lost = ((a.lost | b.lost) - both.got) & shared_;
    keep_if_convincing(a, both.lost);
    keep_if_convincing(b, both.lost);
    both.below = std::move(a.below);
    both.below.insert(both.below.end(), b.below.begin(), b.below.end());
    return both;
  }

  // Two outages that merely overlap begin and end apart; a link's are the same behind it.
  static bool has_common_edge(const Node& cluster, MessageSet::Range range) {
    bool apart = false;
    for (const auto& [inside, outside] :
         {std::pair(range.first, range.first - 1), std::pair(range.end - 1, range.end)}) {
      size_t ending = 0;
      bool goes_on = false;
      for (const Node* node : cluster.below) {
        if (!node->lost.contains(inside)) continue;
        if (node->got.contains(outside) && ++ending > 1) return true;
        goes_on = goes_on || node->lost.contains(outside);
      }
      apart = apart || (ending != 0 && goes_on);
    }
    return !apart;
  }

  // The ports of a switch fail and recover one after another, and a link further down may blur an edge.
  bool has_near_edges(const Node& cluster, MessageSet::Range range) const {
    const uint64_t length = range.end - range.first;
    std::vector<double> chances;  // of each outage to lie so close around the range
    bool nested = false;          // one of them is hardly more than the range
    for (const Node* node : cluster.below) {
      const uint64_t outage = node->lost.run_at(range.first);
      if (outage < length || outage >= 2 * length) continue;
      nested |= outage - length <= length / 10;
      chances.push_back(static_cast<double>(outage - length + 1) /
                        static_cast<double>(node->lost.size() + node->got.size()));
    }
    std::ranges::sort(chances);
    const auto as_long = static_cast<uint64_t>(outages_.end() - std::ranges::lower_bound(outages_, length));
    double chance = 0;
    // The closest one may lie anywhere.
    for (size_t i = 1; i < chances.size(); ++i) {
      chance += std::log(chances[i]);
      // Two that each reach well beyond the other merely overlap.
      if ((nested || i > 1) && chance + log_choose(as_long, i + 1) < std::log(kRareOutages)) return true;
    }
    return false;
  }

  // Weighs the number of ways in which independent losses could have this much in common.
  void keep_if_convincing(Node& cluster, const MessageSet& above) {
    if (cluster.below.size() < 2) return;
    const MessageSet below_only = cluster.lost - above;
    MessageSet own;
    for (const auto& range : below_only.ranges()) {
      if (has_common_edge(cluster, range) || has_near_edges(cluster, range)) own.append(range);
    }
    if (own.empty()) return;
    // Spare messages, so that to lose every one is not certain.
    constexpr uint64_t kSpare = 2;
    Node link{cluster};
    link.below.clear();
    std::vector<const Node*> bystanders;
    double evidence = 0;
    double ways = 0;
    bool identical = true;
    Witnesses witnesses;
    const MessageSet in_question = cluster.lost | above;
    for (const Node* node : cluster.below) {
      const uint64_t lost = node->lost.size() - (above & node->lost).size();
      const uint64_t judged = lost + node->got.size() + kSpare;
      const uint64_t common = (own & node->lost).size();
      const double surprise = log_choose(judged, lost) - log_choose(judged - common, lost - common);
      // One that loses nearly everything would have lost these anyway.
      (surprise < 1 ? bystanders : link.below).push_back(node);
      if (surprise < 1) continue;
      if (witnesses.add(*node, in_question)) evidence += surprise;
      ways = std::max(ways, log_choose(judged, common));
      identical = identical && lost == common;
    }
    if (witnesses.count() < 2) return;
    ways += log_choose(patterns_ + witnesses.count() - 1, witnesses.count());
    // Where little else was lost, there was little room for a coincidence.
    const double needed =
        identical ? std::min(kConvincing, 2.0 + static_cast<double>(patterns_)) : kConvincing;
    if (evidence - ways < needed) return;
    cluster.below = std::move(bystanders);
    cluster.below.push_back(&nodes_.emplace_back(std::move(link)));
  }

  // Returns the receivers behind the node.
  static std::vector<size_t> take(const Node& node, const MessageSet& above,
                                  std::vector<ReceiverLoss>& receivers,
                                  std::map<std::vector<size_t>, MessageSet>& links) {
    if (node.below.empty()) {
      if (!above.empty()) receivers[node.receiver].lost = node.lost - above;
      return {node.receiver};
    }
    const MessageSet so_far = above | node.lost;
    std::vector<size_t> behind;
    for (const Node* next : node.below) {
      const std::vector<size_t> more = take(*next, so_far, receivers, links);
      behind.insert(behind.end(), more.begin(), more.end());
    }
    std::ranges::sort(behind);
    if (const MessageSet own = node.lost - above; !own.empty()) links[behind] = links[behind] | own;
    return behind;
  }

  MessageSet shared_;
  size_t patterns_ = 0;            // how many different sets of messages were lost
  std::vector<uint64_t> outages_;  // the lengths of all receivers' ranges, in order
  std::deque<Node> nodes_;
  std::vector<const Node*> tops_;
};

// Those of the messages that nobody behind the link got.
MessageSet unseen_behind(const LossyLink& link, MessageSet messages,
                         const std::vector<ReceiverLoss>& receivers) {
  for (const size_t receiver : link.receivers) {
    if (messages.empty()) break;
    messages = messages - receivers[receiver].got;
  }
  return messages;
}

// The most that `upper` may have lost while only those behind `lower` were watched, by its rate of loss.
double plausible_loss(const LossyLink& upper, uint64_t known, const LossyLink& lower,
                      const std::vector<ReceiverLoss>& receivers) {
  uint64_t by_lower = 1;
  uint64_t by_others = 1;
  const auto judged = [&](size_t receiver) {
    return receivers[receiver].lost.size() + receivers[receiver].got.size();
  };
  for (const size_t receiver : lower.receivers) by_lower = std::max(by_lower, judged(receiver));
  for (const size_t receiver : upper.receivers) {
    if (!std::ranges::binary_search(lower.receivers, receiver))
      by_others = std::max(by_others, judged(receiver));
  }
  return 2 * static_cast<double>(known) *
         std::max(static_cast<double>(by_lower) / static_cast<double>(by_others), 1.0);
}

// Moves to `upper` what the smaller links may have lost there.
void take_unwitnessed(LossyLink& upper, std::span<LossyLink* const> smaller,
                      const std::vector<ReceiverLoss>& receivers,
                      const std::function<MessageSet(const LossyLink&)>& carried_by) {
  const auto is_behind = [&](size_t receiver) {
    return std::ranges::binary_search(upper.receivers, receiver);
  };
  const uint64_t known = upper.lost.size();
  std::optional<MessageSet> carried;
  for (const LossyLink* lower : smaller) {
    if (std::ranges::none_of(lower->receivers, is_behind)) continue;
    MessageSet doubtful = unseen_behind(upper, lower->lost, receivers);
    if (doubtful.empty()) continue;
    if (!carried) carried = carried_by(upper);
    doubtful = doubtful & *carried;
    // Where both links are known to lose, the one that loses more is the likelier.
    const uint64_t proven = lower->lost.size() - doubtful.size();
    if (proven >= known ||
        static_cast<double>(doubtful.size()) > plausible_loss(upper, known, *lower, receivers))
      continue;
    if (!std::ranges::all_of(lower->receivers, is_behind)) {
      // Some of its receivers were watched only when these were not.
      if (proven != 0 || unseen_behind(*lower, upper.lost, receivers) != upper.lost) continue;
      std::vector<size_t> both;
      std::ranges::set_union(upper.receivers, lower->receivers, std::back_inserter(both));
      upper.receivers = std::move(both);
    }
    upper.lost = upper.lost | doubtful;
  }
  if (!carried) return;
  for (LossyLink* lower : smaller) {
    if (std::ranges::all_of(lower->receivers, is_behind)) lower->lost = lower->lost - upper.lost;
  }
}

}  // namespace

std::vector<LossyLink> find_lossy_links(std::vector<ReceiverLoss> receivers) {
  std::map<std::vector<size_t>, MessageSet> links;
  // What very many lost at once comes first, since a background of single losses would drown it.
  for (const size_t least : {improbably_many(receivers), size_t{2}}) {
    std::vector<Stretch> stretches = shared_stretches(receivers);
    std::erase_if(stretches, [&](const Stretch& stretch) { return stretch.receivers < least; });
    if (!stretches.empty()) TreeBuilder(receivers, stretches).take_links(receivers, links);
  }
  for (size_t index = 0; index < receivers.size(); ++index) {
    if (!receivers[index].lost.empty()) links[{index}] = std::move(receivers[index].lost);
  }
  std::vector<LossyLink> found;
  for (auto& [behind, lost] : links) found.push_back({behind, std::move(lost)});
  return found;
}

void merge_unwitnessed(std::vector<LossyLink>& links, const std::vector<ReceiverLoss>& receivers,
                       const std::function<MessageSet(const LossyLink&)>& carried_by) {
  std::vector<LossyLink*> by_size;
  by_size.reserve(links.size());
  for (LossyLink& link : links) by_size.push_back(&link);
  std::ranges::stable_sort(by_size, {}, [](const LossyLink* link) { return link->receivers.size(); });
  for (size_t i = 0; i < by_size.size(); ++i) {
    if (by_size[i]->receivers.size() > 1)
      take_unwitnessed(*by_size[i], std::span(by_size).first(i), receivers, carried_by);
  }
  std::erase_if(links, [](const LossyLink& link) { return link.lost.empty(); });
}

}  // namespace mcscope::analyzer
