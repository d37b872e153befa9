#include "capture/run/translator.hpp"

#include <poll.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>

namespace mcscope::capture {
namespace {

constexpr size_t kEthernetSize = 14;

// Calls `use` with the entry and the bytes after it, if it is long enough.
template <class Entry, class Use>
void with(Bytes entry, const Use& use) {
  if (entry.size() >= sizeof(Entry)) use(load<Entry>(entry.data()), entry.subspan(sizeof(Entry)));
}

bool has_ended(uint32_t pid, const Descriptor& handle) {
  if (!handle) return kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH;
  pollfd waiting{.fd = handle.get(), .events = POLLIN};
  return poll(&waiting, 1, 0) > 0;
}

}  // namespace

Translator::Qp* Translator::Process::qp(uint32_t qpn) {
  if (recent != nullptr && recent->created.qpn == qpn) return recent;
  const auto found = qps.find(qpn);
  return recent = found == qps.end() ? nullptr : &found->second;
}

Translator::Process& Translator::process(uint32_t pid, Time time) {
  if (recent_ == nullptr || recent_->pid != pid) {
    const auto [found, is_new] = processes_.try_emplace(pid);
    recent_ = &found->second;
    if (is_new) {
      recent_->pid = pid;
      recent_->handle.reset(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
    }
  }
  recent_->alive = std::max(recent_->alive, time);
  return *recent_;
}

void Translator::take(uint32_t pid, Time time, Bytes entry) {
  Process& owner = process(pid, time);
  latest_ = time;
  switch (load<ring::Entry>(entry.data()).kind) {
    case ring::Kind::event: return take_event(owner, time, entry.subspan(sizeof(ring::Entry)));
    case ring::Kind::mad:
      return with<ring::Mad>(entry, [&](const ring::Mad& mad, Bytes rest) { take_mad(time, mad, rest); });
    case ring::Kind::message:
      return with<ring::Message>(
          entry, [&](const ring::Message& message, Bytes) { take_message(owner, time, message); });
    case ring::Kind::frame:
      return with<ring::RawFrame>(entry, [&](const ring::RawFrame& frame, Bytes start) {
        Qp* qp = owner.qp(frame.qpn);
        if (qp == nullptr) return;
        const bool sent = (frame.flags & ring::flag::kSent) != 0;
        qp->traffic.frame(sent ? time : complete(*qp, time, frame.completed), frame, start);
      });
    case ring::Kind::failure:
      return with<ring::Failure>(entry, [&](const ring::Failure& failure, Bytes) {
        Qp* qp = owner.qp(failure.qpn);
        if (qp == nullptr) return;
        const bool sent = (failure.flags & ring::flag::kSent) != 0;
        qp->traffic.failed(sent ? time : complete(*qp, time, failure.completed), failure);
      });
    case ring::Kind::post:
      return with<ring::Post>(entry, [&](const ring::Post& post, Bytes) {
        const auto queue = owner.queues.find(post.queue);
        if (queue == owner.queues.end()) return;
        queue->second.post(time, post);
        if (queue->second.full()) queue->second.write(recording_, time, false);
      });
    case ring::Kind::drained:
      return with<ring::Drained>(entry, [&](const ring::Drained& drained, Bytes) {
        const auto queues = owner.queues_of_cq.find(drained.cq);
        if (queues == owner.queues_of_cq.end()) return;
        for (QueueHistory* queue : queues->second) queue->drain(time);
      });
    case ring::Kind::skip: return;
  }
}

Time Translator::complete(Qp& qp, Time time, uint32_t total) {
  time = qp.traffic.in_order(time);
  qp.queue->complete(time, total);
  if (qp.queue->full()) qp.queue->write(recording_, time, false);
  return time;
}

void Translator::take_message(Process& process, Time time, const ring::Message& message) {
  Qp* qp = process.qp(message.qpn);
  if (qp == nullptr) return;
  if ((message.flags & ring::flag::kSent) == 0)
    return qp->traffic.received(complete(*qp, time, message.completed), message);
  const auto address = process.addresses.find(message.send.handle);
  if (address != process.addresses.end()) qp->traffic.sent(time, message, address->second);
}

void Translator::take_mad(Time time, const ring::Mad& mad, Bytes bytes) {
  const bool out = mad.direction == wire::Direction::out;
  const Buffer copy(bytes.begin(), bytes.end());
  recording_.record_mad({.time = time,
                         .direction = out ? wire::Direction::out : wire::Direction::in,
                         .mad = copy,
                         .slid = mad.slid,
                         .dlid = mad.dlid,
                         .source_qpn = mad.source_qpn,
                         .destination_qpn = mad.destination_qpn,
                         .sl = mad.sl,
                         .pkey = mad.pkey,
                         .port = "umad"});
  ++totals_.mads;
}

void Translator::take_event(Process& process, Time time, Bytes frame) {
  if (frame.size() < kEthernetSize || frame.size() > wire::kMaxEventFrame) return;
  const Buffer copy(frame.begin(), frame.end());
  const auto event = wire::Event::parse(Bytes(copy).subspan(kEthernetSize));
  if (!event) return;
  // Other libraries' destructors may still follow, so the record waits for the real end.
  if (event->type() == wire::ProcessExit::kType) return;
  if (event->type() == wire::ProcessStart::kType) destroy_all(process, time);
  if (const auto gone = event->as<wire::QpDestroy>()) destroy(process, time, gone->qpn);
  if (const auto created = event->as<wire::QpCreate>()) create(process, time, *created);
  if (const auto address = event->as<wire::AddressHandle>()) process.addresses[address->handle] = *address;
  if (const auto hidden = event->as<wire::QpHidden>()) {
    if (Qp* qp = process.qp(hidden->qpn)) qp->traffic.hide(time, hidden->reason);
    return;
  }
  if (const auto change = event->as<wire::QpModify>()) {
    if (Qp* qp = process.qp(change->qpn)) {
      qp->traffic.modify(*change);
      if (!port_ && change->port) port_ = Port{qp->created.device, *change->port};
    }
  }
  recording_.record_frame(time, copy);
}

void Translator::create(Process& process, Time time, const wire::QpCreate& created) {
  destroy(process, time, created.qpn);
  QueueHistory* queue =
      &process.queues.try_emplace(created.queue, process.pid, created.queue, time).first->second;
  std::vector<QueueHistory*>& of_cq = process.queues_of_cq[created.cq];
  if (std::find(of_cq.begin(), of_cq.end(), queue) == of_cq.end()) of_cq.push_back(queue);
  process.qps.emplace(created.qpn, Qp{created, QpTraffic(recording_, process.pid, created.qpn), queue});
  ++totals_.qps;
}

void Translator::destroy(Process& process, Time time, uint32_t qpn) {
  Qp* qp = process.qp(qpn);
  if (qp == nullptr) return;
  qp->traffic.write(time);
  qp->queue->write(recording_, time, true);
  totals_.messages += qp->traffic.messages();
  const wire::QpCreate created = qp->created;
  QueueHistory* queue = qp->queue;
  process.recent = nullptr;
  process.qps.erase(qpn);
  if (std::any_of(process.qps.begin(), process.qps.end(),
                  [&](const auto& other) { return other.second.queue == queue; }))
    return;
  for (auto& [cq, queues] : process.queues_of_cq) std::erase(queues, queue);
  std::erase_if(process.queues_of_cq, [](const auto& of_cq) { return of_cq.second.empty(); });
  process.queues.erase(created.queue);
}

void Translator::destroy_all(Process& process, Time time) {
  while (!process.qps.empty()) destroy(process, time, process.qps.begin()->first);
  process.addresses.clear();
}

void Translator::lost(Time from, Time until, const std::string& reason) {
  recording_.drops(from, until, std::nullopt, reason);
  ++totals_.blind_intervals;
}

// The file's writer records the step. A batch's ages must not span it.
void Translator::clock_stepped() { write(latest_); }

void Translator::look_for_exits(Time now) {
  for (auto& [pid, process] : processes_) {
    process.exited = has_ended(pid, process.handle);
    if (!process.exited) process.alive = now;
  }
}

void Translator::close_exited(Time now) {
  for (auto& [pid, process] : processes_) {
    if (!process.exited) continue;
    destroy_all(process, now);
    recording_.record(now, wire::ProcessExit{pid, std::max<Duration>(0, now - process.alive)});
    recent_ = nullptr;
  }
  std::erase_if(processes_, [](const auto& entry) { return entry.second.exited; });
}

void Translator::write(Time now) {
  for (auto& [pid, process] : processes_) {
    for (auto& [qpn, qp] : process.qps) qp.traffic.write(now);
    for (auto& [number, queue] : process.queues) queue.write(recording_, now, false);
  }
}

void Translator::finish(Time now) {
  for (auto& [pid, process] : processes_) destroy_all(process, now);
}

}  // namespace mcscope::capture
