// Answers a watch's requests for the packets around an incident, with records in the agent's own stream.
#pragma once

#include <atomic>

#include "capture/agent/file_writer.hpp"
#include "capture/agent/packet_ring.hpp"

namespace mcscope::capture {

// One line: "keep ID FIRST LAST FOCUS MOST GROUP...".
struct KeepRequest {
  static constexpr size_t kMostGroups = 16;  // the line leaves out any others

  uint64_t id = 0;
  Excerpt excerpt;

  std::string line() const;
  static std::optional<KeepRequest> parse(std::string_view line);
};

class Keeper {
 public:
  // It reads `requests` on a thread, and passes over other lines.
  Keeper(const PacketRing& ring, int requests, FileWriter& writer);
  // Answers what has been asked so far.
  ~Keeper();

 private:
  void serve(int requests);
  void answer(const KeepRequest& request);

  const PacketRing& ring_;
  FileWriter& writer_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace mcscope::capture
