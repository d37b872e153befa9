// --backend ibdump: the vendor's tool switches on the firmware's sniffer, and we read the pcap that it
// streams.
#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>

#include <csignal>

#include "base/text.hpp"
#include "capture/os/child.hpp"
#include "capture/os/clock.hpp"
#include "capture/sources/verbs/sources.hpp"
#include "wire/erf.hpp"

namespace mcscope::capture::verbs {
namespace {

constexpr size_t kFileHeader = 24, kRecordHeader = 16;
constexpr uint32_t kPcapMagic = 0xa1b2c3d4;
constexpr uint32_t kLongestRecord = 1 << 16;
constexpr size_t kKeptComplaints = 2048;

std::vector<std::string> command_for(const Port& port) {
  std::vector<std::string> command = {"ibdump", "-d", port.device, "-i", std::to_string(port.number),
                                      "-w",     "-"};
  // Without --jumbo-mtu its buffers hold 4 or 8 KiB, and the first longer frame ends it.
  if (port.ethernet()) command.insert(command.end(), {"--erf=0", "--jumbo-mtu"});
  return command;
}

class Ibdump : public Source {
 public:
  explicit Ibdump(const Port& port) : port_(port), ibdump_(command_for(port)) {
    fcntl(ibdump_.output().get(), F_SETPIPE_SZ, 1 << 20);
  }

  // It must get the chance to switch the firmware's sniffer off again.
  ~Ibdump() override {
    ibdump_.signal(SIGINT);
    for (const Duration until = steady_clock() + 10 * kSecond; !ibdump_.status() && steady_clock() < until;) {
      stream_.clear();
      read_more();
    }
  }

  SourceInfo info() const override {
    SourceInfo info = port_.source_info();
    info.counts_drops = false;
    info.sees_sent = false;
    info.notes.emplace_back(
        "ibdump does not report what it drops, and may miss multicast that this host sends");
    info.notes.emplace_back("on the subnet manager's port, ibdump can stall the subnet manager");
    return info;
  }

  std::span<const Received> receive(uint32_t /*queue*/) override {
    burst_.clear();
    while (true) {
      stream_.erase(0, std::exchange(parsed_, 0));
      const std::optional<int> status = ibdump_.status();
      const bool more = read_more();
      parse();
      if (!burst_.empty() || (!more && !status)) return burst_;
      if (!more)
        throw Error(fmt::format("ibdump ended with status {}: {}", status.value_or(0), trim(complaints_)));
    }
  }

  SourceStatus status(Recorder& /*recorder*/) override { return {}; }

 private:
  bool read_more() {
    if (read_waiting(ibdump_.output(), stream_)) return true;
    pollfd output{.fd = ibdump_.output().get(), .events = POLLIN};
    poll(&output, 1, 10);
    read_waiting(ibdump_.errors(), complaints_);
    if (complaints_.size() > kKeptComplaints) complaints_.erase(0, complaints_.size() - kKeptComplaints);
    return read_waiting(ibdump_.output(), stream_);
  }

  void parse() {
    const auto* const bytes = reinterpret_cast<const uint8_t*>(stream_.data());
    if (!begun_) {
      if (stream_.size() < kFileHeader) return;
      const auto link =
          static_cast<uint32_t>(port_.ethernet() ? wire::LinkType::ethernet : wire::LinkType::erf);
      if (load<uint32_t>(bytes) != kPcapMagic || load<uint32_t>(bytes + 20) != link) {
        throw Error("ibdump's output is not the pcap that was expected");
      }
      begun_ = true;
      parsed_ = kFileHeader;
    }
    const uint32_t wrapping = port_.ethernet() ? 0 : wire::kErfHeaderSize;
    while (stream_.size() - parsed_ >= kRecordHeader) {
      const uint8_t* record = bytes + parsed_;
      const auto [seconds, microseconds, held, sent] = load<std::array<uint32_t, 4>>(record);
      if (held < wrapping || held > kLongestRecord || sent < held) {
        if (burst_.empty()) throw Error("ibdump's output is damaged");
        return;
      }
      if (stream_.size() - parsed_ < kRecordHeader + held) return;
      burst_.push_back({record + kRecordHeader + wrapping, held - wrapping, sent - wrapping,
                        seconds * kSecond + microseconds * kMicrosecond});
      parsed_ += kRecordHeader + held;
    }
  }

  const Port port_;
  Child ibdump_;
  std::string stream_, complaints_;
  size_t parsed_ = 0;
  bool begun_ = false;
  std::vector<Received> burst_;
};

}  // namespace

std::unique_ptr<Source> open_ibdump(const Port& port, const SourceOptions& /*options*/) {
  if (!find_program("ibdump")) throw Error("ibdump is not in PATH; it comes with the adapter vendor's OFED");
  return std::make_unique<Ibdump>(port);
}

}  // namespace mcscope::capture::verbs
