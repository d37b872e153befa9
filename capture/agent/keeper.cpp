#include "capture/agent/keeper.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <array>

#include "base/text.hpp"
#include "capture/os/thread.hpp"
#include "wire/events/kept.hpp"

namespace mcscope::capture {

std::string KeepRequest::line() const {
  return fmt::format("keep {} {} {} {}", id, std::max<Time>(first, 0), std::max<Time>(last, 0), most);
}

std::optional<KeepRequest> KeepRequest::parse(std::string_view line) {
  const std::vector<std::string_view> words = split(trim(line), ' ');
  std::array<uint64_t, 4> numbers{};
  if (words.size() != numbers.size() + 1 || words[0] != "keep") return std::nullopt;
  for (size_t index = 0; index < numbers.size(); ++index) {
    const auto number = parse_number(words[index + 1]);
    if (!number || *number > static_cast<uint64_t>(kForever)) return std::nullopt;
    numbers[index] = *number;
  }
  return KeepRequest{numbers[0], static_cast<Time>(numbers[1]), static_cast<Time>(numbers[2]), numbers[3]};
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
  constexpr size_t kLongestLine = 256;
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
  const Buffer file = ring_.file_around(request.first, request.last, request.most);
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
