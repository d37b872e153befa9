#include "tests/verbs_double/adapter.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <memory>

namespace mcscope::verbs_double {
namespace {

namespace fs = std::filesystem;

Settings read_settings(const fs::path& path) {
  std::map<std::string, uint64_t> given;
  std::ifstream file(path);
  for (std::string name; file >> name;) file >> given[name];
  Settings settings;
  const auto take = [&]<class Value>(const char* name, Value& value) {
    if (const auto node = given.extract(name)) value = static_cast<Value>(node.mapped());
  };
  take("mlx5", settings.mlx5), take("ethernet", settings.ethernet), take("steering", settings.steering);
  take("sniffer", settings.sniffer), take("sniffer_steals", settings.sniffer_steals);
  take("striding", settings.striding), take("stamps", settings.stamps), take("paced", settings.paced);
  take("repeat", settings.repeat), take("firmware_minor", settings.firmware_minor);
  take("bytes_per_second", settings.bytes_per_second), take("foreign_drops", settings.foreign_drops);
  take("physical_counters", settings.physical_counters), take("switchdev", settings.switchdev);
  take("opens", settings.opens), take("neighbour", settings.neighbour), take("pauses", settings.pauses);
  take("discards", settings.discards), take("bursts", settings.bursts);
  take("sniffer_crashes", settings.sniffer_crashes);
  if (!given.empty()) std::abort();
  return settings;
}

void write_file(const fs::path& path, const std::string& line) {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << line << '\n';
}

// mlx4 copies only with one Ethernet spec at most, which masks nothing or just the group bit.
bool mlx4_can_copy(const ibv_flow_attr& rule) {
  if (rule.priority != 0 || rule.num_of_specs > 1) return false;
  if (rule.num_of_specs == 0) return true;
  const auto spec = load<ibv_flow_spec_eth>(reinterpret_cast<const uint8_t*>(&rule + 1));
  const Mac mask = be48(spec.mask.dst_mac);
  return spec.type == IBV_FLOW_SPEC_ETH && (mask == 0 || mask == 1ULL << 40);
}

// An adapter's writes cost the processor nothing, so ours should at least not wait for memory.
constexpr size_t kLookahead = 16;
void prepare_to_write(const uint8_t* buffer) {
  for (const int line : {0, 64, 128}) __builtin_prefetch(buffer + line, 1);
}

}  // namespace

Adapter& adapter() {
  static std::unique_ptr<Adapter> current;
  const char* folder = std::getenv("VERBS_DOUBLE");
  if (folder == nullptr) std::abort();
  if (!current || current->folder.native() != folder) current = std::make_unique<Adapter>(folder);
  return *current;
}

Adapter::Adapter(fs::path path) : folder(std::move(path)), settings(read_settings(folder / "settings")) {
  std::strcpy(device.name, settings.mlx5 ? "mlx5_0" : "mlx4_0");
  (folder / "sysfs").native().copy(device.ibdev_path, sizeof device.ibdev_path - 1);
  std::strcpy(neighbour.name, "mlx5_1");
  (folder / "neighbour").native().copy(neighbour.ibdev_path, sizeof neighbour.ibdev_path - 1);
  build_sysfs();
  mkfifo((folder / "events").c_str(), 0600);
  events.reset(open((folder / "events").c_str(), O_RDWR | O_CLOEXEC));
  std::ifstream wire(folder / "wire", std::ios::binary);
  for (uint32_t size = 0; wire.read(reinterpret_cast<char*>(&size), sizeof size);) {
    wire.read(reinterpret_cast<char*>(wire_.emplace_back(size).data()), size);
  }
}

void Adapter::build_sysfs() const {
  const fs::path function = folder / "sysfs/device", port = folder / "sysfs/ports/1";
  write_file(function / "numa_node", "0");
  write_file(function / "net" / kNetdev / "dev_port", "0");
  write_file(function / "net" / kNetdev / "mtu", "1500");
  write_file(function / "net" / kNetdev / "address", "52:54:00:00:00:07");
  fs::remove(function / "driver");
  fs::create_symlink(settings.mlx5 ? "../mlx5_core" : "../mlx4_core", function / "driver");
  write_file(folder / "neighbour/ports/1/state", "1: DOWN");
  write_file(port / "state", "4: ACTIVE");
  write_file(port / "rate", "100 Gb/sec (4X EDR)");
  write_file(port / "counters/port_rcv_data", "0");
  write_out_of_buffer();
}

void Adapter::write_out_of_buffer() const {
  if (settings.mlx5)
    write_file(folder / "sysfs/ports/1/hw_counters/out_of_buffer", std::to_string(out_of_buffer_));
}

void Adapter::log(const std::string& line) const {
  std::ofstream(folder / "log", std::ios::app) << line << '\n';
}

int Adapter::misuse(const std::string& what, int code) const {
  log("misuse: " + what);
  return errno = code;
}

// The counter starts just short of wrapping.
uint64_t Adapter::ticks() const {
  const auto elapsed = static_cast<uint64_t>(wall_clock() - born);
  return (elapsed * kClockKilohertz / 1'000'000 - kClockKilohertz * 100) & tick_mask();
}

Gid Adapter::gid() const {
  return settings.ethernet ? Gid::from_ipv4(0x0a000007) : Gid::from_halves(0xfe80ULL << 48, 7);
}

int Adapter::judge(const Qp& qp, const ibv_flow_attr& rule) const {
  const bool dont_trap = (rule.flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP) != 0;
  const bool is_default = rule.type == IBV_FLOW_ATTR_ALL_DEFAULT || rule.type == IBV_FLOW_ATTR_MC_DEFAULT;
  if (qp.qp_type != IBV_QPT_UD && qp.qp_type != IBV_QPT_RAW_PACKET) return EINVAL;
  if ((dont_trap && is_default) || rule.port != 1 || rule.size < sizeof rule) return EINVAL;
  if (settings.mlx5) {
    if (is_default && (rule.flags & IBV_FLOW_ATTR_FLAGS_EGRESS) != 0) return EINVAL;
    if (qp.qp_type != IBV_QPT_RAW_PACKET) return misuse("mlx5 steers only to raw-packet and RSS QPs");
    return rule.type == IBV_FLOW_ATTR_SNIFFER && !settings.sniffer ? EOPNOTSUPP : 0;
  }
  if (!settings.steering) return EOPNOTSUPP;
  if (dont_trap && (rule.type != IBV_FLOW_ATTR_NORMAL || !mlx4_can_copy(rule))) return EOPNOTSUPP;
  return 0;
}

void Adapter::pump() {
  const uint64_t total = wire_.size() * settings.repeat;
  const bool attached = std::ranges::any_of(qps, [](const Qp* qp) { return !qp->groups.empty(); });
  if (arrived_ == total || (rules.empty() && !attached)) return;
  const uint32_t counted = out_of_buffer_;
  if (arrived_ == 0) out_of_buffer_ += static_cast<uint32_t>(settings.foreign_drops);
  now_ = ticks();
  // A prime, so that bursts end everywhere in a ring.
  for (int quota = 251; arrived_ < total && (!settings.paced || quota > 0); --quota, ++arrived_) {
    if (settings.paced && !std::ranges::all_of(qps, [&](const Qp* qp) { return has_room(*qp); })) break;
    steer(wire_[next_frame_]);
    if (++next_frame_ == wire_.size()) next_frame_ = 0;
  }
  if (out_of_buffer_ != counted) write_out_of_buffer();
  if (arrived_ == total) log("wire ended");
}

bool Adapter::has_room(const Qp& qp) const {
  if (qp.striding == nullptr) return !qp.posted.empty();
  return static_cast<uint16_t>(be32toh(qp.striding->doorbell) - qp.striding->head) > 1;
}

// Specs are not matched: a NORMAL rule takes everything. The applications claim every frame, so the default
// rules get none.
bool Adapter::steer(Bytes frame) {
  bool stolen = false;
  for (const Rule* rule : rules) {
    if (rule->type != IBV_FLOW_ATTR_SNIFFER && rule->type != IBV_FLOW_ATTR_NORMAL) continue;
    if (rule->qp->striding != nullptr) {
      place_in_strides(*rule->qp->striding, frame);
    } else {
      place(*rule->qp, frame, {}, {});
    }
    stolen |= !rule->copies;
  }
  if (!stolen && qps.size() > rules.size()) replicate(frame);
  return !stolen;
}

// Each attached QP gets the GRH and the message.
void Adapter::replicate(Bytes frame) {
  const auto link = settings.ethernet ? wire::LinkType::ethernet : wire::LinkType::infiniband;
  const wire::Packet packet = wire::decode({.bytes = frame, .link = link});
  if (packet.kind != wire::Kind::rdma_multicast) return;
  std::array<uint8_t, wire::kGrhSize> grh{};
  grh.fill(0x66);  // the undefined half of an IPv4 packet's looks like IPv6
  const Bytes network = packet.icrc_span.subspan(settings.ethernet ? 0 : 8);
  const size_t size = network[0] >> 4 == 4 ? 20 : 40;
  std::memcpy(grh.data() + grh.size() - size, network.data(), size);
  for (Qp* qp : qps) {
    if (!qp->groups.contains(packet.destination) || qp->qkey != packet.qkey) continue;
    place(*qp, grh, packet.payload,
          {.source_qpn = packet.source_qpn, .slid = packet.slid, .sl = packet.sl, .flags = IBV_WC_GRH});
  }
}

uint8_t* Adapter::checked(uint64_t address, size_t size, uint32_t key) const {
  for (const ibv_mr* region : regions) {
    const auto start = reinterpret_cast<uintptr_t>(region->addr);
    if (region->lkey == key && address >= start && address + size <= start + region->length) {
      return reinterpret_cast<uint8_t*>(address);
    }
  }
  misuse("a buffer lies outside registered memory");
  std::abort();
}

[[gnu::always_inline]] inline void Adapter::place(Qp& qp, Bytes head, Bytes rest, Entry entry) {
  if (qp.state != IBV_QPS_RTR && qp.state != IBV_QPS_RTS) return;
  if (qp.posted.empty()) {
    ++out_of_buffer_;
    return;
  }
  const auto& [wr_id, buffer] = qp.posted.pop();
  entry.wr_id = wr_id;
  entry.qpn = qp.qp_num;
  entry.byte_len = static_cast<uint32_t>(head.size() + rest.size());
  entry.ticks = now_;
  if (entry.byte_len > buffer.length) {
    entry.status = IBV_WC_LOC_LEN_ERR;
    qp.state = IBV_QPS_ERR;
  } else {
    uint8_t* start = checked(buffer.addr, buffer.length, buffer.lkey);
    prepare_to_write(reinterpret_cast<uint8_t*>(qp.posted.ahead(kLookahead).buffer.addr));
    std::memcpy(start, head.data(), head.size());
    if (!rest.empty()) std::memcpy(start + head.size(), rest.data(), rest.size());
  }
  complete(qp.recv_cq, entry);
}

void Adapter::place_in_strides(Wq& queue, Bytes frame) {
  constexpr uint32_t kFiller = 1U << 31;
  const uint32_t log_stride = queue.shape.single_stride_log_num_of_bytes;
  const uint32_t per_buffer = 1U << queue.shape.single_wqe_log_num_of_strides;
  const auto length = static_cast<uint32_t>(frame.size());
  const uint32_t needed = (length + (1U << log_stride) - 1) >> log_stride;
  const auto consume = [&](uint32_t strides, uint32_t rest_of_count) {
    complete(queue.cq, {.byte_len = strides << 16 | rest_of_count, .ticks = now_});
    queue.strides_used = (queue.strides_used + strides) & (per_buffer - 1);
    if (queue.strides_used == 0) ++queue.head;
  };
  if (queue.state != IBV_WQS_RDY) return;
  if (queue.strides_used + needed > per_buffer) consume(per_buffer - queue.strides_used, kFiller);
  const auto owned = static_cast<uint16_t>(be32toh(queue.doorbell) - queue.head);
  if (owned > queue.descriptors.size()) misuse("the doorbell is ahead of the queue");
  if (owned == 0) {
    ++out_of_buffer_;
    return;
  }
  const mlx5_wqe_data_seg& buffer = queue.descriptors[queue.head & (queue.descriptors.size() - 1)].dseg;
  if (be32toh(buffer.byte_count) != per_buffer << log_stride) misuse("a striding buffer has the wrong size");
  uint8_t* start = checked(be64toh(buffer.addr), per_buffer << log_stride, be32toh(buffer.lkey));
  start += queue.strides_used << log_stride;
  prepare_to_write(start + (kLookahead << log_stride));
  std::memcpy(start, frame.data(), length);
  consume(needed, length);
}

void Adapter::notify(Cq& cq) const {
  cq.armed = false;
  if (eventfd_write(cq.channel->fd, 1) != 0) misuse("an armed CQ has no channel");
}

}  // namespace mcscope::verbs_double
