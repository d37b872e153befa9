// Gives the kernel's drops to the feeds: first those that were counted by flow or by socket, and then what
// the host's counters show beyond them.
#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "analyzer/domains/socket/balance.hpp"
#include "analyzer/domains/socket/flow_losses.hpp"
#include "analyzer/domains/socket/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

bool is_fragmented(const Inflow& feed) {
  const uint32_t mtu = feed.netdevs.empty() ? 1500 : feed.netdevs[0]->mtu;
  return feed.stream->longest + (feed.stream->group.is_ipv4() ? 28 : 48) > mtu;
}

std::vector<const Inflow*> feeds_with_readers(const HostAccount& account) {
  std::vector<const Inflow*> feeds;
  for (const Inflow& feed : account.feeds) {
    if (!feed.readers.empty()) feeds.push_back(&feed);
  }
  return feeds;
}

class LossFinder {
 public:
  LossFinder(HostAccount& account, std::vector<DroppingSocket>& dropping)
      : account_(account),
        stack_(*account.stack),
        dropping_(dropping),
        read_(feeds_with_readers(account)),
        balance_(account, read_),
        left_(balance_.rises()) {}

  void run() {
    for (const Inflow* feed : read_) take_flow_drops(*feed);
    take_reverse_path();
    take_shortfall();
    for (DroppingSocket& socket : dropping_) take_checksums(socket);
    take_last_drops();
    for (const DroppingSocket& socket : dropping_) take_socket_drops(socket);
    take_other_checksums();
    judge_the_rest();
    account_.other_datagrams = balance_.surplus();
  }

 private:
  using By = KernelLoss::By;
  using Counter = int64_t wire::ReceiveCounters::*;

  bool no_other_udp() const { return balance_.surplus() == 0; }

  void add(KernelLoss loss) {
    if (loss.count() == 0) return;
    if (loss.by != By::checksum && loss.by != By::socket) balance_.deduct(loss);
    account_.losses.push_back(std::move(loss));
  }

  void take_flow_drops(const Inflow& feed) {
    for (const KernelLoss& loss : (by_flow_[&feed] = flow_losses(account_, feed)).losses) {
      const int64_t count = signed_count(loss.count());
      if (loss.by == By::checksum) left_.bad_checksums -= count;
      if (loss.cause == kFragmentLoss) left_.unassembled -= count;
      add(loss);
    }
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
    const auto left_of = [&](const Inflow* feed) { return balance_.due(*feed); };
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

  std::vector<const Inflow*> read_feeds(const std::function<bool(const Inflow&)>& wanted) const {
    std::vector<const Inflow*> feeds;
    for (const Inflow* feed : read_) {
      if (wanted(*feed)) feeds.push_back(feed);
    }
    return feeds;
  }

  // It refuses all of a sender's packets or none, and the routes say whose.
  void take_reverse_path() {
    if (left_.reverse_path <= 0 || stack_.knows_reasons()) return;
    const auto feeds = read_feeds([&](const Inflow& feed) {
      if (!feed.stream->group.is_ipv4() || feed.netdevs.empty() || balance_.has_losses(feed)) return false;
      const wire::Route* route = stack_.route_to(feed.stream->source);
      const uint8_t mode = feed.netdevs[0]->rp_filter;
      return mode != 0 && (route == nullptr || (mode == 1 && !feed.arrives_on(route->netdev)));
    });
    int64_t sure = 0;
    int64_t most = 0;
    for (const Inflow* feed : feeds) {
      sure += signed_count(feed->offer.sure);
      most += signed_count(feed->offer.most());
    }
    if (left_.reverse_path >= sure && !balance_.agrees())
      add_counted(feeds, By::rp_filter, &StackReading::reverse_path, most, "IPReversePathFilter rose by {}");
  }

  // Datagrams that reached the port and never reached UDP.
  void take_shortfall() {
    // A socket that opens or closes in mid-stream leaves a shortfall too, which no counter will happen to
    // equal.
    const auto explain = [&](const std::vector<const Inflow*>& feeds, By by, Counter counter,
                             const char* note) {
      if (balance_.sure_shortfall() > 0 || left_.*counter == balance_.shortfall())
        add_counted(feeds, by, counter, balance_.shortfall(), note);
    };
    const auto fragmented = read_feeds(is_fragmented);
    explain(fragmented.empty() ? read_ : fragmented, By::reassembly, &StackReading::unassembled,
            "the kernel could not reassemble {} more");
    if (stack_.knows_reasons()) return;
    explain(read_, By::tc, &StackReading::tc_drops, "tc's drops at ingress rose by {}");
    explain(read_feeds([](const Inflow& feed) { return feed.stream->group.is_ipv4(); }), By::rp_filter,
            &StackReading::reverse_path, "IPReversePathFilter rose by {}");

    // netfilter counts nothing. Another backend also sees packets that are steered past the kernel.
    if (stack_.probed || !may_have_firewall() || !kernel_saw_them() ||
        balance_.sure_shortfall() <= unclaimed())
      return;
    const auto count = static_cast<uint64_t>(std::max<int64_t>(balance_.shortfall() - unclaimed(), 0));
    add_among(read_, {.cause = kHostFiltered,
                      .confidence = stack_.settings.firewall ? Confidence::likely : Confidence::possible,
                      .drops = {{{}, count, stack_.settings_at}},
                      .note = "IP delivered {} fewer than arrived, and no counter says why"});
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
        count -= signed_count(feed.arrivals({}).datagrams - feed.offer.most());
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
    int64_t drops = signed_count(total_of(socket.drops));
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
    for (const Inflow* feed : feeds_of(own)) by_flow += total_of(by_flow_[feed].overflows, closing);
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
    for (const Inflow* feed : loss.feeds) by_flow += total_of(by_flow_[feed].overflows);
    if (loss.feeds.size() == 1 || by_flow != loss.count()) return add(std::move(loss));
    for (const Inflow* feed : loss.feeds)
      add({kSocketDrop, By::socket, Confidence::proven, {feed}, own, by_flow_[feed].overflows});
  }

  void take_other_checksums() {
    if (no_other_udp() && (!stack_.probed || some_closed_))
      add_counted(read_, By::checksum, &StackReading::bad_checksums, balance_.due(),
                  "InCsumErrors rose by {}");
  }

  // Why the datagrams that no loss accounts for may yet not have reached their sockets; empty if they did.
  std::string doubt() const {
    if (balance_.sure_shortfall() > 0) {
      std::set<std::string> reasons;
      for (const auto& [feed, counts] : by_flow_)
        reasons.insert(counts.other_reasons.begin(), counts.other_reasons.end());
      return fmt::format("its kernel delivered {} fewer than arrived, and {}",
                         grouped(static_cast<uint64_t>(balance_.shortfall())),
                         reasons.empty() ? "nothing shows who took them"
                                         : "dropped some as " + listed({reasons.begin(), reasons.end()}));
    }
    const bool unseen_drops = !stack_.probed || some_closed_;
    if (left_.bad_checksums > 0 && unseen_drops) return "its kernel counted bad UDP checksums meanwhile";
    if (left_.overflows > 0 && some_closed_)
      return "a socket overflowed meanwhile, perhaps one that then closed";
    if (balance_.agrees()) return {};
    if (left_.unassembled > 0 && !read_feeds(is_fragmented).empty())
      return "its kernel failed to reassemble datagrams meanwhile";
    if (stack_.knows_reasons()) return {};
    if (left_.tc_drops > 0) return "tc dropped packets meanwhile";
    if (left_.reverse_path > 0) return "rp_filter dropped packets meanwhile";
    // A socket that opened or closed in mid-stream leaves a shortfall no larger than its edges.
    const bool edges_explain = no_other_udp() && balance_.surely_due() >= 10 * balance_.shortfall();
    return !stack_.probed && may_have_firewall() && !edges_explain
               ? "it may have a firewall, whose drops no counter shows"
               : "";
  }

  void judge_the_rest() {
    const std::string reason = doubt();
    std::set<std::string> groups;
    bool filters_unknown = false;
    for (Inflow& feed : account_.feeds) {
      if (feed.readers.empty()) continue;
      feed.doubted = !reason.empty();
      // With a second socket to take them, a datagram that passes one by leaves no trace.
      const auto is_unclaimed = [&](const Interval& edge) {
        return by_flow_[&feed].unclaimed.overlaps(edge);
      };
      for (Inflow::Reader& reader : feed.readers) {
        const auto takes_over = [&](const Inflow::Reader& other) {
          return &other != &reader && reader.edges.overlaps(other.socket->life.maybe);
        };
        reader.got_edges =
            std::ranges::none_of(feed.readers, takes_over) &&
            (stack_.probed ? std::ranges::none_of(reader.edges, is_unclaimed) : balance_.agrees());
      }
      if (feed.background) continue;
      groups.insert(group_text(*feed.stream));
      filters_unknown |= std::ranges::any_of(feed.readers, &Inflow::Reader::filter_unknown);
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
  std::vector<const Inflow*> read_;
  DeliveryBalance balance_;
  wire::ReceiveCounters left_;  // the rises that are not yet explained
  std::map<const Inflow*, FlowLosses> by_flow_;
  bool some_closed_ = false;
};

}  // namespace

bool KernelLoss::hits(const Inflow& feed, const HostSocket& reader) const {
  return (socket == nullptr || socket == &reader) && std::ranges::count(feeds, &feed) != 0;
}

void find_losses(HostAccount& account, std::vector<DroppingSocket>& dropping) {
  LossFinder(account, dropping).run();
}

}  // namespace mcscope::analyzer
