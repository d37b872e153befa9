// Gathers the ports' counters from the taps, from MADs and from pasted text.
#pragma once

#include "analyzer/domains/link/state/link_state.hpp"
#include "analyzer/domains/link/text/counter_text.hpp"

namespace mcscope::analyzer {

class CounterTracker {
 public:
  CounterTracker(const Analysis& analysis, LinkState& state) : analysis_(analysis), state_(state) {}

  // A tap's reading, with its rise since the one `age` before.
  void add_tapped(const Observation& seen, const std::string& name, uint64_t value, uint64_t rise,
                  Duration age);
  // After the subnet is known.
  void settle(const PastedCounters& pasted);

 private:
  struct Reader {
    uint32_t recording = 0;
    Time until = kAlways;
    bool full = false;
  };

  void add_queried();
  void add_pasted_fabric(const PastedCounters& pasted);
  void add_pasted_netdevs(const PastedCounters& pasted);
  void add(size_t port, const CounterChange& change);

  size_t port_at(PointId point);
  size_t port_at(PortRef ref);
  size_t port_of(const PastedCounters::FabricReading& pasted);
  size_t port_known_as(const std::string& key, CountedPort port);

  const Analysis& analysis_;
  LinkState& state_;
  std::map<std::string, size_t> ports_;
  std::map<std::pair<PointId, std::string>, Reader> readers_;
};

}  // namespace mcscope::analyzer
