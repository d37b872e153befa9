#include "capture/agent/keeper.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <array>

#include "base/text.hpp"
#include "capture/os/thread.hpp"
#include "wire/events/kept.hpp"

namespace mcscope::capture {

std::string KeepRequest::line() const {
  std::string line =
      fmt::format("keep {} {} {} {} {}", id, std::max<Time>(excerpt.first, 0),
                  std::max<Time>(excerpt.last, 0), std::max<Time>(excerpt.focus, 0), excerpt.most);
  for (const Gid& group : std::span(excerpt.groups).first(std::min(excerpt.groups.size(), kMostGroups)))
    line += " " + group.text();
  return line;
}

std::optional<KeepRequest> KeepRequest::parse(std::string_view line) {
  const std::vector<std::string_view> words = split(trim(line), ' ');
  std::array<uint64_t, 5> numbers{};
  if (words.size() <= numbers.size() || words[0] != "keep") return std::nullopt;
  for (size_t index = 0; index < numbers.size(); ++index) {
    const auto number = parse_number(words[index + 1]);
    if (!number || *number > static_cast<uint64_t>(kForever)) return std::nullopt;
    numbers[index] = *number;
  }
  KeepRequest request{numbers[0],
                      {static_cast<Time>(numbers[1]), static_cast<Time>(numbers[2]),
                       static_cast<Time>(numbers[3]), numbers[4]}};
  for (const std::string_view word : std::span(words).subspan(numbers.size() + 1)) {
    const std::optional<Gid> group = Gid::parse(word);
    if (!group) return std::nullopt;
    request.excerpt.groups.push_back(*group);
  }
  return request;
}

Keeper::Keeper(const PacketRing& ring, int requests, FileWriter& writer)
    : ring_(ring),
      writer_(writer),
      thread_(start_thread("mcscope-keep", [this, requests] { serve(requests); })) {}

Keeper::~Keeper() {
  stopping_ = true;
  thread_.join();
}

void Keeper::serve(int requests) {
  constexpr size_t kLongestLine = 1024;
  std::string line;
  std::array<char, 4096> room{};
  for (bool last = false; !last;) {
    last = stopping_;
    pollfd readable{.fd = requests, .events = POLLIN};
    if (poll(&readable, 1, last ? 0 : 250) <= 0) continue;
    const ssize_t got = read(requests, room.data(), room.size());
    if (got <= 0) return;
    for (const char letter : std::span(room).first(static_cast<size_t>(got))) {
      if (letter != '\n') {
        if (line.size() < kLongestLine) line += letter;
      } else if (const auto request = KeepRequest::parse(std::exchange(line, {}))) {
        answer(*request);
      }
    }
  }
}

void Keeper::answer(const KeepRequest& request) {
  constexpr size_t kPiece = 60'000;
  const Buffer file = ring_.file_around(request.excerpt);
  Bytes rest = file;
  for (bool last = false; !last;) {
    const Bytes piece = rest.first(std::min(rest.size(), kPiece));
    rest = rest.subspan(piece.size());
    last = rest.empty();
    writer_.record_when_idle(
        wire::event_frame(wire::KeptPackets{request.id, last, {piece.begin(), piece.end()}}));
  }
}

}  // namespace mcscope::capture
