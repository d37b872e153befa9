// send-feed NETDEV RATE: sends a MoldUDP64 feed of 130-byte frames until its standard input ends, and then
// prints how many. A line there makes a fault of the next N packets: "drop N", "double N", or "swap N" for N
// pairs.
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <thread>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "tests/support/frames.hpp"

namespace mcscope::test {
namespace {

constexpr size_t kBatch = 200;
constexpr size_t kPayloadAt = 42;

class FeedSender {
 public:
  explicit FeedSender(const char* netdev) : socket_(socket(AF_PACKET, SOCK_RAW, 0)) {
    const sockaddr_ll address{.sll_family = AF_PACKET,
                              .sll_ifindex = static_cast<int>(if_nametoindex(netdev))};
    const int on = 1;
    if (bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
        setsockopt(socket_.get(), SOL_PACKET, PACKET_QDISC_BYPASS, &on, sizeof on) != 0)
      throw os_error(netdev);
    Send send{.payload = Buffer(88), .udp_port = 5000};
    std::ranges::copy(std::string_view("SESSION001"), send.payload.begin());
    put_be16(&send.payload[18], 1);
    put_be16(&send.payload[20], 66);
    frames_.fill(frame_of(send));
    for (size_t index = 0; index < kBatch; ++index) {
      put_be16(&frames_[index][kPayloadAt - 2], 0);  // no UDP checksum
      pieces_[index] = {frames_[index].data(), frames_[index].size()};
      messages_[index].msg_hdr = {.msg_iov = &pieces_[index], .msg_iovlen = 1};
    }
  }

  void send_batch(std::map<std::string, uint64_t, std::less<>>& faults) {
    next_ += std::exchange(faults["drop"], 0);
    uint64_t& doubles = faults["double"];
    uint64_t& swaps = faults["swap"];
    for (size_t index = 0; index < kBatch; index += 2) {
      std::array<uint64_t, 2> numbers{next_, next_ + 1};
      if (doubles != 0)
        --doubles, --numbers[1], --next_;
      else if (swaps != 0)
        --swaps, std::swap(numbers[0], numbers[1]);
      next_ += 2;
      for (const size_t half : {0, 1}) put_be64(&frames_[index + half][kPayloadAt + 10], numbers[half]);
    }
    for (size_t done = 0; done < kBatch;) {
      const int sent = sendmmsg(socket_.get(), &messages_[done], static_cast<unsigned>(kBatch - done), 0);
      if (sent < 0 && errno != ENOBUFS) throw os_error("sendmmsg");
      done += static_cast<size_t>(std::max(sent, 0));
    }
  }

 private:
  Descriptor socket_;
  std::array<Buffer, kBatch> frames_;
  std::array<iovec, kBatch> pieces_{};
  std::array<mmsghdr, kBatch> messages_{};
  uint64_t next_ = 1;
};

void run(const char* netdev, uint64_t rate) {
  FeedSender sender(netdev);
  fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK);
  std::map<std::string, uint64_t, std::less<>> faults;
  auto due = std::chrono::steady_clock::now();
  for (uint64_t sent = 0;; sent += kBatch) {
    std::array<char, 256> room{};
    const ssize_t got = read(STDIN_FILENO, room.data(), room.size());
    if (got == 0) return fmt::print("{}\n", sent);
    for (const std::string_view line :
         split({room.data(), static_cast<size_t>(std::max<ssize_t>(got, 0))}, '\n')) {
      if (const auto words = split(line, ' '); words.size() == 2)
        faults[std::string(words[0])] += parse_number(words[1]).value();
    }
    sender.send_batch(faults);
    due += std::chrono::nanoseconds(kBatch * kSecond / rate);
    std::this_thread::sleep_until(due);
  }
}

}  // namespace
}  // namespace mcscope::test

int main(int count, char** arguments) try {
  if (count != 3) throw mcscope::Error("usage: send-feed NETDEV RATE");
  mcscope::test::run(arguments[1], mcscope::parse_number(arguments[2]).value());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "send-feed: %s\n", error.what());
  return 2;
}
