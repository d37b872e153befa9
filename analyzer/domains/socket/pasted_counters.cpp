#include "analyzer/domains/socket/pasted_counters.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/named_values.hpp"
#include "analyzer/domains/socket/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// The kernel's name after Udp or Udp6, and netstat's words for it.
constexpr std::pair<std::string_view, std::string_view> kUdpCounters[] = {
    {"InDatagrams", "packets received"},
    {"InErrors", "packet receive errors"},
    {"RcvbufErrors", "receive buffer errors"}};
constexpr std::string_view kUdpFamilies[] = {"Udp", "Udp6"};

// nstat prints what is new since it last ran, unless it is told to ignore or to keep its history.
bool prints_increments(const Origin& origin) {
  const std::vector<std::string_view> words = words_of(origin.command);
  return origin.command.find("nstat") != std::string::npos &&
         std::ranges::none_of(words, [](std::string_view word) {
           return word.starts_with("--")
                      ? word.starts_with("--ignore") || word.starts_with("--noupdate")
                      : word.starts_with('-') && word.find_first_of("as") != std::string_view::npos;
         });
}

struct UdpDrops {
  uint64_t overflows = 0;
  uint64_t errors = 0;                   // the overflows are among them
  std::map<std::string, Duration> took;  // by counter
  bool all_timed = true;
  std::optional<Interval> when;
  std::vector<Evidence> evidence;

  void add(const CounterChange& change) {
    if (change.counter.ends_with("InDatagrams")) return;
    (change.counter.ends_with("RcvbufErrors") ? overflows : errors) += change.amount;
    all_timed = all_timed && change.took && took[change.counter] < kForever;
    if (all_timed) took[change.counter] += change.took.value_or(0);
    if (change.when) when = when.value_or(*change.when).with(*change.when);
    if (evidence.size() < 4) {
      evidence.push_back(
          {change.at, fmt::format("{} {} {}", change.counter,
                                  change.basis == CounterChange::Basis::rise ? "rose by" : "stands at",
                                  grouped(change.amount))});
    }
  }
  uint64_t dropped() const { return std::max(overflows, errors); }
  std::optional<Duration> time() const {
    if (!all_timed || took.empty()) return std::nullopt;
    return std::ranges::max_element(took, {}, [](const auto& entry) { return entry.second; })->second;
  }
};

void report_udp_drops(const Analysis& analysis, const std::string& host, std::vector<Readout> series,
                      Conclusions& out) {
  constexpr uint64_t kRoutineTotal = 100;
  const std::string& path = analysis.inputs[series.front().at.input].path;
  UdpDrops risen, old;
  for (const CounterChange& change : changes_in(std::move(series)))
    (change.basis == CounterChange::Basis::rise ? risen : old).add(change);
  const bool is_new = risen.dropped() != 0;
  const UdpDrops& drops = is_new ? risen : old;
  if (!is_new && old.dropped() < kRoutineTotal) return;

  const std::vector<PointId> points = points_of(analysis, {host}, path);
  for (Finding& known : out.findings) {
    if (known.code != kSocketDrop || !known.point || std::ranges::count(points, *known.point) == 0) continue;
    return known.evidence.push_back(drops.evidence.front());
  }
  const std::string name = !host.empty()     ? host
                           : !points.empty() ? analysis.points[points[0]].name
                                             : "the host in " + printable(path);
  const bool overflow = drops.overflows * 2 >= drops.errors;
  Finding finding{
      .code = kSocketDrop,
      .severity = Severity::warning,
      .confidence = is_new ? Confidence::likely : Confidence::possible,
      .summary =
          fmt::format("the UDP sockets of {} dropped {}{}{}", name, counted(drops.dropped(), "datagram"),
                      is_new ? pace_text(drops.dropped(), drops.time()) : " at some time",
                      overflow ? ", because a receive buffer was full" : ", mostly not for a full buffer"),
      .fix =
          overflow
              ? "read faster, or raise net.core.rmem_max and then SO_RCVBUF; `ss -uam` shows which socket "
                "drops"
              : "look for bad checksums (`nstat -asz UdpInCsumErrors`), a socket filter, or net.ipv4.udp_mem",
      .count = drops.dropped(),
      .evidence = drops.evidence,
      .details = {"these counters cover all of the host's UDP; `mcscope capture` there names the socket and "
                  "its group"},
      .when = drops.when,
      .fault = overflow ? "host counters" : "host counters, no overflow"};
  if (points.size() == 1) finding.point = points[0];
  out.findings.push_back(std::move(finding));
  if (is_new) return;
  out.open_questions.push_back(
      {fmt::format("one reading does not show whether {} still drops datagrams", name),
       "run `date; netstat -su; sleep 60; date; netstat -su`, and analyse its output"});
}

}  // namespace

std::string PastedUdpCounters::format_of(const TextInput& text) {
  PastedUdpCounters counters;
  counters.read(text);
  return counters.format_;
}

void PastedUdpCounters::read(const TextInput& text) {
  if (!mentions(text, {"Udp", "#kernel", "receive buffer errors", "packet receive errors"})) return;
  const std::vector<PastedLine> lines = pasted_lines(text);
  for (size_t index = 0; index < lines.size(); ++index) {
    const std::string& line = lines[index].text;
    if (line == "Udp:" || line == "Udp6:") {
      index = read_netstat(lines, index, text.input);
    } else if (line == "#kernel" ||
               (line.starts_with("Udp") && line.find(':') == std::string::npos && named_value(line))) {
      index = read_nstat(lines, index, text.input);
    } else if (line.ends_with("receive buffer errors") || line.ends_with("packet receive errors")) {
      index = read_netstat(lines, index, text.input);
    }
  }
}

// After grep there may be no heading. A counter that comes again is of a later reading, unless it is lower,
// as that of UDP-Lite is.
size_t PastedUdpCounters::read_netstat(const std::vector<PastedLine>& lines, size_t index, InputId input) {
  const PastedLine& first = lines[index];
  const bool headed = first.text.ends_with(':');
  const std::string family = headed ? first.text.substr(0, first.text.size() - 1) : "Udp";
  Readout reading{{input, first.number}, first.origin->time, first.quoted};
  size_t next = headed ? index + 1 : index;
  for (; next < lines.size() && lines[next].origin == first.origin; ++next) {
    const auto named = named_value(lines[next].text);
    const auto value = named ? named->number() : std::nullopt;
    if (!named || !value) break;
    const auto* known = std::ranges::find_if(kUdpCounters, [&](const auto& each) {
      return named->name == each.second || (headed && named->name == each.first);
    });
    if (known == std::end(kUdpCounters)) continue;
    const bool may_be_cut = named->name == known->first && next + 1 == lines.size();
    const auto [count, is_new] =
        reading.counts.try_emplace(family + std::string(known->first),
                                   Readout::Count{*value, false, {input, lines[next].number}, may_be_cut});
    if (!is_new && *value != 0 && *value >= count->second.value) break;
  }
  if (reading.counts.empty()) return index;
  format_ = "netstat -su";
  by_host_[first.origin->host].push_back(std::move(reading));
  return next - 1;
}

size_t PastedUdpCounters::read_nstat(const std::vector<PastedLine>& lines, size_t index, InputId input) {
  const PastedLine& first = lines[index];
  // Without its heading it went through grep, and a counter that is absent need not be 0.
  const bool whole = first.text == "#kernel";
  Readout reading{{input, first.number}, first.origin->time, first.quoted};
  size_t next = whole ? index + 1 : index;
  for (; next < lines.size() && lines[next].origin == first.origin; ++next) {
    const auto named =
        lines[next].text.find(':') == std::string::npos ? named_value(lines[next].text) : std::nullopt;
    if (!named || reading.counts.contains(std::string(named->name))) break;
    // The rate that follows shows that the number is whole.
    if (named->value.find('.') != std::string_view::npos && named->name.starts_with("Udp"))
      reading.counts[std::string(named->name)] = {
          named->number().value_or(0), false, {input, lines[next].number}};
  }
  const auto printed = std::exchange(reading.counts, {});
  for (const std::string_view family : kUdpFamilies) {
    for (const auto& [suffix, words] : kUdpCounters) {
      const std::string name = fmt::format("{}{}", family, suffix);
      if (printed.contains(name) || whole)
        reading.counts[name] = printed.contains(name)
                                   ? printed.at(name)
                                   : Readout::Count{.at = reading.at, .may_be_cut = next == lines.size()};
    }
  }
  if (whole || !reading.counts.empty()) format_ = "nstat";
  const std::string& host = first.origin->host;
  if (prints_increments(*first.origin)) {
    for (auto& [name, count] : reading.counts) count.value = nstat_totals_[{host, name}] += count.value;
  }
  if (!reading.counts.empty()) by_host_[host].push_back(std::move(reading));
  return std::max(index, next - 1);
}

void PastedUdpCounters::diagnose(const Analysis& analysis, Conclusions& out) const {
  for (const auto& [host, readings] : by_host_) {
    for (auto& series : host.empty() ? series_among(readings) : std::vector(1, readings))
      report_udp_drops(analysis, host, std::move(series), out);
  }
}

}  // namespace mcscope::analyzer
