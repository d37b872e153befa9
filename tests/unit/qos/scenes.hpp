// Recordings of what no lab here can do: adapters that pause, discard or push back.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "analyzer/core/analysis.hpp"
#include "tests/support/frames.hpp"

namespace mcscope::test {

constexpr Time kSceneStart = 1'767'225'600 * kSecond;

// Files by name. Times count from kSceneStart.
class Scene {
 public:
  template <class Record>
  void record(const std::string& file, Duration time, Record event) {
    add(file, time, wire::event_frame(std::move(event)), wire::Direction::unknown);
  }
  void add(const std::string& file, Duration time, Buffer frame, wire::Direction direction);
  void add_text(const std::string& file, const std::string& text) { texts_[file] = text; }

  void save(const std::filesystem::path& folder) const;
  std::shared_ptr<const analyzer::Analysis> analyze(const analyzer::Options& options = {}) const;

 private:
  struct Frame {
    Buffer bytes;
    wire::Direction direction;
  };

  std::map<std::string, std::multimap<Duration, Frame>> captures_;
  std::map<std::string, std::string> texts_;
};

// h1 (10.0.0.1) and h2 (10.0.0.2) on 100 Gb/s Ethernet, both captured for three seconds.
class EthernetScene : public Scene {
 public:
  static constexpr uint32_t kMessages = 100;
  static constexpr Duration kFirstSend = 500 * kMillisecond;
  static constexpr Duration kGap = 20 * kMillisecond;
  // Changes the copy that reaches h2, or returns false to lose it.
  using Way = std::function<bool(Send&)>;

  EthernetScene();

  void send(Send send, const Way& way = {});
  void send_unicast(Send send);
  void set_dcb(const std::string& host, uint8_t pfc, bool trust_dscp = false);
  void set_gid(Duration time, uint16_t index, std::string_view address, std::optional<uint16_t> vlan,
               Duration age = 0);
  // The switch announces PFC to h1.
  void announce(uint8_t pfc);
  // In every millisecond of `when`, h2 pauses the switch for `each`.
  void pause(uint8_t priority, analyzer::Interval when, Duration each);
  // A reading at two seconds, of a rise since one second before.
  void count(const std::string& host, const std::string& counter, uint64_t rise);
};

const Send kUntagged{};
const Send kTagged{.vlan = 100, .pcp = 3};
constexpr uint8_t kPriority3 = 1 << 3;
// Loses the 20 messages sent from 1.2 s on.
bool lose_twenty(Send& send);

// One InfiniBand sender on n1 under `mcscope run`, and receivers that attach as the phases go by.
struct FanOutPhase {
  double megabytes_per_second = 0;
  uint32_t local = 0;   // QPs on n1
  uint32_t remote = 0;  // on n2
  bool local_drained = true;
  uint64_t xmit_wait = 0;
};
Scene fan_out(const std::vector<FanOutPhase>& phases, uint8_t group_rate = 6, uint64_t link_gigabits = 20);

// The codes of the warnings and errors.
std::set<std::string> alarms(const analyzer::Analysis& analysis);
// Throws unless exactly one finding has the code.
analyzer::Finding only(const analyzer::Analysis& analysis, std::string_view code);
// All of a finding's words.
std::string text_of(const analyzer::Finding& finding);

}  // namespace mcscope::test
