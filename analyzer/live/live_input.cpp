#include "analyzer/live/live_input.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "wire/byte_stream.hpp"
#include "wire/handed_bytes.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::analyzer {
namespace {

// One watermark serves all streams, also those that share no message to align their clocks by.
constexpr Duration kFarOff = 2 * kSecond;
constexpr Duration kSlewPerPass = 100 * kMicrosecond;
constexpr size_t kLeastHeader = 24;

// The reader takes a block that ends early for damage if other blocks show inside it.
size_t whole_blocks_in(Bytes bytes) {
  size_t at = 0;
  while (bytes.size() - at >= 8) {
    const size_t size = load<uint32_t>(&bytes[at + 4]);
    if (size < 12 || size > wire::CaptureReader::kMaxBlockSize) return bytes.size();
    if (size > bytes.size() - at) break;
    at += size;
  }
  return at;
}

}  // namespace

LiveInput::LiveInput(InputId id, Origin origin, const Options& options, Spool& spool, const KeptHandler& kept)
    : origin_(std::move(origin)), kept_(kept), digester_(id, InputFile{origin_.name}, options, spool) {}

LiveInput::~LiveInput() = default;

void LiveInput::read(Time now) {
  thread_local Buffer room(256 << 10);
  const ssize_t got = TEMP_FAILURE_RETRY(::read(descriptor(), room.data(), room.size()));
  if (got < 0 && errno != EAGAIN) throw os_error(name());
  has_backlog_ = got == std::ssize(room);
  if (got <= 0) {
    if (got == 0) end();
    return;
  }
  append(waiting_, Bytes(room).first(static_cast<size_t>(got)));
  if (!is_pcapng_) {
    if (waiting_.size() < kLeastHeader) return;
    is_pcapng_ = load<uint32_t>(&waiting_[8]) == wire::pcapng::kByteOrderMagic;
  }
  const size_t whole = *is_pcapng_ ? whole_blocks_in(waiting_) : waiting_.size();
  if (whole != 0) take_blocks(Bytes(waiting_).first(whole), now);
  waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<ptrdiff_t>(whole));
}

void LiveInput::take_blocks(Bytes blocks, Time now) {
  offered_ = blocks;
  if (!reader_)
    reader_.emplace(
        std::make_unique<wire::ByteStream>(name(), std::make_unique<wire::HandedBytes>(offered_)));
  const Time before = progress();
  digest(now);
  if (progress() != before) lead_ = std::max(lead_.value_or(kAlways), progress() - now);
  if (!offered_.empty()) throw Error(name() + ": " + reader_->cut());
}

void LiveInput::digest(Time now) {
  // The decoded frames stay in the nearest cache.
  constexpr size_t kBatch = 64;
  for (reader_->next_batch(batch_, kBatch); !batch_.frames.empty(); reader_->next_batch(batch_, kBatch)) {
    const std::span<wire::ReadFrame> frames = sift(std::span(batch_.room).first(batch_.frames.size()));
    if (frames.empty()) continue;
    if (!std::exchange(stamped_, true) && std::abs(now - frames[0].time) > kFarOff)
      shift_ = now - frames[0].time;
    for (wire::ReadFrame& frame : frames) frame.time += shift_;
    digester_.add(frames, digester_.decode(frames, flows_), *batch_.interfaces);
  }
}

// Takes out the records that are for the watch, and not for its analysis.
std::span<wire::ReadFrame> LiveInput::sift(std::span<wire::ReadFrame> frames) {
  const auto is_for_the_watch = [&](const wire::ReadFrame& frame) {
    if (frame.bytes.size() < 14 || be16(&frame.bytes[12]) != wire::ethertype::kEvent) return false;
    const wire::Packet packet = wire::decode(frame);
    const auto event = wire::Event::in(packet);
    if (!event) return false;
    if (const auto failure = event->as<wire::CaptureFailure>()) failure_ = printable(failure->reason);
    auto kept = event->as<wire::KeptPackets>();
    if (kept && kept_) kept_(name(), std::move(*kept));
    return event->type() == wire::KeptPackets::kType;
  };
  return {frames.begin(), std::remove_if(frames.begin(), frames.end(), is_for_the_watch)};
}

void LiveInput::end() {
  if (std::exchange(ended_, true)) return;
  origin_.descriptor.reset();
  has_backlog_ = false;
  if (!digester_.digests().empty()) digester_.note_end(*reader_, false);
  batch_ = {};
  reader_.reset();
  waiting_ = Buffer();
  flows_ = {};
}

void LiveInput::note_progress(Time now) {
  if (std::exchange(progress_, progress()) == progress_) return;
  progressed_at_ = now;
  if (lead_) *lead_ -= 10 * kSlewPerPass;  // so that it can follow a drift either way
  // A clock that nothing steers drifts by seconds in a week.
  if (!has_backlog_ && std::abs(now - progress_) > 2 * kFarOff)
    shift_ += now > progress_ ? kSlewPerPass : -kSlewPerPass;
}

Time LiveInput::progress() const {
  Time reached = kAlways;
  for (const Digest* digest : digester_.digests()) reached = std::max(reached, digest->watched().to);
  return reached;
}

std::string LiveInput::label() const {
  const std::vector<const Digest*> digests = digester_.digests();
  if (digests.empty() || !digests[0]->start) return {};
  const wire::CaptureStart& start = *digests[0]->start;
  return printable(start.point.empty() ? start.host : start.point);
}

bool LiveInput::closed() const {
  const std::vector<const Digest*> digests = digester_.digests();
  return !digests.empty() && std::ranges::all_of(digests, &Digest::closed);
}

}  // namespace mcscope::analyzer
