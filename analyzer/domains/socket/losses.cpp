// Gives the kernel's drops to the feeds: first those that were counted by flow or by socket, and then what
// the host's counters show beyond them.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/socket/account.hpp"
#include "analyzer/domains/socket/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using By = KernelLoss::By;

// Nothing for a datagram that no socket claimed, or that was freed for a reason which does not concern it.
std::optional<By> dropped_by(const DroppedFlow& flow) {
  static const std::map<std::string_view, By> kReasons{{"NETFILTER_DROP", By::netfilter},
                                                       {"TC_INGRESS", By::tc},
                                                       {"XDP", By::xdp},
                                                       {"XFRM_POLICY", By::ipsec},
                                                       {"IP_RPFILTER", By::rp_filter},
                                                       {"IP_LOCAL_SOURCE", By::local_source},
                                                       {"UDP_CSUM", By::checksum},
                                                       {"SOCKET_RCVBUFF", By::socket},
                                                       {"PROTO_MEM", By::socket},
                                                       {"SOCKET_FILTER", By::socket}};
  if (flow.function == "nf_hook_slow") return By::netfilter;
  const auto found = kReasons.find(flow.reason);
  return found == kReasons.end() ? std::nullopt : std::optional(found->second);
}

Code cause_of(By by) {
  if (by == By::rp_filter || by == By::local_source) return kReversePath;
  if (by == By::checksum) return kCorruptPacket;
  if (by == By::reassembly) return kFragmentLoss;
  return by == By::socket ? kSocketDrop : kHostFiltered;
}

int64_t signed_count(uint64_t count) { return static_cast<int64_t>(std::min<uint64_t>(count, 1ULL << 40)); }

bool is_fragmented(const Inflow& feed) {
  const uint32_t mtu = feed.netdevs.empty() ? 1500 : feed.netdevs[0]->mtu;
  return feed.stream->longest + (feed.stream->group.is_ipv4() ? 28 : 48) > mtu;
}

class LossFinder {
 public:
  LossFinder(HostAccount& account, std::vector<DroppingSocket>& dropping)
      : account_(account), stack_(*account.stack), dropping_(dropping) {
    for (Inflow& feed : account.feeds) {
      if (!feed.readers.empty()) read_.push_back(&feed);
    }
    sum_counters();
  }

  void run() {
    for (Inflow* feed : read_) take_flow_drops(*feed);
    take_reverse_path();
    take_shortfall();
    for (DroppingSocket& socket : dropping_) take_checksums(socket);
    take_last_drops();
    for (const DroppingSocket& socket : dropping_) take_socket_drops(socket);
    take_other_checksums();
    judge_the_rest();
    account_.other_datagrams = std::max<int64_t>(taken_ - igmp_ - expected(&Inflow::Offer::most), 0);
  }

 private:
  using Counter = int64_t wire::ReceiveCounters::*;

  void sum_counters() {
    const Analysis& analysis = *account_.analysis;
    const Place& port = analysis.places[account_.point];
    std::vector<std::pair<Interval, int64_t>> overhangs;
    for (const StackReading& reading : stack_.counters) {
      if (!reading.when.overlaps(analysis.window)) continue;
      const auto rise = [&](Counter counter) {
        return std::clamp<int64_t>(reading.*counter, -(1LL << 32), 1LL << 32);
      };
      for (const Counter counter :
           {&StackReading::no_socket, &StackReading::overflows, &StackReading::bad_checksums,
            &StackReading::reverse_path, &StackReading::unassembled, &StackReading::tc_drops})
        left_.*counter += rise(counter);
      const int64_t taken =
          rise(&StackReading::delivered) - rise(&StackReading::tcp_and_icmp) - rise(&StackReading::no_socket);
      taken_ += taken;
      // The counters are not read at one instant, and TCP's may move by about this much meanwhile.
      blur_ = std::max(blur_, rise(&StackReading::tcp_and_icmp) / 50);
      const bool cut = reading.when.from < analysis.window.from || reading.when.to > analysis.window.to;
      if (cut || !port.watched.covers(reading.when)) overhangs.emplace_back(reading.when, taken);
    }
    for (const auto& [when, taken] : overhangs) trim_overhang(when, taken);
    for (const BlindInterval& blind : port.blind) beyond_capture_ += signed_count(blind.count.value_or(0));
    for (const Inflow* feed : read_) beyond_capture_ += signed_count(feed->wire->duplicated);
    igmp_ = std::ranges::count_if(stack_.igmp_arrivals,
                                  [&](Time time) { return account_.watched.contains(time); });
  }

  // A reading that reaches beyond the capture also counts what a running feed brought then. The excess is put
  // down to that, unless the reading holds much of the feed and could hide its losses.
  void trim_overhang(const Interval& reading, int64_t taken) {
    int64_t least = 0;
    int64_t most = 0;
    for (const Inflow* feed : read_) {
      least += signed_count(feed->arrivals(reading, true));
      most += signed_count(feed->arrivals(reading));
    }
    if (most * 3 > expected(&Inflow::Offer::most)) return;
    const int64_t excess = std::max<int64_t>(taken - most, 0);
    taken_ -= excess;
    beyond_capture_ += std::max<int64_t>(taken - excess - least, 0);
  }

  // How many datagrams should have reached UDP, after the losses that are known so far.
  template <class Measure>
  int64_t expected(Measure measure) const {
    int64_t sum = -shared_losses_;
    for (const Inflow* feed : read_) {
      const auto lost = lost_before_udp_.find(feed);
      sum += std::max<int64_t>(signed_count(std::invoke(measure, feed->offer)) -
                                   (lost == lost_before_udp_.end() ? 0 : lost->second),
                               0);
    }
    return sum;
  }
  int64_t watched_arrivals() const {
    return expected([](const Inflow::Offer& offer) { return offer.sure + offer.edge; });
  }
  bool surely_short() const { return expected(&Inflow::Offer::sure) - taken_ > blur_; }
  int64_t shortfall() const { return std::max<int64_t>(watched_arrivals() - (taken_ - igmp_), 0); }
  // Then whatever the host counted of UDP was the feeds'.
  bool no_other_udp() const {
    return taken_ - igmp_ <= expected(&Inflow::Offer::most) + beyond_capture_ + blur_;
  }

  void add(KernelLoss loss) {
    const int64_t count = signed_count(loss.count());
    if (count == 0) return;
    if (loss.by != By::checksum && loss.by != By::socket)
      (loss.feeds.size() == 1 ? lost_before_udp_[loss.feeds[0]] : shared_losses_) += count;
    account_.losses.push_back(std::move(loss));
  }

  void take_flow_drops(Inflow& feed) {
    const Stream& stream = *feed.stream;
    std::map<std::pair<By, bool>, KernelLoss> found;  // the second is for later fragments
    IntervalSet unclaimed;
    for (auto [at, end] = stack_.flow_drops.equal_range(stream.group); at != end; ++at) {
      const DroppedFlow& flow = at->second;
      const bool same_ports =
          flow.port
              ? flow.port == feed.port() && flow.source_port == stream.source_port.value_or(flow.source_port)
              : owner_of_fragments(flow) == &feed;
      const auto open = [&](const Inflow::Reader& reader) {
        return reader.socket->life.maybe.overlaps(flow.drops.when);
      };
      if (flow.source != stream.source || !same_ports ||
          !flow.drops.when.overlaps(account_.analysis->window) || std::ranges::none_of(feed.readers, open) ||
          !is_on_its_way(flow, feed))
        continue;
      const auto by = dropped_by(flow);
      if (!by) {
        unclaimed.add(flow.drops.when);
        if (!flow.reason.empty()) other_reasons_.insert(flow.reason);
      } else if (by == By::socket) {
        overflows_[&feed].push_back(flow.drops);
      } else {
        KernelLoss& loss = found[{*by, !flow.port}];
        loss = {
            cause_of(*by),
            *by,
            Confidence::proven,
            {&feed},
            nullptr,
            std::move(loss.drops),
            "the kernel dropped {} " + (flow.function.empty() ? "as " + flow.reason : "in " + flow.function)};
        loss.drops.push_back(flow.drops);
      }
    }
    // A datagram whose first fragment was dropped as well is already counted.
    for (auto& [key, loss] : found) {
      const auto first = found.find({key.first, false});
      if (!key.second) continue;
      loss.cause = kFragmentLoss;
      uint64_t counted_once = first == found.end() ? 0 : first->second.count();
      for (KernelDrops& rise : loss.drops) {
        const uint64_t both = std::min(counted_once, rise.count);
        counted_once -= both;
        rise.count -= both;
      }
      std::erase_if(loss.drops, [](const KernelDrops& rise) { return rise.count == 0; });
    }
    for (auto& [key, loss] : found) {
      const int64_t count = signed_count(loss.count());
      if (loss.by == By::checksum) left_.bad_checksums -= count;
      if (loss.by == By::tc) left_.tc_drops -= count;
      if (loss.by == By::rp_filter) left_.reverse_path -= count;
      if (loss.cause == kFragmentLoss) left_.unassembled -= count;
      add(std::move(loss));
    }
    if (!stack_.probed || feed.readers.size() != 1) return;
    feed.readers[0].got_edges = std::ranges::none_of(
        feed.readers[0].edges, [&](const Interval& edge) { return unclaimed.overlaps(edge); });
  }

  const Inflow* owner_of_fragments(const DroppedFlow& flow) const {
    const Inflow* longest = nullptr;
    for (const Inflow& feed : account_.feeds) {
      if (feed.stream->source == flow.source && feed.stream->group == flow.group &&
          (longest == nullptr || feed.stream->longest > longest->stream->longest))
        longest = &feed;
    }
    return longest;
  }

  // Another netdev above the port gets a copy of its own, which it may drop.
  bool is_on_its_way(const DroppedFlow& flow, const Inflow& feed) const {
    if (feed.netdevs.size() < 2 || !feed.arrives_on(flow.netdev)) return true;
    return std::ranges::count(stack_.joins_of(flow.group), flow.netdev, &KernelJoin::netdev) != 0;
  }

  // The readings in which the counter rose, cut down to `count` in all.
  std::vector<KernelDrops> rises_of(Counter counter, int64_t count) const {
    std::vector<KernelDrops> rises;
    for (const StackReading& reading : stack_.counters) {
      const int64_t part = std::min(count, reading.*counter);
      if (part <= 0 || !reading.when.overlaps(account_.analysis->window)) continue;
      rises.push_back({reading.when, static_cast<uint64_t>(part), reading.at});
      count -= part;
    }
    return rises;
  }

  // A count that is the host's and not one feed's.
  void add_among(std::vector<const Inflow*> feeds, KernelLoss loss) {
    const auto left_of = [&](const Inflow* feed) {
      return signed_count(feed->offer.sure + feed->offer.edge) - lost_before_udp_[feed];
    };
    std::erase_if(feeds, [&](const Inflow* feed) { return left_of(feed) <= 0; });
    const int64_t count = signed_count(loss.count());
    int64_t all = 0;
    int64_t in_background = 0;
    for (const Inflow* feed : feeds) {
      all += left_of(feed);
      in_background += feed->background ? left_of(feed) : 0;
    }
    if (count == 0 || feeds.empty()) return;
    if (count > in_background) std::erase_if(feeds, [](const Inflow* feed) { return feed->background; });
    if (feeds.size() == 1 || count < all) {
      loss.feeds = std::move(feeds);
      return add(std::move(loss));
    }
    for (const Inflow* feed : feeds) {
      KernelLoss whole = loss;
      whole.feeds = {feed};
      whole.drops = {{feed->when, static_cast<uint64_t>(left_of(feed)), loss.drops[0].at}};
      add(std::move(whole));
    }
  }

  void add_counted(const std::vector<const Inflow*>& feeds, By by, Counter counter, int64_t most,
                   const char* note) {
    const int64_t count = std::min(left_.*counter, most);
    if (count <= 0) return;
    left_.*counter -= count;
    add_among(feeds, {cause_of(by), by, Confidence::likely, {}, nullptr, rises_of(counter, count), note});
  }

  std::vector<const Inflow*> read_feeds(const std::function<bool(const Inflow&)>& wanted = nullptr) const {
    std::vector<const Inflow*> feeds;
    for (const Inflow* feed : read_) {
      if (!wanted || wanted(*feed)) feeds.push_back(feed);
    }
    return feeds;
  }

  // It refuses all of a sender's packets or none, and the routes say whose.
  void take_reverse_path() {
    if (left_.reverse_path <= 0) return;
    const auto feeds = read_feeds([&](const Inflow& feed) {
      if (!feed.stream->group.is_ipv4() || feed.netdevs.empty() || lost_before_udp_[&feed] != 0) return false;
      const wire::Route* route = route_to(stack_, feed.stream->source);
      const uint8_t mode = feed.netdevs[0]->rp_filter;
      return mode != 0 && (route == nullptr || (mode == 1 && !feed.arrives_on(route->netdev)));
    });
    int64_t sure = 0;
    int64_t most = 0;
    for (const Inflow* feed : feeds) {
      sure += signed_count(feed->offer.sure);
      most += signed_count(feed->offer.most());
    }
    if (left_.reverse_path >= sure && !(no_other_udp() && shortfall() == 0))
      add_counted(feeds, By::rp_filter, &StackReading::reverse_path, most, "IPReversePathFilter rose by {}");
  }

  // Datagrams that reached the port and never reached UDP.
  void take_shortfall() {
    if (shortfall() <= blur_) return;
    const auto fragmented = read_feeds(is_fragmented);
    add_counted(fragmented.empty() ? read_feeds() : fragmented, By::reassembly, &StackReading::unassembled,
                surely_short() || !fragmented.empty() ? shortfall() : 0,
                "the kernel could not reassemble {} more");
    add_counted(read_feeds(), By::tc, &StackReading::tc_drops, shortfall(),
                "tc's drops at ingress rose by {}");
    add_counted(read_feeds([](const Inflow& feed) { return feed.stream->group.is_ipv4(); }), By::rp_filter,
                &StackReading::reverse_path, shortfall(), "IPReversePathFilter rose by {}");

    // netfilter counts nothing. Another backend also sees packets that are steered past the kernel.
    if (stack_.probed || !may_have_firewall() || !surely_short() || !kernel_saw_them() ||
        unclaimed() >= expected(&Inflow::Offer::sure) - taken_)
      return;
    const auto count = static_cast<uint64_t>(shortfall() - unclaimed());
    add_among(read_feeds(), {kHostFiltered,
                             By::netfilter,
                             stack_.settings.firewall ? Confidence::likely : Confidence::possible,
                             {},
                             nullptr,
                             {{{}, count, stack_.settings_at}},
                             "IP delivered {} fewer than arrived, and no counter says why"});
  }

  bool may_have_firewall() const { return stack_.settings.firewall != ""; }
  bool kernel_saw_them() const { return account_.analysis->points[account_.point].backend == "pcap"; }

  // Those that UDP had no socket for, although the tables show one.
  int64_t unclaimed() const {
    int64_t count = left_.no_socket;
    for (const Inflow& feed : account_.feeds) {
      const auto admits = [&](const KernelJoin& join) {
        return feed.arrives_on(join.netdev) && join.admits(feed.stream->source);
      };
      if (std::ranges::any_of(stack_.joins_of(feed.stream->group), admits))
        count -= signed_count(feed.wire->received - feed.offer.most());
    }
    return std::max<int64_t>(count, 0);
  }

  const HostSocket* socket_of(const DroppingSocket& socket) const {
    const auto found = stack_.sockets.find(socket.inode);
    return socket.point != account_.point || found == stack_.sockets.end() ? nullptr : &found->second;
  }

  std::vector<const Inflow*> feeds_of(const HostSocket* socket) const {
    return read_feeds([&](const Inflow& feed) {
      return std::ranges::count(feed.readers, socket, &Inflow::Reader::socket) != 0;
    });
  }

  // The checksum of all but the shortest datagrams is tested when the program reads, and counts at its
  // socket.
  void take_checksums(DroppingSocket& socket) {
    const HostSocket* own = socket_of(socket);
    if (own == nullptr) return;
    int64_t drops = signed_count(KernelLoss{.drops = socket.drops}.count());
    const int64_t overflowed = socket.overflow ? std::clamp<int64_t>(left_.overflows, 0, drops) : 0;
    left_.overflows -= overflowed;
    drops = std::clamp<int64_t>(left_.bad_checksums, 0, drops - overflowed);
    left_.bad_checksums -= drops;
    socket.corrupt = static_cast<uint64_t>(drops);
    if (const auto feeds = feeds_of(own); drops != 0 && !feeds.empty())
      add({kCorruptPacket,
           By::checksum,
           socket.group ? Confidence::proven : Confidence::likely,
           feeds,
           own,
           {{{}, socket.corrupt, socket.drops[0].at}},
           "the socket's drops and InCsumErrors both rose by {}"});
  }

  // The one reader that closed while it was watched; its last drops went with it.
  const HostSocket* closed_reader() {
    std::set<const HostSocket*> closed;
    for (const Inflow* feed : read_) {
      for (const Inflow::Reader& reader : feed->readers) {
        if (reader.socket->life.maybe.to != kForever) closed.insert(reader.socket);
      }
    }
    some_closed_ = !closed.empty();
    return closed.size() == 1 ? *closed.begin() : nullptr;
  }

  void take_last_drops() {
    const HostSocket* own = closed_reader();
    if (own == nullptr || left_.overflows <= 0) return;
    const Interval closing{own->life.surely.to, own->life.maybe.to};
    KernelDrops last{closing};
    for (const StackReading& reading : stack_.counters) {
      if (reading.overflows <= 0 || !reading.when.overlaps(closing)) continue;
      last = {closing, last.count + static_cast<uint64_t>(reading.overflows), reading.at};
    }
    uint64_t by_flow = 0;
    for (const Inflow* feed : feeds_of(own)) by_flow += KernelLoss{.drops = overflows_[feed]}.count(closing);
    last.count =
        std::min({last.count, static_cast<uint64_t>(left_.overflows), no_other_udp() ? UINT64_MAX : by_flow});
    if (last.count == 0) return;
    left_.overflows -= signed_count(last.count);
    auto socket =
        std::ranges::find_if(dropping_, [&](const DroppingSocket& one) { return socket_of(one) == own; });
    if (socket == dropping_.end()) {
      socket = dropping_.insert(
          socket, {account_.point, own->inode, own->pid, own->process,
                   own->bound_to_any() ? std::nullopt : std::optional(own->address), own->port});
    }
    socket->overflow = true;
    socket->drops.push_back(last);
  }

  void take_socket_drops(const DroppingSocket& socket) {
    const HostSocket* own = socket_of(socket);
    KernelLoss loss{kSocketDrop, By::socket, Confidence::proven, feeds_of(own), own, socket.drops};
    if (own == nullptr || loss.feeds.empty()) return;
    if (socket.corrupt != 0) loss.drops = {{{}, loss.count() - socket.corrupt, socket.drops[0].at}};
    uint64_t by_flow = 0;
    for (const Inflow* feed : loss.feeds) by_flow += KernelLoss{.drops = overflows_[feed]}.count();
    if (loss.feeds.size() == 1 || by_flow != loss.count()) return add(std::move(loss));
    for (const Inflow* feed : loss.feeds)
      add({kSocketDrop, By::socket, Confidence::proven, {feed}, own, overflows_[feed]});
  }

  void take_other_checksums() {
    if (no_other_udp() && (!stack_.probed || some_closed_))
      add_counted(read_feeds(), By::checksum, &StackReading::bad_checksums, watched_arrivals(),
                  "InCsumErrors rose by {}");
  }

  // Why the datagrams that no loss accounts for may yet not have reached their sockets; empty if they did.
  std::string doubt() const {
    if (surely_short()) {
      const std::vector<std::string> reasons(other_reasons_.begin(), other_reasons_.end());
      return fmt::format(
          "its kernel delivered {} fewer than arrived{}", grouped(static_cast<uint64_t>(shortfall())),
          reasons.empty() ? ", and nothing shows who took them" : ", and dropped some as " + listed(reasons));
    }
    const bool unseen_drops = !stack_.probed || some_closed_;
    if (left_.bad_checksums > 0 && unseen_drops) return "its kernel counted bad UDP checksums meanwhile";
    if (left_.overflows > 0 && some_closed_)
      return "a socket overflowed meanwhile, perhaps one that then closed";
    if (no_other_udp() && shortfall() <= blur_) return {};
    if (left_.unassembled > 0 && !read_feeds(is_fragmented).empty())
      return "its kernel failed to reassemble datagrams meanwhile";
    if (stack_.probed) return {};
    if (left_.tc_drops > 0) return "tc dropped packets meanwhile";
    if (left_.reverse_path > 0) return "rp_filter dropped packets meanwhile";
    // A socket that opened or closed in mid-stream leaves a shortfall no larger than its edges.
    const bool edges_explain = no_other_udp() && expected(&Inflow::Offer::sure) >= 10 * shortfall();
    return may_have_firewall() && !edges_explain ? "it may have a firewall, whose drops no counter shows"
                                                 : "";
  }

  void judge_the_rest() {
    const std::string reason = doubt();
    std::set<std::string> groups;
    bool filters_unknown = false;
    for (Inflow* feed : read_) {
      feed->doubted = !reason.empty();
      if (!stack_.probed && feed->readers.size() == 1)
        feed->readers[0].got_edges = no_other_udp() && shortfall() == 0;
      if (feed->background) continue;
      groups.insert(group_text(*feed->stream));
      filters_unknown |= std::ranges::any_of(feed->readers, &Inflow::Reader::filter_unknown);
    }
    // With the probes' word that it dropped nothing, the kernel never had what a sniffer saw.
    if (groups.empty() || (reason.empty() && !filters_unknown) || (stack_.probed && !kernel_saw_them()))
      return;
    account_.questions.push_back(
        {fmt::format("{} reached {}, but not certainly its sockets: {}",
                     listed({groups.begin(), groups.end()}), account_.name(),
                     reason.empty() ? "some of them have source filters" : reason),
         stack_.probed ? "look for a tc action or a kernel-bypass library that takes them, and at `nstat`"
                       : fmt::format("capture there with the kernel probes, which were off ({})",
                                     stack_.why_not_probed)});
  }

  HostAccount& account_;
  const HostStack& stack_;
  std::vector<DroppingSocket>& dropping_;
  std::vector<Inflow*> read_;   // the feeds that have readers
  wire::ReceiveCounters left_;  // the rises that are not yet explained
  int64_t taken_ = 0;           // datagrams that UDP had a socket for, and IGMP
  int64_t igmp_ = 0;
  int64_t blur_ = 0;
  int64_t beyond_capture_ = 0;  // the most that the counters may hold of the feeds and the ledger not
  std::map<const Inflow*, int64_t> lost_before_udp_;
  int64_t shared_losses_ = 0;
  std::map<const Inflow*, std::vector<KernelDrops>> overflows_;
  std::set<std::string> other_reasons_;
  bool some_closed_ = false;
};

}  // namespace

uint64_t KernelLoss::count(const Interval& during) const {
  uint64_t sum = 0;
  for (const KernelDrops& rise : drops) sum += rise.when.overlaps(during) ? rise.count : 0;
  return sum;
}

bool KernelLoss::hits(const Inflow& feed, const HostSocket& reader) const {
  return (socket == nullptr || socket == &reader) && std::ranges::count(feeds, &feed) != 0;
}

const wire::Route* route_to(const HostStack& stack, const Gid& address) {
  const wire::Route* best = nullptr;
  for (const wire::Route& route : stack.routes) {
    const bool matches =
        route.length <= 32 && uint64_t{route.prefix.ipv4() ^ address.ipv4()} >> (32 - route.length) == 0;
    if (matches && (best == nullptr || route.length > best->length)) best = &route;
  }
  return best;
}

void find_losses(HostAccount& account, std::vector<DroppingSocket>& dropping) {
  LossFinder(account, dropping).run();
}

}  // namespace mcscope::analyzer
