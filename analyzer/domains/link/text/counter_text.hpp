// Ports' counters as the tools print them: perfquery, ibqueryerrors, ibdiagnet's db_csv and ethtool -S.
#pragma once

#include <set>

#include "analyzer/core/domain.hpp"
#include "analyzer/core/readings.hpp"

namespace mcscope::analyzer {

struct PastedCounters {
  // An InfiniBand port is known by a GUID or a LID, with its number.
  struct FabricReading {
    uint64_t guid = 0;
    uint16_t lid = 0;
    uint8_t number = 0;
    std::string node;  // printable; empty if the text has no name
    bool is_adapter = false;
    bool extended = false;
    std::optional<size_t> sweep;
    Readout reading;
  };
  // A run of ibqueryerrors. It leaves out the ports whose counters are 0.
  struct Sweep {
    Readout zeros;
    std::string scope;  // equal for runs that checked the same; empty if its summary is missing
  };
  struct NetdevReading {
    Origin origin;
    std::string netdev;  // printable; empty if the command is not shown
    Readout reading;
  };

  std::vector<FabricReading> fabric;
  std::vector<Sweep> sweeps;
  std::vector<NetdevReading> netdevs;
  std::set<std::string> formats;
  std::vector<std::string> warnings;
  std::vector<OpenQuestion> unread;
};

// Adds what the text holds.
void read_counters(const TextInput& text, PastedCounters& counters);

}  // namespace mcscope::analyzer
