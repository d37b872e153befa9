#include "capture/agent/pipeline.hpp"

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "capture/os/clock.hpp"
#include "capture/os/port.hpp"
#include "capture/os/thread.hpp"
#include "wire/events/failure_reasons.hpp"

namespace mcscope::capture {
namespace {

constexpr Duration kTick = 50 * kMillisecond;
constexpr Duration kLongestHold = 800 * kMillisecond;
// No ring whose packets lack stamps of their own is deeper than this.
constexpr uint64_t kDeepestRing = 32768;
constexpr uint64_t kUnlimited = std::numeric_limits<uint64_t>::max();

}  // namespace

class alignas(64) Pipeline::Producer {
 public:
  Producer(Pipeline& pipeline, uint32_t queue)
      : pipeline_(pipeline), queue_(queue), selector_(pipeline.options_.selection, pipeline.info_.link) {}

  void run() {
    chunk_ = pipeline_.writer_.take_chunk();
    try {
      pipeline_.source_.enter_thread(queue_);
      while (step()) {
      }
    } catch (const std::exception& error) {
      pipeline_.fail(error.what());
    }
    pipeline_.writer_.hand_over(queue_, chunk_, vouched_);
  }

  // On the steady clock: all that had arrived by then has been taken from the source.
  Duration caught_up() const { return caught_up_.load(std::memory_order_relaxed); }

 private:
  struct Moment {
    Time wall = wall_clock();
    Duration steady = steady_clock();
  };

  // Returns whether to go on.
  bool step() {
    const std::span<const Received> burst = pipeline_.source_.receive(queue_);
    if (burst.empty()) {
      // `mark_` was read before this receive(), so whatever had arrived by then has been given.
      vouched_ = mark_.wall - pipeline_.info_.latency;
      advance_mark(pipeline_.info_.latency);
    } else {
      if (!pipeline_.options_.count) {
        take(burst, kUnlimited);
      } else if (!take_counted(burst)) {
        return false;
      }
      if ((since_mark_ += burst.size()) >= kDeepestRing) advance_mark(0);
    }
    if (coarse_clock() >= next_tick_) tick();
    const Duration stop_at = pipeline_.stop_at_.load(std::memory_order_relaxed);
    if (stop_at == kForever) return true;
    // A queue that never runs dry ends when its packets are younger than the request to stop.
    const Time now = wall_clock();
    const bool younger = !burst.empty() && vouched_ >= now - (steady_clock() - stop_at);
    if (caught_up() >= stop_at) return !burst.empty() && !younger;
    // A source that gathers packets for a while never runs dry even on a slow feed. If it stamps them as they
    // arrive, a young one shows that it has caught up, unless the clock was set back.
    return !(pipeline_.info_.stamps_arrival && younger && vouched_ <= now);
  }

  void advance_mark(Duration latency) {
    caught_up_.store(mark_.steady - latency, std::memory_order_relaxed);
    mark_ = {};
    since_mark_ = 0;
  }

  // Returns how many it kept.
  uint64_t take(std::span<const Received> burst, uint64_t most) {
    uint64_t kept = 0;
    while (!burst.empty() && kept < most) {
      const uint64_t before = chunk_.packets;
      const size_t taken = selector_.copy(burst, chunk_, most - kept);
      kept += chunk_.packets - before;
      vouched_ = burst[taken - 1].time;
      burst = burst.subspan(taken);
      if (chunk_.end >= chunk_.limit) {
        // A ring's file may end after any chunk, and can vouch only for time whose drops are known.
        if (queue_ == 0 && pipeline_.options_.rotates) pipeline_.account_for_losses();
        hand_over();
      }
    }
    // The rest of the burst may bear the same stamp.
    if (!burst.empty()) vouched_ = std::min(vouched_, burst.front().time - 1);
    return kept;
  }

  // Returns whether more are wanted.
  bool take_counted(std::span<const Received> burst) {
    const std::lock_guard lock(pipeline_.mutex_);
    pipeline_.wanted_ -= take(burst, pipeline_.wanted_);
    if (pipeline_.wanted_ == 0) pipeline_.request_stop();
    return pipeline_.wanted_ != 0;
  }

  void hand_over() {
    pipeline_.writer_.hand_over(queue_, std::exchange(chunk_, {}), vouched_);
    chunk_ = pipeline_.writer_.take_chunk();
    held_since_ = coarse_clock();
  }

  void tick() {
    next_tick_ = coarse_clock() + kTick;
    if (queue_ == 0 && pipeline_.status_is_due()) pipeline_.account_for_losses();
    if (chunk_.packets == 0) {
      pipeline_.writer_.hand_over(queue_, {}, vouched_);
    } else if (pipeline_.writer_.keeping_up() || coarse_clock() - held_since_ >= kLongestHold) {
      hand_over();
    }
  }

  Pipeline& pipeline_;
  const uint32_t queue_;
  Selector selector_;
  Chunk chunk_;
  Time vouched_ = 0;
  Moment mark_;
  uint64_t since_mark_ = 0;
  Duration next_tick_ = 0;
  Duration held_since_ = 0;
  std::atomic<Duration> caught_up_ = 0;
};

Pipeline::Pipeline(Source& source, FileWriter& writer, wire::CaptureStart start, PipelineOptions options)
    : source_(source),
      writer_(writer),
      info_(source.info()),
      options_(std::move(options)),
      wanted_(options_.count.value_or(0)),
      last_status_(steady_clock()) {
  start.port = info_.port;
  start.clock = info_.clock;
  start.vantage = info_.vantage;
  start.counts_drops = info_.counts_drops;
  start.sees_sent = info_.sees_sent;
  start.sees_rdma = info_.sees_rdma;
  start.pid = static_cast<uint32_t>(getpid());
  const auto cpu = [&](size_t thread) {
    return options_.cpus.empty() ? std::nullopt : std::optional(options_.cpus[thread % options_.cpus.size()]);
  };
  // The count of drops is a producer of its own, after the queues.
  writer_.start(std::move(start), wall_clock(),
                {stored_link(info_.link), info_.queues + 1, cpu(info_.queues), options_.new_file,
                 info_.can_wait, info_.notes});
  for (uint32_t queue = 0; queue < info_.queues; ++queue)
    producers_.push_back(std::make_unique<Producer>(*this, queue));
  for (uint32_t queue = 0; queue < info_.queues; ++queue) {
    threads_.push_back(start_thread(
        "mcscope-receive", [producer = producers_[queue].get()] { producer->run(); }, cpu(queue)));
  }
}

Pipeline::~Pipeline() { stop(); }

void Pipeline::request_stop() {
  Duration never = kForever;
  if (stop_at_.compare_exchange_strong(never, steady_clock()) && options_.ending) options_.ending();
}

void Pipeline::fail(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (failure_.empty()) failure_ = reason;
  request_stop();
}

void Pipeline::stop() {
  if (threads_.empty()) return;
  request_stop();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
  try {
    account_for_losses();
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

void Pipeline::record_frame(Time time, Bytes frame) {
  const auto event = wire::Event::in(wire::decode({.bytes = frame}));
  const auto drops = event ? event->as<wire::CaptureDrops>() : std::nullopt;
  if (!drops) return writer_.record_frame(time, frame);
  uncounted_drops_ = uncounted_drops_ || !drops->count;
  writer_.record_drops(time, *drops);
}

// Each look at a link that is down, or at a bond that goes past us, costs a record, and that may last for
// days.
bool Pipeline::status_is_due() const {
  return (status_.link_up && bypass_.empty()) || steady_clock() - last_status_ >= 5 * kTick;
}

void Pipeline::account_for_losses() {
  const Time asked = wall_clock();
  const Duration previous = std::exchange(last_status_, steady_clock());
  const SourceStatus before = std::exchange(status_, source_.status(*this));
  const Time now = wall_clock();
  const Duration answered = steady_clock();

  // Packets that are stamped as they are read put the hole after the ring's backlog, so the blind interval
  // stays open until every queue has worked that off.
  const uint64_t lost = status_.dropped - std::min(before.dropped, status_.dropped);
  if (lost != 0) last_loss_ = answered;
  if (last_loss_) {
    const Duration reach = lost != 0 ? now - status_.dropped_since.value_or(now) : 0;
    writer_.record_drops(
        now,
        {.age = std::max(answered - previous, reach), .count = lost, .reason = "the receive ring was full"});
    const auto recovered = [&](const auto& producer) { return producer->caught_up() >= last_loss_; };
    if (std::all_of(producers_.begin(), producers_.end(), recovered)) last_loss_.reset();
  }

  const auto carrier = std::ranges::find_if(info_.unseen_members, carries_traffic);
  const std::string earlier = std::exchange(bypass_, carrier == info_.unseen_members.end() ? "" : *carrier);
  // A member that is down has not cut the host off while another stands in for it.
  if (const std::string& member = bypass_.empty() ? earlier : bypass_; !member.empty()) {
    writer_.record_drops(now,
                         {.age = answered - previous,
                          .reason = std::string(wire::kBondBypassed) + member + ", which was not captured"});
  } else if (!before.link_up || !status_.link_up) {
    writer_.record_drops(now, {.age = answered - previous, .reason = "the link was down"});
  }
  writer_.hand_over(info_.queues, {}, asked);
}

}  // namespace mcscope::capture
