// A tap records host evidence beside the packets: attaches, MADs, counters, tables.
#pragma once

#include <memory>

#include "capture/agent/recorder.hpp"
#include "wire/events/recording.hpp"
#include "wire/group_filter.hpp"

namespace mcscope::capture {

// The recorded port. Either name may be empty: a netdev without RDMA, or InfiniBand without IPoIB.
struct TapOptions {
  std::string netdev;
  std::string device;
  uint8_t port = 0;
  wire::GroupFilter groups;
};

// All calls come from one thread, which all taps share; a tap that must block starts a thread of its own. One
// that throws Error is closed, and a TapStatus says why; the recording goes on.
class Tap {
 public:
  virtual ~Tap() = default;

  // Records all that holds now, changed or not. Called first, and again for each new file of a ring.
  virtual void record_state() = 0;
  // Records what has happened since. Called every interval(), when descriptor() is readable, and at the end.
  virtual void poll() = 0;

  virtual Duration interval() const { return kSecond; }
  virtual int descriptor() const { return -1; }
};

// Says that the tap has just missed something, so that the analyzer takes its silence there for no proof.
inline void record_gap(Recorder& recorder, std::string_view tap, const std::string& reason) {
  recorder.record(wire::TapStatus{.tap = std::string(tap), .reason = reason});
  recorder.record(wire::TapStatus{.tap = std::string(tap), .active = true});
}

struct TapKind {
  std::string_view name;  // as in TapStatus
  // Throws Error with the reason if the tap is unavailable; null if it has nothing to do with such a port.
  // The recorder outlives the tap.
  std::unique_ptr<Tap> (*open)(const TapOptions& options, Recorder& recorder);
};

std::vector<TapKind> tap_kinds();

// Opens taps, records their TapStatus and state, and polls them on a thread until it is destroyed.
class TapSet {
 public:
  TapSet(const TapOptions& options, Recorder& recorder, const std::vector<TapKind>& kinds = tap_kinds());
  ~TapSet();

  // "NAME: reason" for each tap that could not be opened.
  const std::vector<std::string>& unavailable() const;
  // Returns once every tap has recorded its status and state again, or after 200 ms if one is slow.
  void repeat_state();

 private:
  class Poller;
  std::unique_ptr<Poller> poller_;
};

}  // namespace mcscope::capture
