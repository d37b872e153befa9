#include "wire/feeds/protocol.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::wire::feeds {
namespace {

std::optional<Field> parse_field(std::string_view text) {
  const auto parts = split(text, ':');
  const bool order_known = parts.size() == 2 || (parts.size() == 3 && (parts[2] == "le" || parts[2] == "be"));
  if (!order_known) return std::nullopt;
  const auto offset = parse_number(parts[0]);
  const auto width = parse_number(parts[1]);
  if (!offset || !width || *offset > 65'000 || *width < 1 || *width > 8) return std::nullopt;
  return Field{static_cast<uint16_t>(*offset), static_cast<uint8_t>(*width), parts.back() == "le"};
}

[[noreturn]] void refuse_protocol(std::string_view text) {
  std::string names;
  for (const Protocol& protocol : protocols()) names += fmt::format(", {}", protocol.name);
  throw Error(fmt::format(
      "--sequence: '{}' is neither a protocol (none{}) nor OFFSET:WIDTH[:le][,count=OFFSET:WIDTH[:le]]"
      "[,session=OFFSET:WIDTH], in bytes with a width of 1 to 8 (a count's: 1 to 4)",
      printable(text), names));
}

}  // namespace

uint32_t Protocol::number_bits() const { return shares_numbers() ? std::min(number.width * 8U, 63U) : 32; }

bool Protocol::fits(const Datagram& datagram) const {
  const Reading reading = read(datagram);
  if (reading.role == Role::foreign || reading.role == Role::cut) return false;
  constexpr Time kYear2001 = 978'307'200 * kSecond;
  constexpr Time kYear2100 = 4'102'444'800 * kSecond;
  if (sent.whole && (reading.sent < kYear2001 || reading.sent > kYear2100)) return false;
  if (sent.fraction && sent.fraction.in(datagram.held) * sent.fraction_unit >= kSecond) return false;
  if (blocks.size) {
    uint64_t at = blocks.start;
    uint32_t messages = 0;
    for (; at + blocks.size.end() <= datagram.held.size(); ++messages) {
      const uint64_t size = blocks.size.in(datagram.held.subspan(at)) + blocks.extra;
      if (size < blocks.size.end()) return false;
      at += size;
    }
    if (at > datagram.length || (datagram.whole() && at != datagram.length)) return false;
    const uint32_t said = reading.role == Role::end ? 0 : reading.count;
    if (count && (at == datagram.length ? messages != said : messages >= said)) return false;
  }
  return confirm == nullptr || confirm(datagram);
}

Bytes Protocol::first_message(const Datagram& datagram) const {
  if (!blocks.size || blocks.start + blocks.size.end() > datagram.held.size()) return {};
  const Bytes rest = datagram.held.subspan(blocks.start);
  const uint64_t size = blocks.size.in(rest) + blocks.extra;
  return size <= rest.size() ? rest.first(size) : Bytes{};
}

Protocol parse_protocol(std::string_view text) {
  const auto known = std::ranges::find(protocols(), text, &Protocol::name);
  if (known != protocols().end()) return *known;
  Protocol protocol{.name = "custom", .title = "the --sequence field"};
  for (std::string_view part : split(text, ',')) {
    Field* field = &protocol.number;
    if (protocol.number) {
      field = part.starts_with("count=")     ? &protocol.count
              : part.starts_with("session=") ? &protocol.session
                                             : nullptr;
      part.remove_prefix(part.find('=') + 1);
    }
    const auto parsed = parse_field(part);
    if (field == nullptr || *field || !parsed || (field == &protocol.count && parsed->width > 4))
      refuse_protocol(text);
    *field = *parsed;
    protocol.header = std::max(protocol.header, field->end());
  }
  return protocol;
}

}  // namespace mcscope::wire::feeds
