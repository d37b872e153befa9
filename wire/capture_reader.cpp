#include "wire/capture_reader.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "wire/capture_parser.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::wire {
namespace {

std::unique_ptr<CaptureParser> parser_for(std::unique_ptr<ByteStream> stream) {
  const Bytes start = stream->peek(CaptureParser::kFileHeaderSize);
  if (!CaptureReader::recognises(start)) {
    const std::string fault = start.empty() ? stream->fault() : "";
    throw Error(fmt::format("{}: not a pcap or pcapng capture: {}", stream->name(),
                            fault.empty() ? "it is " + describe_content(stream->peek(512)) : fault));
  }
  if (start.size() < CaptureParser::kFileHeaderSize) {
    throw Error(
        fmt::format("{}: the capture ends at byte {}, inside its header", stream->name(), start.size()));
  }
  if (load<uint32_t>(start.data()) == pcapng::kSectionBlock) return make_pcapng_parser(std::move(stream));
  return make_pcap_parser(std::move(stream));
}

}  // namespace

CaptureReader::CaptureReader(const std::string& path) : CaptureReader(std::make_unique<ByteStream>(path)) {}
CaptureReader::CaptureReader(std::unique_ptr<ByteStream> stream) : parser_(parser_for(std::move(stream))) {}
CaptureReader::CaptureReader(CaptureReader&&) noexcept = default;
CaptureReader::~CaptureReader() = default;

bool CaptureReader::recognises(Bytes start) {
  if (start.size() < 4) return false;
  const auto magic = load<uint32_t>(start.data());
  // A pcapng file's first four bytes are line ends, as a text's may be.
  if (magic == pcapng::kSectionBlock) return start.size() < 12 || !looks_like_text(start.first(12));
  return is_pcap_magic(magic) || is_pcap_magic(be32(start.data()));
}

const ReadFrame* CaptureReader::next() { return parser_->next(); }
void CaptureReader::next_batch(FrameBatch& batch, uint64_t most) { parser_->next_batch(batch, most); }
const std::vector<InterfaceInfo>& CaptureReader::interfaces() const { return parser_->interfaces(); }
std::string CaptureReader::cut() const { return parser_->cut(); }
const std::vector<std::string>& CaptureReader::damage() const { return parser_->damage(); }
uint64_t CaptureReader::consumed() const { return parser_->consumed(); }
Bookmark CaptureReader::bookmark() const { return parser_->bookmark(); }
void CaptureReader::seek(const Bookmark& bookmark) { parser_->seek(bookmark); }

}  // namespace mcscope::wire
