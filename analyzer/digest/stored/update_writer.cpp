#include "analyzer/digest/stored/update_writer.hpp"

#include "wire/events/digest.hpp"
#include "wire/fingerprint.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::analyzer {

UpdateWriter::UpdateWriter(Buffer& out, uint32_t interface, std::string_view name)
    : out_(out),
      interface_(interface),
      id_(static_cast<uint32_t>(XXH3_64bits_withSeed(name.data(), name.size(), interface))) {
  wire::pcapng::append_interface(out, {.name = "mcscope digest"});
}

void UpdateWriter::append(Bytes update, Time now) {
  while (!update.empty()) {
    const Bytes part = update.first(std::min(update.size(), wire::DigestPart::kMaxData));
    update = update.subspan(part.size());
    const auto checksum = static_cast<uint32_t>(XXH3_64bits(part.data(), part.size()));
    const Buffer frame = wire::event_frame(wire::DigestPart{
        kDigestVersion, id_, serial_++, !update.empty(), checksum, {part.begin(), part.end()}});
    wire::pcapng::append_packet(out_, interface_, {.bytes = frame, .time = now});
  }
}

}  // namespace mcscope::analyzer
