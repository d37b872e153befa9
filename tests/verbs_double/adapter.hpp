// A stand-in for one mlx4 or mlx5 adapter behind libibverbs, libmlx5 and librdmacm. It refuses what those
// drivers refuse, steers as they steer, and reports misuse that hardware would punish.
//
// $VERBS_DOUBLE names its folder, where it builds the device's sysfs tree. The test provides:
//   settings  lines of NAME VALUE; see Settings
//   wire      frames, each after its 32-bit length, which arrive once a rule or an attachment exists
// and may write ibv_event_type bytes to the FIFO `events`. The double appends what happens to `log`, and the
// name of each device that is opened to `opened`.
#pragma once

#include <infiniband/mlx5dv.h>

#include <bit>
#include <filesystem>
#include <mutex>
#include <set>

#include "base/descriptor.hpp"
#include "wire/packet.hpp"

namespace mcscope::verbs_double {

constexpr const char* kNetdev = "lo";  // rdma_cm needs one that has an address
constexpr uint16_t kLid = 7, kMlid = 0xc005;
constexpr uint64_t kClockKilohertz = 156'250;

struct Settings {
  bool mlx5 = true;
  bool ethernet = true;
  bool opens = true;             // this user may open the device
  bool steering = true;          // mlx4's log_num_mgm_entry_size=-1
  bool sniffer = true;           // mlx5's firmware support
  bool sniffer_steals = false;   // a fault that the self-test must catch
  bool sniffer_crashes = false;  // and one that it must survive
  bool striding = true;
  bool stamps = true;
  bool paced = true;  // frames wait for buffers; else they all arrive at once
  uint64_t repeat = 1;
  uint64_t firmware_minor = 42;
  uint64_t bytes_per_second = 0;
  bool physical_counters = true;  // mlx5 serves them to this function
  bool switchdev = false;
  bool neighbour = false;  // the host has a second device, whose link is down
  // A bit for each reading of the ethtool statistics, from the lowest, that shows more of these than the
  // last.
  uint64_t pauses = 0, discards = 0, bursts = 0;
  uint64_t foreign_drops = 0;  // other QPs add this to out_of_buffer as the wire starts
};

struct Entry {
  uint64_t wr_id = 0;
  uint32_t byte_len = 0;
  ibv_wc_status status = IBV_WC_SUCCESS;
  uint32_t qpn = 0;  // of a receive
  uint32_t source_qpn = 0;
  uint16_t slid = 0;
  uint8_t sl = 0;
  uint8_t flags = 0;
  uint64_t ticks = 0;
};

// A queue that never allocates after reset().
template <class Item>
class Fifo {
 public:
  void reset(size_t limit) {
    items_.resize(std::bit_ceil(limit_ = limit));
    mask_ = items_.size() - 1;
  }
  bool empty() const { return head_ == tail_; }
  bool full() const { return tail_ - head_ == limit_; }
  void push(const Item& item) { items_[next_place(tail_)] = item; }
  const Item& ahead(size_t places) const { return items_[(head_ + places) & mask_]; }
  const Item& pop() { return items_[next_place(head_)]; }

 private:
  size_t next_place(size_t& end) {
    __builtin_prefetch(&items_[(end + 64) & mask_], 1);
    return end++ & mask_;
  }

  std::vector<Item> items_;
  size_t limit_ = 0, mask_ = 0, head_ = 0, tail_ = 0;
};

struct Cq : ibv_cq_ex {
  Fifo<Entry> entries;
  Entry current;
  bool armed = false;
};

inline Cq& cq_of(ibv_cq* cq) { return *static_cast<Cq*>(reinterpret_cast<ibv_cq_ex*>(cq)); }

struct Wq : ibv_wq {
  mlx5dv_striding_rq_init_attr shape{};
  std::vector<mlx5_mprq_wqe> descriptors;
  __be32 doorbell = 0;
  uint16_t head = 0;
  uint32_t strides_used = 0;
};

struct Table : ibv_rwq_ind_table {
  Wq* queue = nullptr;
};

struct Qp : ibv_qp {
  struct Posted {
    uint64_t wr_id;
    ibv_sge buffer;
  };
  Fifo<Posted> posted;
  Wq* striding = nullptr;
  uint32_t qkey = 0;
  std::set<Gid> groups;
};

struct Rule : ibv_flow {
  Qp* qp = nullptr;
  ibv_flow_attr_type type = IBV_FLOW_ATTR_NORMAL;
  bool copies = false;
};

class Adapter {
 public:
  explicit Adapter(std::filesystem::path folder);

  void log(const std::string& line) const;
  // Logs it and returns the errno, which it also sets.
  int misuse(const std::string& what, int code = EINVAL) const;

  // 0, or the errno with which the kernel refuses the rule.
  int judge(const Qp& qp, const ibv_flow_attr& rule) const;
  // Lets some of the wire's frames arrive.
  void pump();
  // Returns whether it got past the rules to the applications.
  bool steer(Bytes frame);
  [[gnu::always_inline]] void complete(ibv_cq* queue, Entry entry) const {
    Cq& cq = cq_of(queue);
    if (cq.entries.full()) {
      misuse("CQ overrun");
      return;
    }
    cq.entries.push(entry);
    if (cq.armed) notify(cq);
  }
  uint64_t ticks() const;
  uint64_t tick_mask() const { return settings.mlx5 ? INT64_MAX : (1ULL << 48) - 1; }
  Gid gid() const;

  const std::filesystem::path folder;
  Settings settings;
  const Time born = wall_clock();
  std::recursive_mutex mutex;
  ibv_device device{}, neighbour{};
  Descriptor events;
  std::vector<Rule*> rules;
  std::vector<Qp*> qps;
  std::vector<Wq*> work_queues;
  std::vector<ibv_mr*> regions;
  int objects = 0, contexts = 0;
  unsigned readings = 0;

 private:
  void notify(Cq& cq) const;
  void build_sysfs() const;
  void write_out_of_buffer() const;
  bool has_room(const Qp& qp) const;
  void place(Qp& qp, Bytes head, Bytes rest, Entry entry);
  void place_in_strides(Wq& queue, Bytes frame);
  void replicate(Bytes frame);
  uint8_t* checked(uint64_t address, size_t size, uint32_t key) const;

  std::vector<Buffer> wire_;
  uint64_t arrived_ = 0;
  size_t next_frame_ = 0;
  uint64_t now_ = 0;
  uint32_t out_of_buffer_ = UINT32_MAX - 5;  // about to wrap
};

// Made on first use, and again when $VERBS_DOUBLE has changed.
Adapter& adapter();

}  // namespace mcscope::verbs_double
