// A host's UDP counters, as `netstat -su` and `nstat` print them.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/core/readings.hpp"

namespace mcscope::analyzer {

class PastedUdpCounters {
 public:
  // The format's name, or nothing.
  static std::string format_of(const TextInput& text);

  void read(const TextInput& text);
  // After the findings from the taps, which know more.
  void diagnose(const Analysis& analysis, Conclusions& out) const;

 private:
  // They return the index of the block's last line.
  size_t read_netstat(const std::vector<PastedLine>& lines, size_t index, InputId input);
  size_t read_nstat(const std::vector<PastedLine>& lines, size_t index, InputId input);

  std::map<std::string, std::vector<Readout>> by_host_;
  std::map<std::pair<std::string, std::string>, uint64_t> nstat_totals_;  // by host and counter
  std::string format_;
};

}  // namespace mcscope::analyzer
