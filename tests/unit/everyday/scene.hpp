// A seeded feed with known faults, and what passed each host's port.
#pragma once

#include <random>
#include <string>

#include "tests/support/frames.hpp"

namespace mcscope::test {

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  int64_t number(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % static_cast<uint64_t>(high - low + 1));
  }
  bool chance(int percent) { return number(0, 99) < percent; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[number(0, std::ssize(choices) - 1)];
  }
  // A chance that, if it comes true, is put on the record.
  bool happens(int percent, const std::string& what) {
    if (!chance(percent)) return false;
    story += what + "; ";
    return true;
  }

  std::string story;

 private:
  std::mt19937_64 random_;
};

struct Passing {
  Time time = 0;  // the true one
  Send send;
  size_t message = 0;
  size_t call = 0;  // the messages of one segmented send share it
};

struct Host {
  std::string name;
  bool sends = false;
  std::vector<Passing> passings;
  // The faults, all of which lie in the part of the feed that every capture covers.
  std::vector<size_t> lost;
  uint64_t duplicated = 0;
};

struct Scene {
  std::vector<Host> hosts;        // the sender's comes first, if it was captured
  std::vector<Passing> next_day;  // the same sender's, with the same numbers and other payloads
  size_t messages = 0;
  size_t calm = 0;  // so many messages at each end meet no fault
  Gid source;
  bool restarts = false;
  bool segments = false;  // the sender uses UDP_SEGMENT
  bool checksums = false;
  bool numbered = false;  // by a protocol that mcscope knows

  // Those of the host's losses that some capture shows to have been sent.
  uint64_t lost_in_view(const Host& host) const;
};

Scene random_scene(Dice& dice);

}  // namespace mcscope::test
