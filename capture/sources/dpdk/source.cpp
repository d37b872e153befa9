// The DPDK source: a port of its own, polled in bursts.
#include "capture/sources/source.hpp"

#include <fmt/core.h>
#include <linux/if_packet.h>
#include <linux/if_xdp.h>
#include <net/if.h>
#include <rte_ethdev.h>
#include <rte_mbuf_dyn.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/os/clock.hpp"
#include "capture/os/module.hpp"
#include "capture/os/port.hpp"
#include "capture/sources/dpdk/eal.hpp"
#include "capture/sources/tick_clock.hpp"

namespace mcscope::capture {
namespace {

constexpr uint16_t kBurst = 64;
constexpr uint16_t kJumboMtu = 9000;
constexpr uint16_t kRoomBeyondMtu = RTE_PKTMBUF_HEADROOM + 216;
// net_af_xdp lends the buffers to the kernel, which takes none above a page.
constexpr uint16_t kXdpDataRoom = RTE_MBUF_DEFAULT_BUF_SIZE;
constexpr uint16_t kDefaultDescriptors = 4096;
constexpr unsigned kCachedBuffers = 256;
constexpr Duration kCalibrationInterval = 250 * kMillisecond;
// net_pcap gets a block of the kernel's ring once that is full, or has waited for up to 8 ms or two jiffies.
constexpr Duration kPcapLatency = 50 * kMillisecond;
// Each reading is a command to the firmware.
constexpr Duration kDiscardsInterval = 200 * kMillisecond;

// net_af_packet and net_af_xdp leave a full ring out of `imissed`, so the kernel is asked about their
// sockets.
class SocketDrops {
 public:
  explicit SocketDrops(int family) : family_(family) {
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      const auto descriptor = static_cast<int>(parse_number(entry.path().filename().native()).value_or(0));
      int found = 0;
      if (read(descriptor, SOL_SOCKET, SO_DOMAIN, found) && found == family) sockets_.push_back(descriptor);
    }
  }

  bool empty() const { return sockets_.empty(); }

  uint64_t total() {
    uint64_t xdp = 0;
    for (const int socket : sockets_) {
      tpacket_stats since_last{};
      xdp_statistics so_far{};
      if (family_ == AF_PACKET) read(socket, SOL_PACKET, PACKET_STATISTICS, since_last);
      if (family_ == AF_XDP) read(socket, SOL_XDP, XDP_STATISTICS, so_far);
      packet_ += since_last.tp_drops;
      xdp += so_far.rx_dropped + so_far.rx_ring_full;
    }
    return packet_ + xdp;
  }

 private:
  template <class T>
  static bool read(int socket, int level, int option, T& value) {
    socklen_t size = sizeof value;
    return getsockopt(socket, level, option, &value, &size) == 0;
  }

  int family_;
  std::vector<int> sockets_;
  uint64_t packet_ = 0;
};

// A driver that shares its port with the kernel, as mlx5 does, sets the netdev's MTU and leaves it so.
class KeptMtu {
 public:
  explicit KeptMtu(const std::string& name) : name_(name), netdev_(name), before_(netdev_.mtu()) {}
  KeptMtu(const KeptMtu&) = delete;
  KeptMtu& operator=(const KeptMtu&) = delete;
  ~KeptMtu() {
    if (now() == before_) return;
    ifreq request{};
    name_.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_mtu = before_;
    const Descriptor control(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (ioctl(control.get(), SIOCSIFMTU, &request) != 0)
      std::fprintf(stderr, "mcscope: cannot set the MTU of %s back to %d\n", name_.c_str(), before_);
  }

  int before() const { return before_; }
  int now() const { return netdev_.mtu(); }

 private:
  std::string name_;
  Netdev netdev_;
  int before_;
};

// With --no-huge every jumbo buffer lies on a page of its own, and misses the TLB. A driver that needs no DMA
// can have transparent huge pages instead.
rte_mempool* pool_in_own_memory(const std::string& name, unsigned buffers, uint16_t room) {
  rte_pktmbuf_pool_private layout{.mbuf_data_room_size = room};
  rte_mempool* pool = rte_mempool_create_empty(name.c_str(), buffers, sizeof(rte_mbuf) + room, kCachedBuffers,
                                               sizeof layout, SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_IOVA_CONTIG);
  if (pool == nullptr) return nullptr;
  rte_pktmbuf_pool_init(pool, &layout);
  const size_t size = size_t{buffers + 1} * (pool->header_size + pool->elt_size + pool->trailer_size);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  madvise(memory, size, MADV_HUGEPAGE);
  const auto unmap = [](rte_mempool_memhdr* part, void* /*unused*/) { munmap(part->addr, part->len); };
  check_dpdk(rte_mempool_populate_iova(pool, static_cast<char*>(memory), RTE_BAD_IOVA, size, unmap, nullptr),
             "making buffers");
  rte_mempool_obj_iter(pool, rte_pktmbuf_init, nullptr);
  return pool;
}

struct alignas(64) Queue {
  std::array<rte_mbuf*, kBurst> buffers{};
  std::array<Received, kBurst> burst;
  uint16_t held = 0;
  TickClock clock;
  Time calibrated = 0;
};

class DpdkSource final : public Source {
 public:
  explicit DpdkSource(const SourceOptions& options) : eal_(options), port_(eal_.port()) {
    rte_eth_dev_info device{};
    check_dpdk(rte_eth_dev_info_get(port_.id, &device), port_.name);
    configure(options, device);
    start_queues(options, device);
    check_dpdk(rte_eth_dev_start(port_.id), "starting " + port_.name);
    if (options.dedicated || options.promiscuous) {
      const int result = rte_eth_promiscuous_enable(port_.id);
      if (result != -ENOTSUP) check_dpdk(result, "making " + port_.name + " promiscuous");
    }
    describe(options);
    if (!options.groups.addresses.empty() && !options.all) {
      const bool narrowed = narrow_to_groups(port_.id, options.groups, queue_count());
      info_.notes.push_back(port_.driver + (narrowed
                                                ? " drops other groups with flow rules"
                                                : " takes no flow rules, so groups are chosen in software"));
    }
    if (stamp_flag_ != 0) calibrate_first();
    if (kept_mtu_ && kept_mtu_->now() != kept_mtu_->before()) {
      info_.notes.push_back(fmt::format("{}'s MTU is raised to {}, and goes back to {} when the capture ends",
                                        port_.netdev, kept_mtu_->now(), kept_mtu_->before()));
    }
    if (uint64_t id = 0; rte_eth_xstats_get_id_by_name(port_.id, "rx_phy_discard_packets", &id) == 0)
      discards_id_ = id;
    read_discards();
    dropped_before_ = dropped();
  }

  SourceInfo info() const override { return info_; }

  // A registered thread has a cache of buffers.
  void enter_thread(uint32_t /*queue*/) override { rte_thread_register(); }

  std::span<const Received> receive(uint32_t index) override {
    Queue& queue = queues_[index];
    release(queue);
    const uint16_t count =
        rte_eth_rx_burst(port_.id, static_cast<uint16_t>(index), queue.buffers.data(), kBurst);
    queue.held = count;
    if (count == 0) {
      if (gone_.load(std::memory_order_relaxed)) throw Error(info_.port + ": the device has gone");
      // An adapter's ring fills in microseconds; the kernel's sockets need the processor to fill theirs.
      if (port_.is_virtual) std::this_thread::sleep_for(std::chrono::microseconds(50));
      return {};
    }
    const Time now = wall_clock();
    const wire::Direction direction = direction_;
    for (uint16_t i = 0; i < count; ++i) {
      const rte_mbuf* buffer = queue.buffers[i];
      queue.burst[i] = {rte_pktmbuf_mtod(buffer, const uint8_t*), buffer->data_len, buffer->pkt_len, now,
                        direction};
    }
    if (stamp_flag_ != 0) apply_stamps(queue, now);
    return {queue.burst.data(), count};
  }

  SourceStatus status(Recorder& /*recorder*/) override {
    if (netdev_ ? !netdev_->exists() : rte_eth_dev_is_removed(port_.id) != 0) gone_ = true;
    const std::optional<Time> since = read_discards();
    return {.dropped = dropped() - dropped_before_, .link_up = link_up(), .dropped_since = since};
  }

 private:
  uint16_t queue_count() const { return static_cast<uint16_t>(queues_.size()); }

  void configure(const SourceOptions& options, const rte_eth_dev_info& device) {
    // A virtual device spreads packets over all the queues that its arguments gave it.
    const bool fixed =
        port_.driver == "net_pcap" || port_.driver == "net_af_packet" || port_.driver == "net_af_xdp";
    queues_.resize(fixed ? device.max_rx_queues : std::min<uint32_t>(options.queues, device.max_rx_queues));
    if (queues_.empty()) throw Error(port_.name + " has no receive queue");
    if (queues_.size() < options.queues) {
      info_.notes.push_back(
          fmt::format("{} has only {}", port_.name, counted(queues_.size(), "receive queue")));
    }
    rte_eth_conf configuration{};
    if (!port_.is_virtual) {
      if (!port_.netdev.empty())
        mtu_ = std::max(mtu_, static_cast<uint16_t>(kept_mtu_.emplace(port_.netdev).before()));
      configuration.rxmode.mtu = std::min(device.max_mtu, mtu_);
    }
    // By address alone, so that a stream stays on one queue and in order.
    if (const uint64_t hash = device.flow_type_rss_offloads & RTE_ETH_RSS_IP;
        queues_.size() > 1 && hash != 0) {
      configuration.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
      configuration.rx_adv_conf.rss_conf.rss_hf = hash;
    }
    if ((device.rx_offload_capa & RTE_ETH_RX_OFFLOAD_TIMESTAMP) != 0 &&
        rte_mbuf_dyn_rx_timestamp_register(&stamp_offset_, &stamp_flag_) == 0) {
      configuration.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_TIMESTAMP;
    }
    // Nothing is ever sent, but these two drivers make their sockets for pairs of queues.
    transmit_queues_ = port_.driver == "net_af_xdp" || port_.driver == "net_tap" ? queue_count() : 0;
    check_dpdk(rte_eth_dev_configure(port_.id, queue_count(), transmit_queues_, &configuration),
               "configuring " + port_.name);
  }

  void start_queues(const SourceOptions& options, const rte_eth_dev_info& device) {
    const auto room =
        static_cast<uint16_t>(port_.driver == "net_af_xdp" ? kXdpDataRoom : mtu_ + kRoomBeyondMtu);
    auto descriptors = static_cast<uint16_t>(
        options.buffer_size == 0 ? kDefaultDescriptors
                                 : std::bit_floor(std::clamp<size_t>(options.buffer_size / room, 64, 32768)));
    check_dpdk(rte_eth_dev_adjust_nb_rx_tx_desc(port_.id, &descriptors, nullptr), "sizing the rings");
    const int node = rte_eth_dev_socket_id(port_.id);
    for (uint16_t queue = 0; queue < queue_count(); ++queue) {
      const std::string name = fmt::format("mcscope{}", queue);
      // These two fill a buffer only as it is asked for, unless a file is to be replayed from memory.
      const bool copies = port_.driver == "net_af_packet" || port_.driver == "net_pcap";
      const bool has_ring = !copies || options.dpdk_arguments.find("infinite_rx=1") != std::string::npos;
      const unsigned buffers = has_ring ? std::max(descriptors, kDefaultDescriptors) + 4095U : 511;
      rte_mempool* pool = copies && rte_eal_has_hugepages() == 0
                              ? pool_in_own_memory(name, buffers, room)
                              : rte_pktmbuf_pool_create(name.c_str(), buffers, kCachedBuffers, 0, room, node);
      if (pool == nullptr) {
        throw Error(fmt::format(
            "DPDK lacks {} MiB for each queue's buffers: give it more huge pages, or -m in --dpdk-args",
            (buffers * size_t{room} >> 20) + 4));
      }
      check_dpdk(rte_eth_rx_queue_setup(port_.id, queue, descriptors, node, &device.default_rxconf, pool),
                 "setting up a queue of " + port_.name);
    }
    for (uint16_t queue = 0; queue < transmit_queues_; ++queue) {
      check_dpdk(rte_eth_tx_queue_setup(port_.id, queue, 0, node, nullptr),
                 "setting up a queue of " + port_.name);
    }
  }

  void describe(const SourceOptions& options) {
    info_.port = port_.netdev.empty() ? port_.name : port_.netdev;
    info_.queues = queue_count();
    info_.can_wait =
        port_.driver == "net_null" ||
        (port_.driver == "net_pcap" && options.dpdk_arguments.find("iface") == std::string::npos);
    if (port_.driver == "net_pcap" && !info_.can_wait) info_.latency = kPcapLatency;
    // Packet sockets see both directions, and DPDK does not say which.
    info_.sees_sent =
        port_.driver == "net_af_packet" ||
        (port_.driver == "net_pcap" && options.dpdk_arguments.find("rx_iface_in=") == std::string::npos);
    // A mirror session delivers both of another port's directions as arrivals.
    direction_ = info_.sees_sent || options.dedicated ? wire::Direction::unknown : wire::Direction::in;
    if (port_.is_virtual && !port_.netdev.empty()) {
      netdev_.emplace(port_.netdev);
      if (!options.dedicated) info_.netdev = port_.netdev;
    }
    if (port_.driver == "net_af_packet" || port_.driver == "net_af_xdp") {
      socket_drops_.emplace(port_.driver == "net_af_xdp" ? AF_XDP : AF_PACKET);
      info_.counts_drops = !socket_drops_->empty();
    } else if (port_.driver == "net_tap" || port_.driver == "net_memif" || port_.driver == "net_ring") {
      info_.counts_drops = false;
    }
    const std::string next_queue = fmt::format("/sys/class/net/{}/queues/rx-{}", port_.netdev, queue_count());
    if (port_.driver == "net_af_xdp" && std::filesystem::exists(next_queue)) {
      info_.counts_drops = false;
      info_.notes.push_back(port_.netdev +
                            " has more queues than net_af_xdp's queue_count, and their packets are not seen");
    }
    if (!port_.is_virtual) {
      rte_eth_link link{};
      // Waits for a link that starting the port has reset. A driver that cannot tell captures all the same.
      std::ignore = rte_eth_link_get(port_.id, &link);
    }
  }

  uint64_t dropped() {
    if (socket_drops_) return socket_drops_->total();
    // Not rx_nombuf: it counts failed refills, and the packets that they cost are in `imissed`.
    rte_eth_stats counts{};
    if (rte_eth_stats_get(port_.id, &counts) == 0) missed_ = counts.imissed;
    return missed_ + discarded_;
  }

  // mlx5 leaves out of `imissed` what the port discards because the adapter or PCIe cannot keep up. If there
  // are new discards, returns the time of the reading before.
  std::optional<Time> read_discards() {
    const Time now = wall_clock();
    if (!discards_id_ || std::abs(now - discards_read_) < kDiscardsInterval) return {};
    uint64_t count = 0;
    if (rte_eth_xstats_get_by_id(port_.id, &*discards_id_, &count, 1) != 1) return {};
    const Time before = std::exchange(discards_read_, now);
    return std::exchange(discarded_, count) < count ? std::optional(before) : std::nullopt;
  }

  bool link_up() {
    if (netdev_) return netdev_->link_up();
    rte_eth_link link{};
    return rte_eth_link_get_nowait(port_.id, &link) != 0 || link.link_status == RTE_ETH_LINK_UP;
  }

  static void release(Queue& queue) { rte_pktmbuf_free_bulk(queue.buffers.data(), queue.held); }

  bool calibrate(Queue& queue) const {
    uint64_t ticks = 0;
    if (rte_eth_read_clock(port_.id, &ticks) != 0) return false;
    queue.calibrated = wall_clock();
    queue.clock.observe(ticks, steady_clock(), queue.calibrated);
    return true;
  }

  void calibrate_first() {
    for (int reading = 0; reading < 2; ++reading) {
      for (Queue& queue : queues_) {
        if (!calibrate(queue)) stamp_flag_ = 0;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    if (stamp_flag_ == 0)
      info_.notes.push_back(port_.name + "'s clock cannot be read, so packets are stamped in software");
  }

  void apply_stamps(Queue& queue, Time now) const {
    if (std::abs(now - queue.calibrated) > kCalibrationInterval) calibrate(queue);
    for (uint16_t i = 0; i < queue.held; ++i) {
      const rte_mbuf* buffer = queue.buffers[i];
      if ((buffer->ol_flags & stamp_flag_) == 0) continue;
      queue.burst[i].time =
          queue.clock.to_time(*RTE_MBUF_DYNFIELD(buffer, stamp_offset_, const rte_mbuf_timestamp_t*), now);
    }
  }

  std::optional<KeptMtu> kept_mtu_;  // outlives the port
  uint16_t mtu_ = kJumboMtu;
  Eal eal_;
  const DpdkPort port_;
  SourceInfo info_;
  std::vector<Queue> queues_;
  uint16_t transmit_queues_ = 0;
  wire::Direction direction_ = wire::Direction::unknown;
  int stamp_offset_ = 0;
  uint64_t stamp_flag_ = 0;
  std::optional<Netdev> netdev_;
  std::optional<SocketDrops> socket_drops_;
  uint64_t missed_ = 0;
  std::optional<uint64_t> discards_id_;
  uint64_t discarded_ = 0;
  Time discards_read_ = 0;
  uint64_t dropped_before_ = 0;
  std::atomic<bool> gone_ = false;
};

}  // namespace

MCSCOPE_EXPORT void mcscope_open_dpdk(const SourceOptions& options, std::unique_ptr<Source>& opened) {
  opened = std::make_unique<DpdkSource>(options);
}

}  // namespace mcscope::capture
