// On a terminal, a table of the feeds stays below the incidents.
#include <sys/ioctl.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <set>

#include "analyzer/core/feed.hpp"
#include "analyzer/report/terminal.hpp"
#include "base/text.hpp"
#include "cli/watch/part.hpp"

namespace mcscope::cli {
namespace {

struct FeedLine {
  std::string group;
  std::string_view protocol;
  uint64_t sent = 0, rate = 0, missing = 0, duplicated = 0, unknown = 0;
  std::set<analyzer::PointId> points;
};

std::map<std::string, FeedLine> feeds_of(const analyzer::Analysis& analysis) {
  std::map<std::string, FeedLine> feeds;
  for (analyzer::StreamId id = 0; id < analysis.streams.size(); ++id) {
    const analyzer::Stream& stream = analysis.streams[id];
    FeedLine& feed = feeds[group_text(stream)];
    feed.group = group_text(stream);
    if (stream.feed) feed.protocol = stream.feed->protocol;
    feed.sent += stream.sent;
    // What the wire lacks, the sockets and QPs behind it lack too.
    std::map<analyzer::PointId, FeedLine> worst;
    for (const analyzer::Row& row : rows_of(analysis, id)) {
      const analyzer::Place& place = analysis.places[row.place];
      FeedLine& at = worst[place.point];
      at.missing = std::max(at.missing, row.missing);
      at.duplicated = std::max(at.duplicated, row.duplicated);
      at.unknown = std::max(at.unknown, row.unknown);
      if (row.not_member < row.sent) feed.points.insert(place.point);
    }
    for (const auto& [point, at] : worst) {
      feed.missing += at.missing;
      feed.duplicated += at.duplicated;
      feed.unknown += at.unknown;
    }
  }
  return feeds;
}

// The headings and a line for each feed. A narrow window gets fewer columns, so that no number is cut.
std::vector<std::string> feed_lines(std::span<const FeedLine> feeds, size_t width) {
  analyzer::Table table{.headings = {"Feed", "Messages/s", "Missing", "Duplicated", "Unknown", "Points",
                                     "Messages", "Protocol"}};
  for (const FeedLine& feed : feeds) {
    table.rows.push_back({feed.group, grouped(feed.rate), grouped(feed.missing), grouped(feed.duplicated),
                          grouped(feed.unknown), grouped(feed.points.size()), grouped(feed.sent),
                          std::string(feed.protocol)});
  }
  while (true) {
    analyzer::Terminal terminal({.everything = true});
    terminal.table(table, 0);
    const std::string text = terminal.take();
    std::vector<std::string> lines;
    for (const std::string_view line : split(text, '\n')) {
      if (!line.empty()) lines.emplace_back(line);
    }
    const auto fits = [&](const std::string& line) { return line.size() <= width; };
    if (table.headings.size() == 1 || std::ranges::all_of(lines, fits)) return lines;
    table.headings.pop_back();
  }
}

std::string open_line(const analyzer::IncidentChange& incident) {
  std::string line = fmt::format("  #{} {}[{}]", incident.id, name_of(incident.severity), incident.code);
  if (!incident.points.empty()) line += " at " + listed(incident.points, 3);
  if (incident.count != 0) line += fmt::format(": {} so far", grouped(incident.count));
  return printable(line);
}

// A character is never wider than it has bytes.
std::string_view cut_to(std::string_view line, size_t width) {
  if (line.size() <= width) return line;
  while (width > 0 && (line[width] & 0xc0) == 0x80) --width;
  return line.substr(0, width);
}

// The cursor rests on an empty line above the table, and no mode of the terminal is changed. So neither a
// resize nor another writer's line can make it erase an incident, and SIGKILL leaves nothing to restore.
class TablePart : public WatchPart {
 public:
  ~TablePart() override { erase(); }

  void start(WatchContext& context) override {
    const char* kind = std::getenv("TERM");
    if (context.json || isatty(STDOUT_FILENO) == 0 || kind == nullptr || std::string_view(kind) == "dumb")
      return;
    context_ = &context;
    for (auto* writer : {&context.print, &context.tell}) {
      *writer = [this, write = *writer](std::string_view text) {
        erase();
        write(text);
      };
    }
  }

  void take(const analyzer::LiveUpdate& update) override {
    if (context_ == nullptr) return;
    if (update.analysis) measure(feeds_of(*update.analysis), update.watermark);
    // In the background, the screen is the shell's.
    const pid_t foreground = tcgetpgrp(STDOUT_FILENO);
    if (update.last || (foreground > 0 && foreground != getpgrp())) return erase();
    winsize size{};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col == 0) size = {24, 80};
    if (size.ws_row < 2) return erase();

    const size_t width = size.ws_col - 1;
    const std::vector<std::string> lines = lay_out(update, size.ws_row / 2, width);
    std::string text = "\r\x1b[J";
    for (const std::string& line : lines)
      text += fmt::format(&line == lines.data() ? fmt::runtime("\n\x1b[7m{}\x1b[m") : fmt::runtime("\n{}"),
                          cut_to(line, width));
    write_out(text + fmt::format("\r\x1b[{}A", lines.size()));
    drawn_ = true;
  }

 private:
  static void write_out(std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
  }

  void erase() {
    if (std::exchange(drawn_, false)) write_out("\r\x1b[J");
  }

  // The rates are by the watermark's time, which moves in uneven steps.
  void measure(std::map<std::string, FeedLine> feeds, Time watermark) {
    if (watermark != kAlways && watermark <= measured_at_) return;
    for (auto& [group, feed] : feeds) {
      const uint64_t gained = feed.sent - std::min(feed.sent, feeds_[group].sent);
      if (measured_at_ != kAlways && watermark > measured_at_)
        feed.rate = std::llround(static_cast<double>(gained) * kSecond /
                                 static_cast<double>(watermark - measured_at_));
    }
    feeds_ = std::move(feeds);
    measured_at_ = watermark;
  }

  std::vector<std::string> lay_out(const analyzer::LiveUpdate& update, size_t height, size_t width) const {
    std::vector<std::string> lines = {
        fmt::format("{}, {}{}", counted(update.open.size(), "open incident"), counted(feeds_.size(), "feed"),
                    context_->remote ? fmt::format(", {} of {} connected", grouped(context_->hosts_connected),
                                                   counted(context_->hosts, "host"))
                                     : "")};
    const size_t incidents = std::min(update.open.size(), height / 3);
    const size_t room = height - std::min(height, 2 + incidents);
    std::vector<FeedLine> feeds;
    for (const auto& [group, feed] : feeds_) feeds.push_back(feed);
    std::ranges::stable_sort(feeds, std::greater(), [](const FeedLine& feed) {
      return std::pair(feed.missing + feed.duplicated, feed.unknown);
    });
    if (room > 1 || (room == 1 && feeds.size() == 1)) {
      const size_t shown = feeds.size() <= room ? feeds.size() : room - 1;
      for (std::string& line : feed_lines(std::span(feeds).first(shown), width))
        lines.push_back(std::move(line));
      if (shown < feeds.size()) lines.push_back("  and " + counted(feeds.size() - shown, "more feed"));
    }
    for (size_t i = 0; i < incidents; ++i) lines.push_back(open_line(update.open[i]));
    return lines;
  }

  WatchContext* context_ = nullptr;
  std::map<std::string, FeedLine> feeds_;
  Time measured_at_ = kAlways;
  bool drawn_ = false;
};

}  // namespace

std::unique_ptr<WatchPart> table_part() { return std::make_unique<TablePart>(); }

}  // namespace mcscope::cli
