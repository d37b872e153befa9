// What a capture's file name hints at.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace mcscope::analyzer {

struct FileName {
  std::string stem;              // without the endings of captures and compressors, and a part's number
  std::optional<uint64_t> part;  // of dumpcap's and editcap's NAME_00001_TIME, or tcpdump's NAME.pcap1
  bool dumpcap = false;

  explicit FileName(const std::string& path);
};

// "h2.out" is h2, but "10.0.0.2" stays.
std::string without_last_ending(const std::string& stem);
// "h2-2026-12-25_1400" and "h2.part3" are h2.
std::string without_stamp(const std::string& stem);
// "h2-a", "h2 (1)" and "h2.pcap.bak" are h2.
std::string without_last_word(const std::string& stem);

}  // namespace mcscope::analyzer
