// The libpcap source: what the kernel's network stack sees.
#include "capture/sources/source.hpp"

#include <fmt/core.h>
#include <linux/if_packet.h>
#include <pcap/pcap.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>

#include "base/error.hpp"
#include "capture/agent/chunk.hpp"
#include "capture/os/clock.hpp"
#include "capture/os/files.hpp"
#include "capture/os/module.hpp"
#include "capture/os/port.hpp"
#include "capture/sources/pcap/filter.hpp"
#include "wire/packet.hpp"

namespace mcscope::capture {
namespace {

// The kernel hands over a block of the ring when it is full or this old.
constexpr int kBlockTimeoutMs = 20;
constexpr Duration kLatency = 5 * kBlockTimeoutMs * kMillisecond;
constexpr size_t kDefaultBufferSize = 32 << 20;
constexpr int kBurst = 64;

size_t ring_size(const SourceOptions& options) {
  return options.buffer_size != 0 ? std::max<size_t>(options.buffer_size, 1 << 20) : kDefaultBufferSize;
}

// Waking for each block of the ring costs about as much as copying it. So a reader that has caught up rests,
// for as long as each direction at the link's full speed would need to fill a third of the ring.
Duration nap_for(const std::string& netdev, size_t ring) {
  // A virtual device's speed is no limit, and a slow link's short frames take far more room than wire time.
  constexpr uint64_t kLeastMegabits = 10'000;
  const auto megabits = read_number("/sys/class/net/" + netdev + "/speed");
  if (!megabits) return 0;
  const auto nap = static_cast<Duration>(ring / 3 * 8 / std::max(*megabits, kLeastMegabits)) * kMicrosecond;
  return nap < kMillisecond ? 0 : std::min(nap, kBlockTimeoutMs * kMillisecond);
}

// libpcap does not pass on the direction. The kernel's own header says it, and lies in the ring a little
// before the frame; it is recognised by the stamp.
wire::Direction direction_of(const pcap_pkthdr& header, const uint8_t* frame) {
  constexpr size_t kAddressAt = TPACKET_ALIGN(sizeof(tpacket3_hdr));
  const uint8_t* at = frame - kAddressAt - sizeof(sockaddr_ll);
  at -= reinterpret_cast<uintptr_t>(at) % 8;
  // The block's descriptor, of 48 bytes, keeps the search inside the ring.
  for (const uint8_t* farthest = at - 48; at >= farthest; at -= 8) {
    if (load<uint32_t>(at + offsetof(tpacket3_hdr, tp_nsec)) == header.ts.tv_usec &&
        load<uint32_t>(at + offsetof(tpacket3_hdr, tp_sec)) == header.ts.tv_sec) {
      const bool sent = at[kAddressAt + offsetof(sockaddr_ll, sll_pkttype)] == PACKET_OUTGOING;
      return sent ? wire::Direction::out : wire::Direction::in;
    }
  }
  return wire::Direction::unknown;
}

class PcapSource final : public Source {
 public:
  explicit PcapSource(const SourceOptions& options) : name_(options.netdev), ring_size_(ring_size(options)) {
    if (name_.empty()) {
      throw Error(options.device.empty() ? "name a netdev with -i"
                                         : options.device + " has no netdev; name one with -i");
    }
    if (name_ != kAnyNetdev) netdev_.emplace(name_);
    const Time opened = wall_clock();
    activate(options);
    describe(options);
    set_filter(kernel_filter(options, info_.link));
    opening_ = {opened, wall_clock()};
    int version = 0;
    socklen_t size = sizeof version;
    getsockopt(pcap_fileno(pcap_.get()), SOL_PACKET, PACKET_VERSION, &version, &size);
    // A mirror session delivers both of another port's directions as arrivals.
    knows_direction_ = version == TPACKET_V3 && !options.dedicated;
    if (netdev_) nap_ = nap_for(name_, ring_size_);
    burst_.reserve(kBurst);
    count_drops();
    dropped_ = 0;
  }

  SourceInfo info() const override { return info_; }

  std::span<const Received> receive(uint32_t /*queue*/) override {
    const bool was_busy = !burst_.empty();
    if (dispatch()) return burst_;
    const bool roomy = std::exchange(taken_since_dry_, 0) < ring_size_ / 4;
    if (was_busy && roomy && nap_ > 0) {
      std::this_thread::sleep_for(std::chrono::nanoseconds(nap_));
      if (dispatch()) return burst_;
    }
    pollfd readable{.fd = pcap_get_selectable_fd(pcap_.get()), .events = POLLIN};
    poll(&readable, failure_.empty() ? 1 : 0, kBlockTimeoutMs);
    if (dispatch()) return burst_;
    // The ring's last block is still to come when a device goes.
    if (!failure_.empty() && steady_clock() - failed_at_ > 2 * kLatency) throw Error(failure_);
    return {};
  }

  SourceStatus status(Recorder& /*recorder*/) override {
    count_drops();
    const bool up = !netdev_ || netdev_->link_up();
    if (!up && !netdev_->exists()) fail("the device has gone");
    return {.dropped = dropped_, .link_up = up};
  }

 private:
  Error error() const { return Error{fmt::format("{}: {}", name_, pcap_geterr(pcap_.get()))}; }

  void activate(const SourceOptions& options) {
    std::array<char, PCAP_ERRBUF_SIZE> message{};
    pcap_.reset(pcap_create(name_.c_str(), message.data()));
    if (!pcap_) throw Error(fmt::format("{}: {}", name_, message.data()));
    pcap_t* pcap = pcap_.get();
    pcap_set_snaplen(pcap, static_cast<int>(options.snap_length));
    pcap_set_promisc(pcap, options.promiscuous || options.dedicated ? 1 : 0);
    pcap_set_timeout(pcap, kBlockTimeoutMs);
    pcap_set_buffer_size(pcap, static_cast<int>(ring_size_));
    if (pcap_set_tstamp_precision(pcap, PCAP_TSTAMP_PRECISION_NANO) != 0)
      throw Error("libpcap lacks nanosecond stamps");
    const int status = pcap_activate(pcap);
    if (status == PCAP_ERROR_PERM_DENIED)
      throw Error(name_ + ": capturing needs root, or the capability CAP_NET_RAW");
    if (status == PCAP_ERROR_IFACE_NOT_UP)
      throw Error(fmt::format("{0} is down; `ip link set {0} up` brings it up", name_));
    if (status < 0 || pcap_setnonblock(pcap, 1, message.data()) != 0) throw error();
    // This form names each frame's netdev, which tells a frame seen twice from one that came twice.
    if (!netdev_ && pcap_set_datalink(pcap, DLT_LINUX_SLL2) != 0) throw error();
  }

  void describe(const SourceOptions& options) {
    const int link = pcap_datalink(pcap_.get());
    info_ = {.link = link == DLT_RAW ? wire::LinkType::raw_ip : static_cast<wire::LinkType>(link),
             .port = name_,
             .latency = kLatency,
             .stamps_arrival = true};
    if (!wire::is_supported(info_.link)) {
      throw Error(fmt::format("{} carries {}, which mcscope does not decode", name_,
                              pcap_datalink_val_to_description_or_dlt(link)));
    }
    if (netdev_ && !options.dedicated) {
      info_.netdev = name_;
      info_.device = options.device;
      info_.device_port = options.port.value_or(0);
      info_.unseen_members = members_beside(name_);
    }
    if (!options.dedicated) return describe_bypass(options);
    if (!options.device.empty() && !is_software_device(options.device)) {
      info_.notes.push_back(options.device +
                            " may keep RoCE packets from the kernel unless RoCE is disabled on it");
    }
  }

  void describe_bypass(const SourceOptions& options) {
    std::vector<PortNames> ports = netdev_ ? rdma_ports_under(name_) : all_rdma_ports();
    if (!options.device.empty()) ports.push_back({.device = options.device});
    const auto offloads = [](const PortNames& port) { return !is_software_device(port.device); };
    // Not every way from a netdev to its adapter shows in sysfs: Open vSwitch's and a tunnel's do not.
    info_.sees_rdma = std::ranges::none_of(ports.empty() ? all_rdma_ports() : ports, offloads);
    if (const auto port = std::ranges::find_if(ports, offloads); port != ports.end()) {
      info_.notes.push_back(port->device +
                            "'s RDMA packets bypass the kernel, so only IP traffic is recorded; --backend "
                            "verbs or mirror sees them");
    }
  }

  void set_filter(const std::string& expression) {
    if (expression.empty()) return;
    bpf_program program{};
    if (pcap_compile(pcap_.get(), &program, expression.c_str(), 1, PCAP_NETMASK_UNKNOWN) != 0) throw error();
    const std::unique_ptr<bpf_program, decltype(&pcap_freecode)> owner(&program, pcap_freecode);
    if (pcap_setfilter(pcap_.get(), &program) != 0) throw error();
  }

  // A frame is only valid during the callback.
  static void keep(u_char* self, const pcap_pkthdr* header, const u_char* frame) {
    auto& source = *reinterpret_cast<PcapSource*>(self);
    // The frames that follow in the ring were written by another processor, and are not in this one's cache.
    for (int line = 0; line < 4; ++line) __builtin_prefetch(frame + 2048 + 64 * line);
    const Time time = header->ts.tv_sec * kSecond + header->ts.tv_usec;
    if (source.opening_) [[unlikely]] {
      if (source.opening_->first <= time && time <= source.opening_->second) return;
      source.opening_.reset();
    }
    uint8_t* copy = &source.frames_[source.used_];
    const uint32_t held = std::min(header->caplen, kMaxSnapLength);
    std::memcpy(copy, frame, held);
    source.burst_.push_back(
        {copy, held, std::max(header->len, held), time,
         source.knows_direction_ ? direction_of(*header, frame) : wire::Direction::unknown});
    source.used_ += held;
  }

  bool dispatch() {
    burst_.clear();
    used_ = 0;
    int seen = 0;
    do {
      seen = pcap_dispatch(pcap_.get(), kBurst, keep, reinterpret_cast<u_char*>(this));
    } while (seen > 0 && burst_.empty());
    if (seen == PCAP_ERROR)
      fail(netdev_ && !netdev_->exists() ? "the device has gone" : pcap_geterr(pcap_.get()));
    taken_since_dry_ += used_;
    return !burst_.empty();
  }

  void fail(std::string_view cause) {
    if (!failure_.empty()) return;
    failure_ = fmt::format("{}: {}", name_, cause);
    failed_at_ = steady_clock();
  }

  // pcap_stats() would also read two files of sysfs each time. The kernel clears the count as it is read.
  void count_drops() {
    tpacket_stats_v3 counts{};
    socklen_t size = sizeof counts;
    if (getsockopt(pcap_fileno(pcap_.get()), SOL_PACKET, PACKET_STATISTICS, &counts, &size) != 0)
      throw os_error(name_);
    dropped_ += counts.tp_drops;
  }

  std::string name_;
  size_t ring_size_;
  std::optional<Netdev> netdev_;
  std::unique_ptr<pcap_t, decltype(&pcap_close)> pcap_{nullptr, pcap_close};
  SourceInfo info_;
  bool knows_direction_ = false;
  // libpcap refuses all packets for a moment as it sets a filter. Those from before would make that look like
  // loss.
  std::optional<std::pair<Time, Time>> opening_;
  Duration nap_ = 0;
  size_t taken_since_dry_ = 0;  // bytes
  // Not cleared, so only the part that is used takes memory.
  std::unique_ptr<uint8_t[]> frames_ =
      std::make_unique_for_overwrite<uint8_t[]>(size_t{kBurst} * kMaxSnapLength);
  size_t used_ = 0;
  std::vector<Received> burst_;
  uint64_t dropped_ = 0;
  std::string failure_;
  Duration failed_at_ = 0;
};

}  // namespace

MCSCOPE_EXPORT void mcscope_open_pcap(const SourceOptions& options, std::unique_ptr<Source>& opened) {
  opened = std::make_unique<PcapSource>(options);
}

}  // namespace mcscope::capture
