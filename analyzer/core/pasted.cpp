#include "analyzer/core/pasted.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "analyzer/core/domain.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_letter_or_digit(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_host_name(std::string_view word) {
  return !word.empty() && is_letter_or_digit(word.front()) &&
         std::ranges::all_of(word, [](char c) { return is_letter_or_digit(c) || c == '-' || c == '.'; });
}

// "n1" for "n1.example.org". An address stays whole.
std::string_view short_host(std::string_view host) {
  return host.find_first_not_of("0123456789.") == kNowhere ? host : host.substr(0, host.find('.'));
}

// In any order of its words: "Mon Nov 10 08:12:00 UTC 2025", "Mon 10 Nov 2025 08:12:00 AM CET". Or RFC 3339.
std::optional<PastedTime> date_in(std::string_view line) {
  constexpr std::string_view kMonths = "JanFebMarAprMayJunJulAugSepOctNovDec";
  if (line.size() > 40 || std::ranges::count(line, ':') < 2) return std::nullopt;
  if (const auto time = parse_time(line)) return PastedTime{*time, true};
  if (const auto time = parse_time(std::string(line) + "Z")) return PastedTime{*time, false};
  const std::vector<std::string_view> words = words_of(line);
  if (!is_among(words[0].substr(0, 3), {"Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"}))
    return std::nullopt;
  std::string_view clock, day, year, half;
  std::string zone;
  size_t month = 0;
  for (const std::string_view word : std::span(words).subspan(1)) {
    if (const size_t at = word.size() == 3 ? kMonths.find(word) : kNowhere; at != kNowhere && at % 3 == 0) {
      month = at / 3 + 1;
    } else if (word.size() == 8 && word[2] == ':') {
      clock = word;
    } else if (parse_number(word)) {
      (word.size() == 4 ? year : day) = word;
    } else if (word == "AM" || word == "PM") {
      half = word;
    } else if (word == "UTC" || word == "GMT") {
      zone = "Z";
    } else if (word.size() == 5 && (word[0] == '+' || word[0] == '-')) {
      zone = fmt::format("{}:{}", word.substr(0, 3), word.substr(3));
    }
  }
  auto hour = parse_number(clock.substr(0, 2));
  if (!hour) return std::nullopt;
  if (!half.empty()) hour = *hour % 12 + (half == "PM" ? 12 : 0);
  const auto time = parse_time(fmt::format("{}-{:02}-{:0>2}T{:02}{}{}", year, month, day, *hour,
                                           clock.substr(2), zone.empty() ? "Z" : zone));
  return time ? std::optional(PastedTime{*time, !zone.empty()}) : std::nullopt;
}

// "[root@n1 ~]# date", "me@n1:~$ date", "n1:~ # date", or "# date".
std::optional<Origin> prompt_in(std::string_view line) {
  const size_t sign = line.find_first_of("#$");
  if (sign == kNowhere || (sign + 1 < line.size() && line[sign + 1] != ' ')) return std::nullopt;
  const std::vector<std::string_view> before = words_of(line.substr(0, sign));
  Origin origin{.command = std::string(trim(line.substr(sign + 1)))};
  const std::vector<std::string_view> words = words_of(origin.command);
  if (before.empty()) {
    // Comments and some tools' headings begin like this too.
    const std::string_view tool = words.empty() ? "" : words[0].substr(0, words[0].find(';'));
    if (!tool.starts_with("ib") &&
        !is_among(tool, {"date", "sudo", "ssh", "pdsh", "clush", "ethtool", "dmesg", "netstat", "nstat",
                         "perfquery", "mlnx_qos", "show_gids"}))
      return std::nullopt;
  } else {
    const size_t user = before[0].find('@');
    if (before.size() > 2 || (user == kNowhere && before[0].find(":~") == kNowhere)) return std::nullopt;
    const std::string_view rest = before[0].substr(user + 1);
    origin.host = printable(short_host(rest.substr(0, rest.find_first_of(":]"))));
  }
  if (const auto ssh = std::ranges::find(words, "ssh"); ssh != words.end()) {
    const std::string_view target = ssh + 1 != words.end() ? ssh[1].substr(ssh[1].find('@') + 1) : "";
    origin.host = is_host_name(target) ? short_host(target) : "";
  }
  return origin;
}

// The host in "n17: text". Tools write "name: value" too, so without pdsh in sight it must look like a host.
std::string_view host_prefix(std::string_view line, const Origin& origin) {
  const size_t colon = line.find(": ");
  const std::string_view host = line.substr(0, colon);
  if (colon == kNowhere || !is_host_name(host)) return {};
  const bool gathered =
      (origin.command.find("pdsh ") != kNowhere || origin.command.find("clush ") != kNowhere) &&
      origin.command.find("dshbak") == kNowhere && origin.command.find(" -b") == kNowhere;
  const bool plausible =
      host.find_first_of("0123456789") != kNowhere &&
      (std::islower(static_cast<unsigned char>(host[0])) != 0 || std::ranges::count(host, '.') == 3) &&
      !parse_number(trim(line.substr(colon + 1)));
  return gathered || plausible ? host : std::string_view();
}

bool is_rule(std::string_view line) { return line.size() >= 8 && line.find_first_not_of('-') == kNowhere; }

class Unwrapper {
 public:
  void add(uint64_t number, std::string_view line) {
    const size_t first = line.find_first_not_of("> \t");
    if (first == kNowhere) return;
    const size_t end = line.find_last_not_of(" \t") + 1;
    std::string_view text = line.substr(first, end - first);
    if (auto prompt = prompt_in(text)) {
      end_command();
      // `date` on a line of its own is meant for the next command.
      if (origin_->command == "date") prompt->time = origin_->time;
      origin_ = std::make_shared<const Origin>(std::move(*prompt));
      lines_.push_back({number, std::string(text), 0, true, origin_});
      command_start_ = lines_.size();
      return;
    }

    std::shared_ptr<const Origin>* origin = &origin_;
    if (const std::string_view host = host_prefix(text, *origin_); !host.empty()) {
      origin = &by_host_[std::string(host)];
      if (!*origin) *origin = on_host(host);
      text = trim(text.substr(host.size() + 1));
    }
    if (const auto time = date_in(text)) set_time(*origin, *time);
    // dshbak and `clush -b` put the host between two rules.
    if (is_rule(text) && lines_.size() >= 2 && is_rule(lines_[lines_.size() - 2].text))
      origin_ = on_host(words_of(lines_.back().text)[0]);
    const auto quoted = static_cast<int>(std::ranges::count(line.substr(0, first), '>'));
    lines_.push_back({number, std::string(text), line.size() - end, false, *origin, quoted});
  }

  std::vector<PastedLine> finish() {
    end_command();
    return std::move(lines_);
  }

 private:
  std::shared_ptr<const Origin> on_host(std::string_view host) const {
    return std::make_shared<const Origin>(
        Origin{printable(short_host(host)), origin_->command, origin_->time});
  }

  void set_time(std::shared_ptr<const Origin>& origin, PastedTime time) {
    const auto dated = std::make_shared<const Origin>(Origin{origin->host, origin->command, time});
    // In "perfquery; date" it belongs to what came before.
    if (origin->command.ends_with("date") && !origin->command.starts_with("date")) {
      for (size_t index = lines_.size(); index > command_start_ && !date_in(lines_[index - 1].text);
           --index) {
        if (lines_[index - 1].origin == origin) lines_[index - 1].origin = dated;
      }
    }
    origin = dated;
  }

  // pdsh mixes its hosts' lines. Prose between them parts one run from the next.
  void end_command() {
    const auto gathered = [&](const PastedLine& line) { return line.origin->host != origin_->host; };
    auto from = lines_.begin() + static_cast<ptrdiff_t>(command_start_);
    while (by_host_.size() > 1 && from != lines_.end()) {
      from = std::find_if(from, lines_.end(), gathered);
      const auto to = std::find_if_not(from, lines_.end(), gathered);
      std::stable_sort(from, to,
                       [](const auto& a, const auto& b) { return a.origin->host < b.origin->host; });
      from = to;
    }
    by_host_.clear();
  }

  std::vector<PastedLine> lines_;
  size_t command_start_ = 0;
  std::shared_ptr<const Origin> origin_ = std::make_shared<const Origin>();
  std::map<std::string, std::shared_ptr<const Origin>> by_host_;
};

std::string_view host_of_point(const Point& point) {
  return short_host(point.host.empty() ? point.name : point.host);
}

// Where `name` last stands in the path as a word of its own, so that h1 is not found in h12-qos.txt.
size_t end_of_name(std::string_view path, std::string_view name) {
  for (size_t at = path.rfind(name); at != kNowhere; at = at == 0 ? kNowhere : path.rfind(name, at - 1)) {
    const size_t end = at + name.size();
    if ((at == 0 || !is_letter_or_digit(path[at - 1])) &&
        (end == path.size() || !is_letter_or_digit(path[end])))
      return end;
  }
  return 0;
}

}  // namespace

std::string as_written(std::string_view line) {
  using Mark = std::pair<std::string_view, std::string_view>;
  static constexpr std::array kMarks = {Mark{"\u00a0", " "},  Mark{"\u2018", "'"},  Mark{"\u2019", "'"},
                                        Mark{"\u201c", "\""}, Mark{"\u201d", "\""}, Mark{"\u2013", "-"},
                                        Mark{"\u2014", "-"},  Mark{"\u2026", "..."}};
  const auto is_special = [](char letter) { return letter == '\x1b' || (letter & 0x80) != 0; };
  std::string written;
  while (true) {
    const auto ordinary = static_cast<size_t>(std::ranges::find_if(line, is_special) - line.begin());
    written += line.substr(0, ordinary);
    line.remove_prefix(ordinary);
    if (line.empty()) return written;
    const auto* mark =
        std::ranges::find_if(kMarks, [&](const Mark& known) { return line.starts_with(known.first); });
    if (mark != kMarks.end()) {
      written += mark->second;
      line.remove_prefix(mark->first.size());
    } else if (line.starts_with("\x1b[")) {
      line.remove_prefix(std::min(line.find_first_not_of("0123456789;?", 2), line.size() - 1) + 1);
    } else {
      written += line.front();
      line.remove_prefix(1);
    }
  }
}

bool PastedLine::is_elision() const {
  const size_t first = text.find_first_not_of("[<(- ");
  if (first == kNowhere) return false;
  const std::string_view inner =
      std::string_view(text).substr(first, text.find_last_not_of("]>)- ") + 1 - first);
  return inner.starts_with("...") || inner == "snip" || inner == "cut";
}

std::vector<PastedLine> pasted_lines(const TextInput& text) {
  Unwrapper unwrapper;
  for (size_t index = 0; index < text.lines.size(); ++index)
    unwrapper.add(index + 1, as_written(text.lines[index]));
  return unwrapper.finish();
}

bool mentions(const TextInput& text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(text.lines, [&](const std::string& line) {
    return std::ranges::any_of(words, [&](std::string_view word) { return line.find(word) != kNowhere; });
  });
}

std::vector<PointId> points_of(const Analysis& analysis, const Origin& origin, std::string_view path) {
  std::vector<PointId> points;
  std::pair<size_t, size_t> best{1, 0};  // the name that ends last in the path, and the longest of those
  for (PointId id = 0; id < analysis.points.size(); ++id) {
    const Point& point = analysis.points[id];
    if (!origin.host.empty() && (host_of_point(point) == origin.host || point.name == origin.host))
      points.push_back(id);
  }
  if (!points.empty()) return points;
  // Folders above the file's own say nothing about it.
  const size_t folder = path.rfind('/');
  if (folder != kNowhere && folder != 0) path.remove_prefix(path.rfind('/', folder - 1) + 1);
  for (PointId id = 0; id < analysis.points.size(); ++id) {
    const std::string_view host = host_of_point(analysis.points[id]);
    const std::pair fit{host.empty() ? 0 : end_of_name(path, host), host.size()};
    if (fit > best) points.clear(), best = fit;
    if (fit == best) points.push_back(id);
  }
  return points;
}

bool is_text_alone(const Analysis& analysis) {
  return std::ranges::none_of(analysis.inputs, [](const Input& input) { return input.text_format.empty(); });
}

std::vector<std::string_view> words_of(std::string_view line) {
  constexpr std::string_view kBlanks = " \t";
  std::vector<std::string_view> words;
  for (size_t from = line.find_first_not_of(kBlanks); from != kNowhere;) {
    const size_t to = line.find_first_of(kBlanks, from);
    words.push_back(line.substr(from, to - from));
    from = line.find_first_not_of(kBlanks, to);
  }
  return words;
}

}  // namespace mcscope::analyzer
