// Hosts whose agents stream to a live analysis, in simulated time.
#pragma once

#include <deque>
#include <map>

#include "analyzer/live/live_analysis.hpp"
#include "tests/support/frames.hpp"

namespace mcscope::test {

enum class Feed : uint8_t { roce, plain_udp, mold };

enum class Form : uint8_t { packets, digests };

// A MoldUDP64 packet holds two messages.
Send packet_of(Feed feed, uint32_t index);

// Its times count from the start. The hosts are h0, which sends, h1 and so on; all want the group.
class LiveHosts {
 public:
  struct Told {
    Duration at;
    analyzer::IncidentChange change;
  };

  // Each host's clock is `skew` ahead of the one before.
  explicit LiveHosts(size_t count, Duration skew = 0, size_t first = 0, Form form = Form::packets,
                     analyzer::Options options = {});

  void add(size_t host, Duration at, const Send& send) { add_frame(host, at, frame_of(send)); }
  template <class Record>
  void record(size_t host, Duration at, Record event) {
    add_frame(host, at, wire::event_frame(std::move(event)));
  }
  void keep_history(const std::vector<std::string>& hosts) { analysis_.keep_history(hosts); }
  void keep_history(const std::vector<std::string>& hosts, size_t most_bytes) {
    analysis_.keep_history(hosts, most_bytes);
  }
  void connect(size_t host);
  // What it receives meanwhile is in no stream.
  void disconnect(size_t host);
  // What it receives meanwhile comes afterwards.
  void stall(size_t host, bool stalled) { hosts_.at(host).stalled = stalled; }
  void run_until(Duration time);
  void finish();

  // "fabric-loss 12 h2 h3" for each that has ended, once it is checked that each began once before.
  std::vector<std::string> incidents() const;
  // Of the same streams as files.
  std::shared_ptr<const analyzer::Analysis> analyze_files() const;

  bool keeps_files = true;
  bool may_warn = false;
  std::vector<Told> told;
  analyzer::LiveUpdate update;

 private:
  struct Host {
    std::function<void(Bytes)> stream;
    std::multimap<Duration, Buffer> coming;
    bool stalled = false;
    size_t file = 0;
  };

  void add_frame(size_t host, Duration at, Buffer frame) {
    hosts_.at(host).coming.emplace(at, std::move(frame));
  }
  void deliver(size_t host, Buffer blocks = {});
  void take(analyzer::LiveUpdate next);

  Duration skew_;
  Form form_;
  Duration now_ = 0;
  analyzer::LiveAnalysis analysis_;
  std::map<size_t, Host> hosts_;
  std::deque<Buffer> files_;
};

// A line for each row.
std::vector<std::string> counts_of(const analyzer::Analysis& analysis);

}  // namespace mcscope::test
