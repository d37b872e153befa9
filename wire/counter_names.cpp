#include "wire/counter_names.hpp"

#include <string>

namespace mcscope::wire {
namespace {

using enum CounterMeaning::Kind;
using enum Direction;

struct KnownCounter {
  std::string_view pattern;  // # stands for a number
  CounterMeaning::Kind kind;
  Direction direction;
};

constexpr KnownCounter kKnown[] = {
    // mlx5
    {"rx_discards_phy", port_discard, in},
    {"tx_discards_phy", port_discard, out},
    {"rx_prio#_discards", port_discard, in},
    {"rx_prio#_buf_discard", port_discard, in},
    {"rx_prio#_cong_discard", port_discard, in},
    {"rx_out_of_buffer", ring_discard, in},
    {"rx_crc_errors_phy", link_error, in},
    {"rx_symbol_err_phy", link_error, in},
    {"rx_prio#_pause", pause_frames, in},
    {"tx_prio#_pause", pause_frames, out},
    {"rx_prio#_pause_duration", pause_microseconds, in},
    {"tx_prio#_pause_duration", pause_microseconds, out},
    {"rx_pause_ctrl_phy", pause_frames, in},
    {"tx_pause_ctrl_phy", pause_frames, out},
    {"rx_global_pause_duration", pause_microseconds, in},
    {"tx_global_pause_duration", pause_microseconds, out},
    {"tx_pause_storm_warning_events", stall_events, out},
    {"tx_pause_storm_error_events", stall_events, out},
    // mlx4, and names that many drivers share
    {"rx_pause_prio_#", pause_frames, in},
    {"tx_pause_prio_#", pause_frames, out},
    {"rx_pause_duration_prio_#", pause_microseconds, in},
    {"tx_pause_duration_prio_#", pause_microseconds, out},
    {"rx_pause", pause_frames, in},
    {"tx_pause", pause_frames, out},
    {"rx_pause_duration", pause_microseconds, in},
    {"tx_pause_duration", pause_microseconds, out},
    {"rx_over_errors", port_discard, in},
    {"rx_fifo_errors", port_discard, in},
    {"rx_missed_errors", port_discard, in},
    {"rx_crc_errors", link_error, in},
    {"rx_queue_#_drops", ring_discard, in},
    // RDMA ports
    {"port_xmit_discards", port_discard, out},
    {"excessive_buffer_overrun_errors", port_discard, in},
    {"port_rcv_errors", link_error, in},
    {"port_xmit_wait", xmit_wait, in},
    {"rp_cnp_handled", cnp, in},
    {"np_cnp_sent", cnp, out},
};

}  // namespace

std::optional<CounterMeaning> meaning_of_counter(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  std::string pattern(name);
  std::string_view number;
  if (const size_t from = name.find_first_of(kDigits); from != std::string_view::npos) {
    number = name.substr(from, name.find_first_not_of(kDigits, from) - from);
    pattern.replace(from, number.size(), "#");
  }
  for (const KnownCounter& known : kKnown) {
    if (known.pattern != pattern) continue;
    CounterMeaning meaning{.kind = known.kind, .direction = known.direction};
    if (pattern.find("prio") != std::string::npos) {
      if (number.size() != 1 || number[0] > '7') return std::nullopt;
      meaning.priority = static_cast<uint8_t>(number[0] - '0');
    }
    return meaning;
  }
  return std::nullopt;
}

}  // namespace mcscope::wire
