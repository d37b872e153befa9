// IPoIB's and rdma_cm's messages, from dmesg, syslog or the journal.
#include <algorithm>
#include <cctype>

#include "analyzer/domains/subnet/text/reading.hpp"

namespace mcscope::analyzer::fabric_text {
namespace {

using KernelLine = FabricFacts::KernelLine;

struct KernelMessage {
  std::string_view words;
  KernelLine::Kind kind;
  std::string_view before_error;  // empty if it has none
  bool of_netdev = true;
};

constexpr KernelMessage kKernelMessages[] = {
    {"multicast join failed for", KernelLine::Kind::join_failed, "status"},
    {"couldn't attach QP to multicast group", KernelLine::Kind::attach_failed, {}},
    {"failed to attach to multicast group", KernelLine::Kind::attach_failed, "ret ="},
    {"join completion for", KernelLine::Kind::joined, "(status"},
    {"link becomes ready", KernelLine::Kind::link_ready, {}},
    {"is not found", KernelLine::Kind::no_pkey, {}},
    {"too long to send", KernelLine::Kind::too_long, {}},
    {"MULTICAST_ERROR: failed to join", KernelLine::Kind::join_failed, "status", false},
    {"MULTICAST_ERROR: failed to attach", KernelLine::Kind::attach_failed, "status", false},
    {"RDMA_CM_EVENT_MULTICAST_ERROR", KernelLine::Kind::join_failed, "error:", false}};

const KernelMessage* message_in(std::string_view text) {
  const auto* found = std::ranges::find_if(kKernelMessages, [&](const KernelMessage& each) {
    return text.find(each.words) != std::string_view::npos;
  });
  if (found == std::end(kKernelMessages)) return nullptr;
  const std::string_view also = found->kind == KernelLine::Kind::no_pkey    ? "P_Key 0x"
                                : found->kind == KernelLine::Kind::too_long ? "packet len"
                                                                            : "";
  return text.find(also) != std::string_view::npos ? found : nullptr;
}

// "Oct 23 11:50:01 n17 kernel: [ 41.63] ib0: sendonly "
void read_lead_in(std::string_view text, const Origin& origin, KernelLine& logged) {
  const std::vector<std::string_view> words = words_of(text);
  const auto kernel = std::ranges::find(words, "kernel:");
  const bool from_syslog =
      kernel != words.end() && kernel != words.begin() && kernel[-1].find(':') == std::string_view::npos;
  logged.host = from_syslog ? kernel[-1].substr(0, kernel[-1].find('.')) : origin.host;
  logged.send_only = std::ranges::count(words, "sendonly") != 0;
  const auto netdev =
      std::find_if(words.rbegin(), words.rend(), [](std::string_view word) { return word.ends_with(':'); });
  if (netdev != words.rend() && *netdev != "kernel:") {
    logged.netdev = netdev->substr(0, netdev->size() - 1);
  } else if (!from_syslog) {
    // `dmesg -t` begins with the netdev, which then passed for a host.
    logged.netdev = std::exchange(logged.host, {});
  }
}

// In `shape`, 0 stands for a digit or the blank that pads it, and a for a letter.
bool begins_as(std::string_view text, std::string_view shape) {
  return std::ranges::equal(text.substr(0, shape.size()), shape, [](unsigned char own, char wanted) {
    return wanted == '0'   ? std::isdigit(own) != 0 || own == ' '
           : wanted == 'a' ? std::isalpha(own) != 0
                           : own == static_cast<unsigned char>(wanted);
  });
}

// A log without any of these messages is evidence too.
bool is_stamped(std::string_view text) {
  Scanner scan(text);
  // Those of dmesg -T, -H and --time-format iso.
  for (const char* shape : {"[aaa aaa 00 00:00:00 0000] ", "[aaa00 00:00] ", "0000-00-00T00:00:00,000000"}) {
    if (begins_as(text, shape)) return true;
  }
  return text.find(" kernel: ") != std::string_view::npos ||
         (scan.take("[") && scan.decimal() && scan.take(".") && scan.rest().find(']') == 6);
}

std::optional<int> error_after(std::string_view text, std::string_view before) {
  Scanner scan(text);
  if (!scan.seek(before)) return std::nullopt;
  scan.take("-");
  const auto error = scan.decimal(4095);
  return error ? std::optional(static_cast<int>(*error)) : std::nullopt;
}

}  // namespace

void read_kernel_log(Reading& reading) {
  const std::vector<Line>& lines = reading.lines();
  for (size_t index = 0; index < lines.size(); ++index) {
    const Line& line = lines[index];
    std::string text = line.text;
    const KernelMessage* message = line.prompt ? nullptr : message_in(text);
    // A mail program may have wrapped it, even within the words that tell what it is.
    for (size_t next = index + 1; next < std::min(index + 3, lines.size()) && !line.prompt; ++next) {
      const bool cut =
          message != nullptr
              ? !message->before_error.empty() && !error_after(text, message->before_error)
              : text.ends_with("multicast") || text.ends_with("join") || text.ends_with("failed");
      if (!cut || message_in(lines[next].text) != nullptr) break;
      text += " " + lines[next].text;
      message = message_in(text);
    }
    if (is_stamped(text)) reading.recognise("kernel log");
    if (message == nullptr) continue;

    const size_t start = text.find(message->words);
    KernelLine logged{.line = line.number, .kind = message->kind, .message = text.substr(0, 200)};
    read_lead_in(std::string_view(text).substr(0, start), *line.origin, logged);
    if (!message->of_netdev) {
      if (logged.host.empty()) logged.host = line.origin->host;
      logged.netdev.clear();
    }
    if (message->kind != KernelLine::Kind::link_ready) reading.recognise("kernel log");
    Scanner scan(std::string_view(text).substr(start + message->words.size()));
    if (const auto mgid = scan.gid(); mgid && mgid->is_multicast()) logged.mgid = mgid;
    if (!message->before_error.empty()) {
      const auto error = error_after(scan.rest(), message->before_error);
      if (!error) reading.warn(line.number, "this message is cut before its status");
      if (!error || (message->kind == KernelLine::Kind::joined && *error != 0)) continue;
      logged.error = *error;
    }
    reading.facts.kernel_log.push_back(std::move(logged));
  }
}

}  // namespace mcscope::analyzer::fabric_text
