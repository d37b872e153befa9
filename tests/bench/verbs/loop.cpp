// Takes the given number of packets from the sniffer source, reading each one's PSN, and prints how long it
// took.
#include <fmt/core.h>

#include "base/text.hpp"
#include "capture/os/clock.hpp"
#include "capture/sources/verbs/sources.hpp"

int main(int count, char** arguments) {
  using namespace mcscope;
  constexpr size_t kPsnOffset = 51;
  constexpr uint32_t kFramesOnWire = 1024;
  const uint64_t wanted = count == 2 ? parse_number(arguments[1]).value_or(0) : 0;
  const auto source = capture::verbs::open_sniffer(capture::verbs::find_port({}), {.dedicated = true});
  uint64_t packets = 0;
  const Duration began = capture::steady_clock();
  const Duration cpu_before = capture::read_clock(CLOCK_THREAD_CPUTIME_ID);
  while (packets < wanted) {
    for (const capture::Received& packet : source->receive(0)) {
      if (be24(packet.bytes + kPsnOffset) != packets++ % kFramesOnWire) throw Error("a frame is out of turn");
    }
  }
  const double seconds = static_cast<double>(capture::steady_clock() - began) / kSecond;
  const double cpu = static_cast<double>(capture::read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu_before) / kSecond;
  fmt::print("{{\"packets\": {}, \"seconds\": {}, \"cpu_seconds\": {}}}\n", packets, seconds, cpu);
}
