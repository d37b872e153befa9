#include "analyzer/digest/file_digester.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "analyzer/core/time_bounds.hpp"
#include "analyzer/digest/control_log.hpp"
#include "analyzer/digest/recording_builder.hpp"
#include "analyzer/digest/stored/reader.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "wire/events/failure_reasons.hpp"
#include "wire/icrc.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::analyzer {
namespace {

using wire::Kind;

Time bounded(Time stamp) { return std::clamp<Time>(stamp, 0, kLatestStamp); }

bool looks_damaged(const wire::Frame& frame, const wire::Packet& packet) {
  return (packet.kind == Kind::other && wire::is_supported(frame.link)) || packet.kind == Kind::malformed ||
         packet.kind == Kind::truncated || wire::check_icrc(packet) == wire::Icrc::bad;
}

// Beside a summary, the bytes are no more than a feed's header or a filler.
wire::Packet without_payload(wire::Packet packet) {
  packet.payload = {};
  return packet;
}

bool starts_capture(const wire::Packet& packet) {
  const auto event = wire::Event::in(packet);
  return event && event->type() == wire::CaptureStart::kType;
}

}  // namespace

FileDigester::FileDigester(InputId id, InputFile file, const Options& options, Spool& spool)
    : id_(id), file_(std::move(file)), options_(options), spool_(spool) {}

FileDigester::~FileDigester() = default;

RecordingBuilder& FileDigester::new_builder() {
  builders_.push_back(std::make_unique<RecordingBuilder>(options_, spool_));
  builders_.back()->digest.input = id_;
  builders_.back()->data->allow_staging(may_stage_);
  return *builders_.back();
}

// Our own files have one recording per section or per description; other tools' have one per interface, which
// a later section may declare again.
void FileDigester::open_route(const wire::ReadFrame& frame,
                              const std::vector<wire::InterfaceInfo>& interfaces, bool starts_capture) {
  const wire::InterfaceInfo& info = interfaces[frame.interface];
  const auto namesakes = std::count_if(
      interfaces.begin(), interfaces.begin() + frame.interface,
      [&](const auto& other) { return other.section == info.section && other.name == info.name; });
  if (starts_capture) own_section_ = info.section;
  std::string label = fmt::format("{} {}", namesakes, info.name);
  if (info.description.starts_with(wire::pcapng::kRecordingPrefix)) {
    label = fmt::format("section {} {}", info.section, info.description);
  } else if (own_section_ == info.section) {
    label = fmt::format("section {}", info.section);
  } else if (!file_.given_name.empty()) {
    label.clear();
  }
  RecordingBuilder*& builder = builders_by_label_[label];
  if (builder == nullptr) {
    builder = &new_builder();
    const bool by_name_alone = !info.name.empty() && namesakes == 0;
    builder->digest.interface_name = by_name_alone ? info.name : std::to_string(frame.interface);
    if (info.card_port && (!by_name_alone || frame.interface > 0))
      builder->digest.interface_name = std::to_string(*info.card_port);
    if (info.description.starts_with(wire::pcapng::kRecordingPrefix)) {
      builder->digest.label = info.description.substr(wire::pcapng::kRecordingPrefix.size());
    }
  }
  builder->digest.interfaces.push_back(frame.interface);
  card_ports_ |= info.card_port && (namesakes > 0 || *info.card_port > 0);
  flattened_ |= info.flattened;
  builder->digest.ipoib_device |= info.link == wire::LinkType::ipoib;
  routes_[frame.interface] = {builder, static_cast<uint32_t>(std::hash<std::string>{}(info.name) + namesakes),
                              info.name.ends_with(wire::pcapng::kTappedSuffix)};
}

// Each port of a tap watches another link.
FileDigester::Route& FileDigester::tap_route(const wire::TapStamp::Port& port, uint32_t interface) {
  constexpr size_t kMostTapPorts = 4096;
  Route& route = tap_routes_[port];
  if (route.builder != nullptr) return route;
  if (tap_routes_.size() > kMostTapPorts)
    throw Error(fmt::format("the trailers name more than the limit of {} tap ports", kMostTapPorts));
  route.builder = &new_builder();
  route.builder->digest.interfaces = {interface};
  const bool one_device = tap_routes_.begin()->first.device == tap_routes_.rbegin()->first.device;
  for (const auto& [each, known] : tap_routes_) {
    known.builder->digest.interface_name = one_device
                                               ? fmt::format("port{}", each.number)
                                               : fmt::format("device{}-port{}", each.device, each.number);
  }
  return route;
}

// A tap's ports were all watched for as long as the capture ran, and what it dropped may be of any of them.
void FileDigester::share_among_tap_ports() {
  Interval watched{kForever, kAlways};
  for (const auto& builder : builders_) watched = watched.with(builder->digest.frames);
  std::vector<std::pair<const RecordingBuilder*, BlindInterval>> news;
  for (const auto& builder : builders_) {
    for (size_t index = builder->shared_blind; index < builder->digest.blind.size(); ++index)
      news.emplace_back(builder.get(), builder->digest.blind[index]).second.count.reset();
  }
  for (const auto& [port, route] : tap_routes_) {
    route.builder->digest.vouched = route.builder->digest.vouched.with(watched);
    for (const auto& [owner, blind] : news) {
      if (owner != route.builder) route.builder->digest.blind.push_back(blind);
    }
  }
  for (const auto& builder : builders_) builder->shared_blind = builder->digest.blind.size();
}

void FileDigester::allow_staging(bool allowed) {
  may_stage_ = allowed;
  for (const auto& builder : builders_) {
    if (builder->data) builder->data->allow_staging(allowed);
  }
}

std::span<const DecodedFrame> FileDigester::decode(std::span<const wire::ReadFrame> frames,
                                                   FlowCache& flows) const {
  return flows.decode(frames, !is_ours_);
}

void FileDigester::add(std::span<const wire::ReadFrame> frames, std::span<const DecodedFrame> decoded,
                       const std::vector<wire::InterfaceInfo>& interfaces) {
  for (size_t i = 0; i < frames.size(); ++i) {
    try {
      if (decoded[i].packet != nullptr) [[unlikely]] {
        add_frame(frames[i], decoded[i], *decoded[i].packet, interfaces);
      } else if (!add_to_flow(frames[i], *decoded[i].flow, decoded[i].message)) {
        add_frame(frames[i], decoded[i], wire::decode(frames[i]), interfaces);
      }
    } catch (const Error& error) {
      throw Error(fmt::format("{}: frame {}: {}", file_.path, frames[i].number, error.what()));
    }
  }
  packets_ += frames.size();
}

// False unless all that add_frame() learnt from an earlier frame of the flow holds for this one.
[[gnu::always_inline]] inline bool FileDigester::add_to_flow(const wire::ReadFrame& frame, const Flow& flow,
                                                             const DecodedMessage& message) {
  if (flow.epoch != epoch_ || frame.after_damage || frame.before_damage || frame.dropped_before != 0 ||
      tap_clock_.may_apply(frame, message.datagram.held, frame.number))
    return false;
  RecordingBuilder& builder = *flow.builder;
  if (builder.is_set_back(bounded(frame.time))) return false;
  const Time time = bounded(bounded(frame.time) - builder.steps);
  builder.note_frame(time);
  builder.data->add(flow.target, message, time, {id_, frame.number});
  return true;
}

[[gnu::noinline]] void FileDigester::add_frame(const wire::ReadFrame& frame, const DecodedFrame& decoded,
                                               const wire::Packet& packet,
                                               const std::vector<wire::InterfaceInfo>& interfaces) {
  if (frame.after_damage) {
    for (const auto& builder : builders_) builder->skipped_damage = true;
    ++epoch_;
  }
  if (frame.interface == wire::kNoInterface || (frame.before_damage && looks_damaged(frame, packet))) return;
  if (packet.kind == Kind::event && add_stored(frame, packet, interfaces)) return;
  if (frame.interface >= routes_.size()) routes_.resize(interface_count_ = interfaces.size());
  Time frame_time = frame.time;
  Route* tap_port = nullptr;
  if (tap_clock_.may_apply(frame, packet.payload, frame.number)) [[unlikely]] {
    if (const std::optional<wire::TapStamp> tap = tap_clock_.stamp_of(frame)) {
      frame_time = tap->time;
      if (tap->port) tap_port = &tap_route(*tap->port, frame.interface);
    }
  }
  if (tap_port == nullptr && routes_[frame.interface].builder == nullptr)
    open_route(frame, interfaces, starts_capture(packet));
  Route& route = tap_port != nullptr ? *tap_port : routes_[frame.interface];
  RecordingBuilder& builder = *route.builder;
  Digest& digest = builder.digest;
  const FrameRef at{id_, frame.number};
  const Time stamp = bounded(frame_time);
  if (builder.is_set_back(stamp) && !digest.start && packet.kind != Kind::event &&
      !builder.has_recorded(frame.summary ? without_payload(packet) : packet, stamp - builder.steps)) {
    builder.steps = std::max(stamp - builder.last_time, kAlways / 4);
  }
  const Time time = bounded(stamp - builder.steps);

  if (builder.skipped_damage) {
    builder.note_blind({{builder.last_time, time}, std::nullopt, "a damaged stretch of the file", at});
    builder.skipped_damage = false;
  }
  // Our own files say this in records, with better times.
  if (frame.dropped_before != 0 && !digest.start) {
    builder.note_blind({{builder.last_time == 0 ? time : builder.last_time, time},
                        frame.dropped_before,
                        "the capture dropped packets",
                        at});
  }
  builder.note_frame(time);
  if (!route.tapped && packet.kind != Kind::event) digest.only_tapped = false;
  if (packet.direction == wire::Direction::out && !route.tapped) builder.note_outgoing(packet);
  digest.carries_rdma |= packet.transport != wire::Transport::none || packet.kind == Kind::udp_multicast;

  size_t kept = frame.bytes.size();
  switch (packet.kind) {
    case Kind::rdma_multicast:
    case Kind::udp_multicast: {
      const uint32_t device = route.device + packet.ifindex;
      if (packet.is_fragment()) return builder.data->add_fragment(packet, frame, time, at, device);
      const LogTarget target = builder.data->target_of(packet, time, at, device);
      if (Flow* const flow = decoded.flow) {
        flow->builder = &builder;
        flow->target = target;
        flow->epoch = tap_port == nullptr ? epoch_ : 0;
      }
      return builder.data->add(target, decoded.message, time, at);
    }
    case Kind::malformed:
      ++malformed_;
      too_deep_ += packet.tunnels > wire::kMaxTunnelDepth;
      return;
    case Kind::truncated:
      ++truncated_;
      return builder.note_unreadable(time, at, "frames are cut inside their headers");
    case Kind::other:
      if (builder.samples_neighbour(packet)) {
        constexpr size_t kPorts = 8;
        kept = std::min(kept, static_cast<size_t>(packet.payload.data() - frame.bytes.data()) + kPorts);
        break;
      }
      if (wire::is_supported(frame.link)) return;
      ++unsupported_[frame.link];
      return builder.note_unreadable(time, at, "frames are of a link type that mcscope does not read");
    case Kind::event: return add_event(route, frame, packet, time);
    case Kind::rdma_unicast:
      if (is_message(packet))
        builder.data->add(builder.data->target_of(packet, time, at, route.device), decoded.message, time, at);
      if (!builder.samples_unicast(packet)) return;
      kept = std::min<size_t>(kept, 256);
      break;
    default: digest.sample_control(packet, time);
  }
  const auto sent = std::max(frame.wire_length, static_cast<uint32_t>(frame.bytes.size()));
  log_control(
      digest.control,
      {time, frame.number, static_cast<uint32_t>(kept), sent, frame.link, frame.direction, route.tapped},
      frame.bytes.data());
}

bool FileDigester::add_stored(const wire::ReadFrame& frame, const wire::Packet& packet,
                              const std::vector<wire::InterfaceInfo>& interfaces) {
  const auto event = wire::Event::parse(packet.payload);
  const auto part = event ? event->as<wire::DigestPart>() : std::nullopt;
  if (!part) return false;
  if (!stored_) stored_ = std::make_unique<StoredDigests>(id_, file_, options_, spool_);
  stored_->add(*part, frame, bounded(frame.time), interfaces[frame.interface]);
  ++stored_frames_;
  return true;
}

Digest& FileDigester::restore_recording(uint32_t interface) {
  RecordingBuilder& builder = new_builder();
  builder.finish();
  builder.digest.interfaces = {interface};
  interface_count_ = std::max<size_t>(interface_count_, interface + 1);
  return builder.digest;
}

void FileDigester::restore(const Restored& totals) {
  packets_ = totals.packets;
  restored_malformed_ = totals.malformed;
  cut_short_ = totals.cut_short;
  flattened_ = totals.flattened;
  card_ports_ = totals.card_ports;
  faults_ = totals.problems;
}

std::vector<FileDigester*> FileDigester::stored_captures() const {
  std::vector<FileDigester*> all;
  for (size_t index = 0; stored_ && index < stored_->captures().size(); ++index)
    all.push_back(stored_->captures()[index].get());
  return all;
}

void FileDigester::add_event(Route& route, const wire::ReadFrame& frame, const wire::Packet& packet,
                             Time time) {
  const auto event = wire::Event::parse(packet.payload);
  if (!event) {
    const bool cut = packet.payload.size() < packet.payload_length;
    if (!wire::Event::is_ours(packet.payload)) return;
    ++(cut ? truncated_ : malformed_);
    route.builder->digest.records_lost = true;
    return;
  }
  const FrameRef at{id_, frame.number};
  if (auto start = event->as<wire::CaptureStart>()) {
    RecordingBuilder* const before = route.builder;
    if (before->digest.start) {  // files were joined end to end
      RecordingBuilder& after = new_builder();
      after.digest.interfaces = before->digest.interfaces;
      for (Route& other : routes_) other.builder = other.builder == before ? &after : other.builder;
      for (auto& [label, builder] : builders_by_label_) builder = builder == before ? &after : builder;
      time = bounded(frame.time);
    }
    Digest& digest = route.builder->digest;
    if (start->counts_drops) digest.drops = digest.drops.value_or(0);
    digest.vouched = {time, time};
    digest.start = std::move(start);
    is_ours_ = true;
    ++epoch_;
  }
  RecordingBuilder& builder = *route.builder;
  Digest& digest = builder.digest;
  if (const auto batch = event->as<wire::MessageBatch>()) return builder.data->add(*batch, time, at);
  if (const auto progress = event->as<wire::CaptureProgress>()) {
    digest.vouched.to = std::max(digest.vouched.to, time);
    digest.closed = progress->final;
    return;
  }
  if (const auto step = event->as<wire::ClockStep>()) {
    builder.steps =
        std::clamp(builder.steps + std::clamp(step->step, kAlways, kForever), kAlways / 4, kForever / 4);
  } else if (const auto drops = event->as<wire::CaptureDrops>()) {
    // The agent repeats this one for as long as it holds, so it outlasts a file that was not closed.
    const Duration ahead = drops->reason.starts_with(wire::kPortMissed) ? 2 * kSecond : 0;
    const Interval when{time - std::clamp<Duration>(drops->age, 0, std::max<Time>(time, 0)), time + ahead};
    if (drops->reason != wire::CaptureDrops::kLinkDown)
      builder.note_blind({when, drops->count, printable(drops->reason), at});
  } else if (const auto address = event->as<wire::PortAddress>()) {
    digest.addresses.push_back(*address);
  }
  const auto size = static_cast<uint32_t>(frame.bytes.size());
  log_control(digest.control, {time, frame.number, size, size, frame.link, frame.direction, false},
              frame.bytes.data());
}

void FileDigester::note_end(const wire::CaptureReader& reader, bool following) {
  const std::string cut = following ? "" : reader.cut();
  cut_short_ = !cut.empty();
  faults_ = reader.damage();
  if (cut_short_) faults_.push_back(cut + "; analysed up to there");
  interface_count_ = reader.interfaces().size();
  if (stored_) stored_->note_end(following);
  // An empty capture is still a point, also as a part of a merged file.
  for (const wire::InterfaceInfo& info : reader.interfaces()) {
    if (following || stored_ || info.description != std::string(wire::pcapng::kRecordingPrefix) + info.name)
      continue;
    RecordingBuilder*& builder =
        builders_by_label_[fmt::format("section {} {}", info.section, info.description)];
    if (builder == nullptr && tap_routes_.empty()) (builder = &new_builder())->digest.label = info.name;
  }
  if (builders_.empty() && !stored_ && !following) new_builder();

  for (const auto& builder : builders_) {
    Digest& digest = builder->digest;
    if (!following) builder->finish();
    if (digest.start) {
      if (digest.closed || following || cut_short_) continue;
      cut_short_ = true;
      faults_.emplace_back(
          "the recording was not closed: it was killed, cut or is still running; analysed up to there");
      continue;
    }
    std::optional<uint64_t> dropped;
    for (const uint32_t index : digest.interfaces) {
      const wire::InterfaceInfo& info = reader.interfaces()[index];
      if (info.dropped) dropped = dropped.value_or(0) + *info.dropped;
      // editcap shifts and cuts packets but not statistics, so times that do not frame the packets are stale.
      if (info.start && info.end && *info.start <= digest.frames.from &&
          digest.frames.to <= *info.end + kSecond) {
        digest.vouched = {*info.start, *info.end};
      }
    }
    if (dropped > digest.drops.value_or(0)) {
      builder->note_blind({digest.watched(),
                           *dropped - digest.drops.value_or(0),
                           "the capture dropped packets, and does not say when",
                           {id_, 0}});
    }
    if (dropped) digest.drops = digest.drops.value_or(0);
  }
  if (!tap_routes_.empty()) share_among_tap_ports();
}

Input FileDigester::summary() const {
  Input input{.path = file_.path,
              .packets = packets_,
              .malformed = malformed_ + restored_malformed_,
              .cut_short = cut_short_,
              .flattened = flattened_,
              .digest = stored_ != nullptr};
  uint64_t digested = 0;
  for (const FileDigester* capture : stored_captures()) {
    const Input part = capture->summary();
    digested += part.packets;
    input.malformed += part.malformed;
    input.cut_short |= part.cut_short;
    input.flattened |= part.flattened;
  }
  input.packets += std::max(digested, stored_frames_) - stored_frames_;
  for (const Digest* digest : digests()) {
    if (digest->drops) input.capture_drops = input.capture_drops.value_or(0) + *digest->drops;
  }
  return input;
}

std::vector<std::string> FileDigester::problems() const {
  std::vector<std::string> texts = faults_;
  if (malformed_ > too_deep_) {
    texts.push_back(counted(malformed_ - too_deep_, "frame has", "frames have") +
                    " headers that contradict each other; left out");
  }
  if (too_deep_ != 0) {
    texts.push_back(fmt::format("{} in more than the limit of {} tunnels; left out",
                                counted(too_deep_, "frame lies", "frames lie"), wire::kMaxTunnelDepth));
  }
  if (truncated_ != 0) {
    texts.push_back(counted(truncated_, "frame is", "frames are") +
                    " cut inside the headers; left out (capture with a snap length of 96 or more)");
  }
  for (const auto& [link, count] : unsupported_) {
    texts.push_back(fmt::format("{} of link type {}, which mcscope does not read; left out",
                                counted(count, "frame is", "frames are"), static_cast<int>(link)));
  }
  return texts;
}

std::vector<std::string> FileDigester::warnings() const {
  std::vector<std::string> texts = problems();
  for (const FileDigester* capture : stored_captures()) {
    const std::string name = std::filesystem::path(capture->file_.path).filename();
    for (const std::string& text : capture->problems())
      texts.push_back(capture->file_.path == file_.path ? text : fmt::format("in {}: {}", name, text));
  }
  for (std::string& text : texts) text = fmt::format("{}: {}", printable(file_.path), text);
  return texts;
}

void FileDigester::change_digests(const std::function<void(Digest&)>& change) {
  for (const auto& builder : builders_) change(builder->digest);
  for (FileDigester* capture : stored_captures()) capture->change_digests(change);
}

std::vector<const Digest*> FileDigester::digests() const {
  std::vector<const Digest*> all;
  for (const auto& [capture, digest] : recordings()) all.push_back(digest);
  return all;
}

std::vector<std::pair<const FileDigester*, const Digest*>> FileDigester::recordings() const {
  std::vector<std::pair<const FileDigester*, const Digest*>> all;
  for (const auto& builder : builders_) all.emplace_back(this, &builder->digest);
  for (const FileDigester* capture : stored_captures())
    std::ranges::copy(capture->recordings(), std::back_inserter(all));
  return all;
}

}  // namespace mcscope::analyzer
