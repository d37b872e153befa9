// An input is a list of pieces, files or frames, with a separator between them: unlike a length, a separator
// survives the insertion and removal of bytes. seeds.py writes the same layout.
#include "tests/fuzz/targets.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "analyzer/anonymize/anonymize.hpp"
#include "analyzer/digest_files.hpp"
#include "analyzer/domains/domains.hpp"
#include "analyzer/engine.hpp"
#include "analyzer/input/inputs.hpp"
#include "analyzer/live/live_analysis.hpp"
#include "analyzer/report/terminal.hpp"
#include "base/descriptor.hpp"
#include "base/output.hpp"
#include "wire/archive.hpp"
#include "wire/byte_stream.hpp"
#include "wire/event.hpp"
#include "wire/events/delivery.hpp"
#include "wire/events/digest.hpp"
#include "wire/feeds/header_keeper.hpp"
#include "wire/feeds/recognition.hpp"
#include "wire/feeds/tracker.hpp"
#include "wire/fingerprint.hpp"
#include "wire/flow_control.hpp"
#include "wire/icrc.hpp"
#include "wire/igmp.hpp"
#include "wire/lldp.hpp"
#include "wire/mad/counters.hpp"
#include "wire/mad/rmpp.hpp"
#include "wire/mad/smp.hpp"
#include "wire/mad_keys.hpp"
#include "wire/pcapng.hpp"
#include "wire/pim.hpp"

namespace mcscope::fuzz {
namespace {

namespace mad = wire::mad;
using analyzer::Analysis;
using analyzer::Engine;
using wire::LinkType;

constexpr std::string_view kSeparator = "\xf5<>\xf5";

std::vector<Bytes> pieces_of(Bytes input) {
  const std::string_view text(reinterpret_cast<const char*>(input.data()), input.size());
  std::vector<Bytes> pieces;
  for (size_t from = 0; from < text.size();) {
    const size_t to = std::min(text.find(kSeparator, from), text.size());
    pieces.push_back(input.subspan(from, to - from));
    from = to + kSeparator.size();
  }
  return pieces;
}

void report(const Analysis& analysis) {
  analyzer::text_report(analysis, {});
  analyzer::timeline_report(analysis, {});
  analyzer::json_report(analysis);
  analyzer::csv_report(analysis);
  analyzer::html_report(analysis);
  if (!analysis.streams.empty()) {
    const auto journeys = analyzer::trace(analysis, 0, {.index = 0});
    analyzer::journey_report(analysis, journeys, {});
    analyzer::journey_json(analysis, journeys);
  }
}

void check(const Analysis& analysis, Depth depth) {
  for (const auto& row : analysis.rows) {
    if (row.sent != row.received + row.missing + row.not_member + row.unknown)
      throw std::logic_error(fmt::format("a row of the ledger does not add up: {} is not {} + {} + {} + {}",
                                         row.sent, row.received, row.missing, row.not_member, row.unknown));
  }
  if (depth == Depth::reports) report(analysis);
}

// Null if the input was refused.
template <class Fill>
std::shared_ptr<const Analysis> analyse(const analyzer::Options& options, Depth depth, Fill fill) {
  std::shared_ptr<const Analysis> analysis;
  try {
    Engine engine(options);
    analyzer::Progress progress;
    fill(engine);
    engine.read(progress);
    analysis = engine.conclude(progress);
  } catch (const Error&) {
    return nullptr;
  }
  check(*analysis, depth);
  return analysis;
}

class FilesInMemory {
 public:
  void add(Bytes contents) {
    write_all(files_.emplace_back(memfd_create("input", MFD_CLOEXEC)), contents, "a file in memory");
    paths_.push_back("/proc/self/fd/" + std::to_string(files_.back().get()));
  }
  void extend(size_t index, Bytes more) { write_all(files_[index], more, "a file in memory"); }
  const std::vector<std::string>& paths() const { return paths_; }
  std::shared_ptr<const Analysis> analysis(const analyzer::Options& options, Depth depth) const {
    return analyse(options, depth, [&](Engine& engine) { engine.open(paths_); });
  }

 private:
  std::vector<Descriptor> files_;
  std::vector<std::string> paths_;
};

constexpr size_t kMostFiles = 8;

// As the window follows files that grow, with a watermark after each reading.
void follow(std::vector<Bytes> contents) {
  constexpr size_t kParts = 3;
  contents.resize(std::min(contents.size(), kMostFiles));
  const auto part = [](Bytes whole, size_t index) {
    return whole.first(whole.size() * (index + 1) / kParts).subspan(whole.size() * index / kParts);
  };
  FilesInMemory files;
  for (const Bytes whole : contents) files.add(part(whole, 0));
  analyse({.frames_per_pass = 1}, Depth::analysis, [&](Engine& engine) {
    engine.open(files.paths());
    for (size_t index = 1; index < kParts; ++index) {
      analyzer::Progress progress;
      engine.read(progress, true);
      for (size_t file = 0; file < contents.size(); ++file) files.extend(file, part(contents[file], index));
    }
  });
}

void analyse_files(Bytes input, Depth depth) {
  FilesInMemory files;
  for (const Bytes piece : pieces_of(input)) {
    if (files.paths().size() < kMostFiles) files.add(piece);
  }
  files.analysis({}, depth);
}

// As the window does when it shows a packet.
void read_and_come_back(Bytes file) {
  try {
    wire::CaptureReader reader(std::make_unique<wire::ByteStream>("input", file));
    wire::Bookmark last = reader.bookmark();
    for (wire::Bookmark next = last; reader.next() != nullptr; next = reader.bookmark()) last = next;
    reader.seek(last);
    reader.next();
  } catch (const Error&) {
    return;
  }
}

void read_in_batches(Bytes file) {
  try {
    wire::CaptureReader batches(std::make_unique<wire::ByteStream>("input", file));
    wire::CaptureReader singles(std::make_unique<wire::ByteStream>("input", file));
    wire::FrameBatch batch;
    for (batches.next_batch(batch); !batch.frames.empty(); batches.next_batch(batch)) {
      for (const wire::ReadFrame& frame : batch.frames) {
        const wire::ReadFrame* single = singles.next();
        if (single == nullptr || single->time != frame.time || single->after_damage != frame.after_damage ||
            !std::ranges::equal(single->bytes, frame.bytes))
          throw std::logic_error("a batch holds another frame than next() gives");
      }
    }
    if (singles.next() != nullptr) throw std::logic_error("the batches end early");
  } catch (const Error&) {
    return;
  }
}

void fuzz_files(Bytes input, Depth depth) {
  if (depth != Depth::parser) analyse_files(input, depth);
  if (depth == Depth::analysis) return;
  if (depth == Depth::reports) follow(pieces_of(input));
  for (const Bytes piece : pieces_of(input)) {
    read_and_come_back(piece);
    read_in_batches(piece);
  }
}

void fuzz_archives(Bytes input, Depth depth) {
  FilesInMemory file;
  file.add(input);
  if (depth != Depth::parser) return static_cast<void>(file.analysis({}, depth));
  try {
    wire::ByteStream stream(file.paths()[0]);
    if (!wire::Archive::recognises(stream.peek(512))) return;
    const auto archive = wire::Archive::open(stream);
    for (const auto& [name, member] : archive->members()) {
      wire::ByteStream contents(stream.name() + "/" + name);
      while (const size_t size = contents.peek(1).size()) contents.skip(size);
    }
  } catch (const Error&) {
    return;
  }
}

void fuzz_text(Bytes input, Depth depth) {
  if (depth != Depth::parser) return analyse_files(input, depth);
  try {
    wire::ByteStream stream("input", input);
    if (const auto text = analyzer::read_text(stream)) analyzer::text_format_of(*text);
  } catch (const Error&) {
    return;
  }
}

// A frame's piece starts with flags, a link type, how many bytes were cut off, and a time.
constexpr size_t kFrameHeader = 11;
constexpr uint8_t kPointBits = 0x03;
constexpr uint8_t kDirectionShift = 2;
constexpr uint8_t kTapped = 0x10;
constexpr uint8_t kWrapped =
    0x20;  // the piece holds only a MAD, a record or a payload, and gets headers here
constexpr std::array kLinks = {
    LinkType::ethernet, LinkType::infiniband, LinkType::erf,  LinkType::ipoib,  LinkType::linux_cooked,
    LinkType::null,     LinkType::ipv4,       LinkType::ipv6, LinkType::raw_ip, LinkType::linux_cooked2};

struct Wrapping {
  LinkType link;
  Buffer (*frame)(Bytes content);
};

// The content is a DLID, an SLID and the MAD less its trailing zeros.
Buffer mad_frame(Bytes content) {
  constexpr size_t kLids = 4;
  constexpr size_t kHeaders = 28;  // LRH, BTH and DETH
  if (content.size() < kLids + 2) return {};
  const Bytes mad = content.subspan(kLids);
  const size_t words = (kHeaders + std::max(mad.size(), wire::kMadSize) + 3) / 4 + 1;
  const bool subnet_management = (mad[1] & 0x7f) == 1;
  Buffer frame(words * 4 + 2);
  frame[0] = subnet_management ? 0xf0 : 0;
  frame[1] = 2;
  put_be16(&frame[2], be16(content.data()));
  put_be16(&frame[4], static_cast<uint16_t>(words));
  put_be16(&frame[6], be16(&content[2]));
  frame[8] = 0x64;
  put_be16(&frame[10], 0xffff);
  frame[15] = frame[27] = subnet_management ? 0 : 1;
  std::copy(mad.begin(), mad.end(), &frame[kHeaders]);
  return frame;
}

// The content is a type and the fields.
Buffer record_frame(Bytes content) {
  if (content.size() < 2) return {};
  Buffer frame = wire::event_frame(be16(content.data()), [](wire::FieldVisitor&) {});
  put_be16(&frame[frame.size() - 2], static_cast<uint16_t>(content.size() - 2));
  append(frame, content.subspan(2));
  return frame;
}

// The content is the last byte of a group, and the payload of a UDP datagram to it.
Buffer feed_frame(Bytes content) {
  constexpr size_t kHeaders = 28;
  if (content.empty()) return {};
  const size_t size = kHeaders + content.size() - 1;
  Buffer frame{0x45, 0, 0,   0, 0, 0,          0,    0, 64,   17,   0, 0, 10, 0,
               0,    1, 239, 1, 1, content[0], 0x80, 0, 0x13, 0x89, 0, 0, 0,  0};
  put_be16(&frame[2], static_cast<uint16_t>(size));
  put_be16(&frame[24], static_cast<uint16_t>(size - 20));
  append(frame, content.subspan(1));
  return frame;
}

// What the parsers carry from one frame to the next.
struct Parsers {
  mad::Reassembly table;
  wire::feeds::CounterFinder counter;
  std::optional<wire::feeds::Tracker> tracker;
};

void parse_feed(const wire::Packet& packet, Time time, Parsers& parsers) {
  const wire::feeds::Datagram datagram = wire::feeds::datagram_of(packet);
  static wire::feeds::HeaderKeeper keeper;  // its table takes longer to make than a run
  keeper.header_of(packet);
  if (parsers.counter.add(datagram.held)) parsers.counter.field();
  const auto* protocol = wire::feeds::first_fit(datagram);
  if (protocol != nullptr && !parsers.tracker) parsers.tracker.emplace(*protocol);
  if (!parsers.tracker) return;
  parsers.tracker->follow(datagram, time, wire::fingerprint_of(datagram.held).body);
  parsers.tracker->convincing();
}

void parse_mad(Bytes bytes, mad::Reassembly& table) {
  const auto header = mad::Header::parse(bytes);
  if (!header) return;
  mad::PortCounters::parse(*header, bytes);
  if (const auto smp = mad::Smp::parse(*header, bytes)) {
    mad::PortInfo::parse(smp->data);
    mad::PkeyBlock::parse(header->modifier, smp->data);
    mad::SlToVl::parse(header->modifier, smp->data);
    mad::MftBlock::parse(header->modifier, smp->data);
    mad::node_description(smp->data);
  }
  if (const auto message = mad::SaMessage::parse(bytes)) {
    mad::Notice::parse(message->data);
    if (!table.add(*message)) return;
    mad::records_of<mad::McMember>(table.data(), message->record_stride);
    mad::records_of<mad::PathRecord>(table.data(), message->record_stride);
    table = {};
  }
}

void parse_record(Bytes payload) {
  const auto event = wire::Event::parse(payload);
  if (!event) return;
  for (const wire::EventType& known : wire::event_types()) {
    if (known.type == event->type()) event->read(known.fields);
  }
  if (const auto batch = event->as<wire::MessageBatch>()) {
    for (size_t index = 0; index < batch->size(); ++index) batch->entry(index);
  }
}

void parse_frame(const wire::Frame& frame, Parsers& parsers) {
  Buffer copy(frame.bytes.begin(), frame.bytes.end());
  wire::Frame own = frame;
  own.bytes = copy;
  const wire::Packet packet = wire::decode(own);
  if (wire::check_icrc(packet) != wire::check_icrc(packet, wire::Crc::portable))
    throw std::logic_error("the two ways to check an ICRC disagree");
  switch (packet.kind) {
    case wire::Kind::mad:
      parse_mad(packet.payload, parsers.table);
      wire::blank_keys(copy, packet);
      break;
    case wire::Kind::igmp:
    case wire::Kind::mld: wire::parse_group_message(packet); break;
    case wire::Kind::pim: wire::parse_pim_requests(packet); break;
    case wire::Kind::pause: wire::decode_pause(packet.payload); break;
    case wire::Kind::lldp: wire::decode_dcbx(packet.payload), wire::decode_lldp_sender(packet.payload); break;
    case wire::Kind::rdma_multicast:
    case wire::Kind::udp_multicast: parse_feed(packet, frame.time, parsers); break;
    case wire::Kind::event: parse_record(packet.payload); break;
    default: break;
  }
}

template <class Use>
void with_frame(Bytes piece, const Wrapping* wrapping, Use use) {
  const bool wrapped = wrapping != nullptr && (piece[0] & kWrapped) != 0;
  const Bytes content = piece.subspan(kFrameHeader);
  const Buffer whole = wrapped ? wrapping->frame(content) : Buffer(content.begin(), content.end());
  // A buffer of just its size, so that reading past the frame is seen.
  const Buffer held(whole.begin(), whole.end() - std::min<ptrdiff_t>(piece[2], std::ssize(whole)));
  use({.bytes = held,
       .wire_length = static_cast<uint32_t>(whole.size()),
       .link = wrapped ? wrapping->link : kLinks[piece[1] % kLinks.size()],
       .direction = static_cast<wire::Direction>((piece[0] >> kDirectionShift & 3) % 3),
       .time = static_cast<Time>(be64(&piece[3]) % kForever)});
}

wire::InterfaceInfo interface_of(Bytes piece, const wire::Frame& frame) {
  return {.link = frame.link,
          .name = (piece[0] & kTapped) != 0 ? "port (tapped)" : "port",
          .description = "mcscope: h" + std::to_string(piece[0] & kPointBits)};
}

uint32_t number_of(const wire::InterfaceInfo& interface) {
  const auto link = static_cast<uint32_t>(std::ranges::find(kLinks, interface.link) - kLinks.begin());
  return link * 2 + (interface.name == "port" ? 0 : 1);
}

analyzer::Options options_of(uint8_t flags) {
  analyzer::Options options{.assume_contiguous = (flags & 1) != 0, .same_clock = (flags & 2) != 0};
  if ((flags & 4) != 0) options.lossless_priorities = {0, 3};
  constexpr std::array kSequences = {"", "0:8", "2:1:le", "moldudp64"};
  if (const size_t choice = flags >> 3 & 3)
    options.sequences = {analyzer::SequenceRule::parse(kSequences[choice])};
  return options;
}

// They follow the first byte, which chooses the options.
std::vector<Bytes> frames_of(Bytes input) {
  std::vector<Bytes> pieces = pieces_of(input.subspan(std::min<size_t>(input.size(), 1)));
  std::erase_if(pieces, [](Bytes piece) { return piece.size() < kFrameHeader; });
  return pieces;
}

void fuzz_frames(Bytes input, Depth depth, const Wrapping* wrapping) {
  const std::vector<Bytes> pieces = frames_of(input);
  if (depth != Depth::analysis) {
    Parsers parsers;
    for (const Bytes piece : pieces)
      with_frame(piece, wrapping, [&](const wire::Frame& frame) { parse_frame(frame, parsers); });
  }
  if (depth == Depth::parser || pieces.empty()) return;
  analyse(options_of(input[0]), depth, [&](Engine& engine) {
    for (int point = 0; point <= kPointBits; ++point) {
      analyzer::InputId id = 0;
      uint64_t number = 0;
      for (const Bytes piece : pieces) {
        if ((piece[0] & kPointBits) != point) continue;
        if (number == 0) id = engine.add_input("h" + std::to_string(point));
        with_frame(piece, wrapping, [&](const wire::Frame& frame) {
          const wire::InterfaceInfo interface = interface_of(piece, frame);
          engine.add_frame(id, ++number, number_of(interface), interface, frame);
        });
      }
    }
  });
}

// The pcapng blocks of one point.
class CaptureWriter {
 public:
  void add(Bytes piece) {
    if (declared_.empty()) wire::pcapng::append_section(blocks_);
    with_frame(piece, nullptr, [&](const wire::Frame& frame) {
      const wire::InterfaceInfo info = interface_of(piece, frame);
      const auto [known, is_new] = declared_.try_emplace(number_of(info), declared_.size());
      if (is_new)
        wire::pcapng::append_interface(
            blocks_, {.link = info.link, .name = info.name, .description = info.description});
      wire::pcapng::append_packet(blocks_, known->second, frame);
    });
  }
  Buffer take() { return std::exchange(blocks_, {}); }

 private:
  Buffer blocks_;
  std::map<uint32_t, uint32_t> declared_;
};

// A file for each point, for what reads its inputs itself.
std::vector<Buffer> contents_of(Bytes input) {
  std::array<CaptureWriter, kPointBits + 1> points;
  for (const Bytes piece : frames_of(input)) points[piece[0] & kPointBits].add(piece);
  std::vector<Buffer> files;
  for (CaptureWriter& point : points) {
    if (Buffer file = point.take(); !file.empty()) files.push_back(std::move(file));
  }
  return files;
}

FilesInMemory captures_of(Bytes input) {
  FilesInMemory files;
  for (const Buffer& file : contents_of(input)) files.add(file);
  return files;
}

// Each point is a stream. A frame's flags may ask for a pass after it, a second or a period later.
void fuzz_watch(Bytes input, Depth depth) {
  constexpr uint8_t kPass = 0x40;
  constexpr uint8_t kMuchLater = 0x80;
  constexpr int kMostPasses = 4;
  const std::vector<Bytes> pieces = frames_of(input);
  if (pieces.empty()) return;
  if (depth == Depth::reports) {
    const std::vector<Buffer> files = contents_of(input);
    follow({files.begin(), files.end()});
  }
  Time now = 1'700'000'000 * kSecond;
  std::shared_ptr<const Analysis> analysis;
  analyzer::LiveAnalysis live(options_of(input[0]), [&] { return now; });
  std::array<CaptureWriter, kPointBits + 1> points;
  std::array<std::function<void(Bytes)>, kPointBits + 1> streams;
  try {
    int passes = 0;
    for (const Bytes piece : pieces) {
      const int point = piece[0] & kPointBits;
      if (!streams[point]) streams[point] = live.add_blocks("h" + std::to_string(point));
      points[point].add(piece);
      streams[point](points[point].take());
      if ((piece[0] & kPass) == 0 || ++passes > kMostPasses) continue;
      now += (piece[0] & kMuchLater) != 0 ? 21 * kSecond : kSecond;
      live.step();
    }
    for (const auto& stream : streams) {
      if (stream) stream({});
    }
    analysis = live.finish().analysis;
  } catch (const Error&) {
    return;
  }
  if (analysis) check(*analysis, Depth::analysis);
}

// Each piece is a recording's number, a time and an update. A checksum would keep any change from the reader.
void fuzz_digests(Bytes input, Depth depth) {
  constexpr size_t kHeader = 9;
  Buffer file;
  wire::pcapng::append_section(file);
  wire::pcapng::append_interface(file, {});
  std::map<uint32_t, uint64_t> serials;
  for (const Bytes piece : pieces_of(input)) {
    if (piece.size() < kHeader || piece.size() > wire::DigestPart::kMaxData) continue;
    const Bytes data = piece.subspan(kHeader);
    const Buffer record = wire::event_frame(
        wire::DigestPart{.version = 1,
                         .recording = piece[0],
                         .serial = serials[piece[0]]++,
                         .checksum = static_cast<uint32_t>(XXH3_64bits(data.data(), data.size())),
                         .data = Buffer(data.begin(), data.end())});
    wire::pcapng::append_packet(file, 0,
                                {.bytes = record, .time = static_cast<Time>(be64(&piece[1]) % kForever)});
  }
  FilesInMemory files;
  files.add(file);
  files.analysis({}, depth);
}

// Empty if the captures were refused.
Buffer digest_of(const FilesInMemory& captures, Bytes input) {
  if (captures.paths().empty()) return {};
  Buffer written;
  try {
    analyzer::Progress progress;
    analyzer::write_digests(analyzer::open_inputs(captures.paths(), analyzer::text_format_of).inputs,
                            {options_of(input[0]).sequences}, progress,
                            [&](Bytes bytes) { append(written, bytes); });
  } catch (const Error&) {
    return {};
  }
  return written;
}

void fuzz_digesting(Bytes input, Depth depth) {
  const FilesInMemory captures = captures_of(input);
  const Buffer written = digest_of(captures, input);
  if (written.empty()) return;
  FilesInMemory digest;
  digest.add(written);
  if (depth != Depth::parser && !digest.analysis({}, depth) && captures.analysis({}, Depth::analysis))
    throw std::logic_error("a digest is refused whose captures are not");
}

void fuzz_anonymizing(Bytes input, Depth /*depth*/) {
  const FilesInMemory captures = captures_of(input);
  const auto analysis =
      captures.paths().empty() ? nullptr : captures.analysis(options_of(input[0]), Depth::analysis);
  try {
    if (analysis) analyzer::anonymized(analysis, {});
  } catch (const Error&) {
    return;
  }
}

}  // namespace

Buffer digests_input_of(Bytes input) {
  const Buffer file = digest_of(captures_of(input), input);
  if (file.empty()) return {};
  Buffer pieces;
  wire::CaptureReader reader(std::make_unique<wire::ByteStream>("digest", Bytes(file)));
  while (const wire::ReadFrame* frame = reader.next()) {
    const auto event = wire::Event::parse(wire::decode(*frame).payload);
    const auto part = event ? event->as<wire::DigestPart>() : std::nullopt;
    if (!part) continue;
    pieces.push_back(static_cast<uint8_t>(part->recording));
    for (int shift = 56; shift >= 0; shift -= 8) pieces.push_back(static_cast<uint8_t>(frame->time >> shift));
    append(pieces, part->data);
    pieces.insert(pieces.end(), kSeparator.begin(), kSeparator.end());
  }
  return pieces;
}

Target target_named(std::string_view name) {
  static constexpr Wrapping kMads{LinkType::infiniband, mad_frame};
  static constexpr Wrapping kRecords{LinkType::ethernet, record_frame};
  static constexpr Wrapping kFeeds{LinkType::ipv4, feed_frame};
  if (name == "archives") return fuzz_archives;
  if (name == "digests") return fuzz_digests;
  if (name == "digesting") return fuzz_digesting;
  if (name == "anonymizing") return fuzz_anonymizing;
  if (name == "feeds") return [](Bytes input, Depth depth) { fuzz_frames(input, depth, &kFeeds); };
  if (name == "watch") return fuzz_watch;
  if (name == "files") return fuzz_files;
  if (name == "text") return fuzz_text;
  if (name == "packets") return [](Bytes input, Depth depth) { fuzz_frames(input, depth, nullptr); };
  if (name == "mads") return [](Bytes input, Depth depth) { fuzz_frames(input, depth, &kMads); };
  if (name == "events") return [](Bytes input, Depth depth) { fuzz_frames(input, depth, &kRecords); };
  return nullptr;
}

}  // namespace mcscope::fuzz
