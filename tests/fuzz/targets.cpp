// An input is a list of pieces, files or frames, with a separator between them: unlike a length, a separator
// survives the insertion and removal of bytes. seeds.py writes the same layout.
#include "tests/fuzz/targets.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "analyzer/domains/domains.hpp"
#include "analyzer/engine.hpp"
#include "analyzer/input/inputs.hpp"
#include "analyzer/report/terminal.hpp"
#include "base/descriptor.hpp"
#include "wire/byte_stream.hpp"
#include "wire/event.hpp"
#include "wire/events/delivery.hpp"
#include "wire/flow_control.hpp"
#include "wire/icrc.hpp"
#include "wire/igmp.hpp"
#include "wire/mad/counters.hpp"
#include "wire/mad/rmpp.hpp"
#include "wire/mad/smp.hpp"
#include "wire/mad_keys.hpp"
#include "wire/pim.hpp"

namespace mcscope::fuzz {
namespace {

namespace mad = wire::mad;
using analyzer::Analysis;
using analyzer::Engine;
using wire::LinkType;

std::vector<Bytes> pieces_of(Bytes input) {
  constexpr std::string_view kSeparator = "\xf5<>\xf5";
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
  for (const auto& row : analysis.rows) {
    if (row.sent != row.received + row.missing + row.not_member + row.unknown)
      throw std::logic_error("a row of the ledger does not add up");
  }
}

template <class Fill>
void analyse(const analyzer::Options& options, Fill fill) {
  std::shared_ptr<const Analysis> analysis;
  try {
    Engine engine(options);
    analyzer::Progress progress;
    fill(engine);
    engine.read(progress);
    analysis = engine.conclude(progress);
  } catch (const Error&) {
    return;
  }
  report(*analysis);
}

void analyse_files(Bytes input) {
  constexpr size_t kMostFiles = 8;
  std::vector<Descriptor> files;
  std::vector<std::string> arguments;
  for (const Bytes piece : pieces_of(input)) {
    if (files.size() == kMostFiles) break;
    const int file = files.emplace_back(memfd_create("input", MFD_CLOEXEC)).get();
    if (write(file, piece.data(), piece.size()) != static_cast<ssize_t>(piece.size()))
      throw os_error("a file in memory");
    arguments.push_back("/proc/self/fd/" + std::to_string(file));
  }
  analyse({}, [&](Engine& engine) { engine.open(arguments); });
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
  for (const Bytes piece : pieces_of(input)) {
    read_and_come_back(piece);
    read_in_batches(piece);
  }
  if (depth == Depth::analysis) analyse_files(input);
}

void fuzz_text(Bytes input, Depth depth) {
  if (depth == Depth::analysis) return analyse_files(input);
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
constexpr uint8_t kWrapped = 0x20;  // the piece holds only a MAD or a record, and gets its headers here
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

void parse_frame(const wire::Frame& frame, mad::Reassembly& table) {
  Buffer copy(frame.bytes.begin(), frame.bytes.end());
  wire::Frame own = frame;
  own.bytes = copy;
  const wire::Packet packet = wire::decode(own);
  if (wire::check_icrc(packet) != wire::check_icrc(packet, wire::Crc::portable))
    throw std::logic_error("the two ways to check an ICRC disagree");
  switch (packet.kind) {
    case wire::Kind::mad:
      parse_mad(packet.payload, table);
      wire::blank_keys(copy, packet);
      break;
    case wire::Kind::igmp:
    case wire::Kind::mld: wire::parse_group_message(packet); break;
    case wire::Kind::pim: wire::parse_pim_requests(packet); break;
    case wire::Kind::pause: wire::decode_pause(packet.payload); break;
    case wire::Kind::lldp: wire::decode_dcbx(packet.payload); break;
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

void add_frame(Engine& engine, analyzer::InputId input, uint64_t number, const wire::Frame& frame,
               bool tapped) {
  const auto link =
      static_cast<uint32_t>(std::find(kLinks.begin(), kLinks.end(), frame.link) - kLinks.begin());
  engine.add_frame(
      input, number, link * 2 + (tapped ? 1 : 0),
      {.link = frame.link, .name = tapped ? "port (tapped)" : "port", .description = "mcscope: port"}, frame);
}

analyzer::Options options_of(uint8_t flags) {
  analyzer::Options options{.assume_contiguous = (flags & 1) != 0, .same_clock = (flags & 2) != 0};
  if ((flags & 4) != 0) options.lossless_priorities = {0, 3};
  constexpr std::array kSequences = {"", "0:8", "2:1:le", "moldudp64"};
  if (const size_t choice = flags >> 3 & 3)
    options.sequences = {analyzer::SequenceRule::parse(kSequences[choice])};
  return options;
}

// The first byte chooses the options.
void fuzz_frames(Bytes input, Depth depth, const Wrapping* wrapping) {
  if (input.empty()) return;
  std::vector<Bytes> pieces = pieces_of(input.subspan(1));
  std::erase_if(pieces, [](Bytes piece) { return piece.size() < kFrameHeader; });
  mad::Reassembly table;
  for (const Bytes piece : pieces)
    with_frame(piece, wrapping, [&](const wire::Frame& frame) { parse_frame(frame, table); });
  if (depth == Depth::parser) return;
  analyse(options_of(input[0]), [&](Engine& engine) {
    for (int point = 0; point <= kPointBits; ++point) {
      analyzer::InputId id = 0;
      uint64_t number = 0;
      for (const Bytes piece : pieces) {
        if ((piece[0] & kPointBits) != point) continue;
        if (number == 0) id = engine.add_input("h" + std::to_string(point));
        with_frame(piece, wrapping, [&](const wire::Frame& frame) {
          add_frame(engine, id, ++number, frame, (piece[0] & kTapped) != 0);
        });
      }
    }
  });
}

}  // namespace

Target target_named(std::string_view name) {
  static constexpr Wrapping kMads{LinkType::infiniband, mad_frame};
  static constexpr Wrapping kRecords{LinkType::ethernet, record_frame};
  if (name == "files") return fuzz_files;
  if (name == "text") return fuzz_text;
  if (name == "packets") return [](Bytes input, Depth depth) { fuzz_frames(input, depth, nullptr); };
  if (name == "mads") return [](Bytes input, Depth depth) { fuzz_frames(input, depth, &kMads); };
  if (name == "events") return [](Bytes input, Depth depth) { fuzz_frames(input, depth, &kRecords); };
  return nullptr;
}

}  // namespace mcscope::fuzz
