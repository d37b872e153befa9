// Each pass takes the streams through the same stages as a file, from the last watermark to a new one. Its
// findings are those of a period, which begins anew after each incident, so that the next is counted and
// worded alone, and so that nothing grows. The tracker adds up an incident that outlasts a period.
#include "analyzer/live/live_analysis.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <chrono>
#include <mutex>

#include "analyzer/attribute/verdict.hpp"
#include "analyzer/domains/feed/kinds.hpp"
#include "analyzer/live/forgetting.hpp"
#include "analyzer/live/live_inputs.hpp"
#include "analyzer/live/pass_incidents.hpp"
#include "analyzer/live/past_counts.hpp"
#include "analyzer/live/watch_history.hpp"
#include "analyzer/stages.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr Duration kNamesKnownAfter = 10 * kSecond;
constexpr Duration kQuietPeriod = 20 * kSecond;
constexpr Duration kLongestPeriod = 60 * kSecond;
constexpr size_t kLogsInMemory = 256 << 20;

Duration steady_time() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

struct LiveAnalysis::State {
  LiveInput& adopt(LiveInput::Origin origin) {
    return inputs.adopt(std::move(origin), options, *spool, kept);
  }

  void read(LiveInput& input) {
    try {
      input.read(now());
    } catch (const Error& error) {
      warnings.emplace_back(error.what());
      if (history) history->remark(input.name(), error.what());
      input.end();
    }
  }

  // The options may name a host that has not connected yet.
  Options options_for_now() {
    std::set<std::string> names;
    for (const auto& input : inputs.all()) {
      if (LiveInputs::is_analysed(input)) names.insert(input->label());
    }
    const auto is_unknown = [&](const std::string& name) {
      if (!names.contains(name))
        misfits.insert(
            fmt::format("no point is called '{}' so far, so what the options say of it waits", name));
      return !names.contains(name);
    };
    Options known = options;
    for (Options::Expectation& expectation : known.expectations)
      std::erase_if(expectation.points, is_unknown);
    std::erase_if(known.addresses, [&](const Options::Address& given) { return is_unknown(given.point); });
    return known;
  }

  // Likewise --lines may name a stream that has not come yet.
  void with_stages(std::optional<Stages>& stages, const std::function<void()>& count) {
    Options known = options_for_now();
    try {
      align(stages, known);
      return count();
    } catch (const Error& error) {
      if (known.lines.empty()) throw;
      misfits.insert(error.what());
    }
    known.lines.clear();
    align(stages, known);
    count();
  }

  void align(std::optional<Stages>& stages, const Options& known) {
    Analysis analysis;
    analysis.options = known;
    std::vector<const FileDigester*> files;
    for (const auto& input : inputs.all()) {
      files.push_back(LiveInputs::is_analysed(input) ? &input->digester() : nullptr);
      analysis.inputs.push_back(files.back() != nullptr ? files.back()->summary() : Input{});
      // An absence tells of a stream that broke off, and only until its host is back.
      analysis.inputs.back().cut_short = false;
    }
    final.watch(inputs.watch_settings(period_from));
    stages.emplace(std::move(analysis), files, spool, final);
  }

  static void track(Stages& stages, Time until) {
    stages.track({}, [&](const Observation& seen) {
      return seen.time > until && seen.event != nullptr && counts_host_drops(*seen.event);
    });
  }

  // A pass that counts nothing shows what is left of the old period's evidence, so that it is not told again.
  void begin_period(const Analysis& before, const std::vector<std::pair<Digest*, PointId>>& digests,
                    Time until) {
    const std::vector<Time> silent_since = silences_since(before, until);
    for (const auto& [digest, point] : digests)
      forget_records(*digest, before.points[point].clock, until, silent_since[point]);
    inputs.drop_replaced(before);
    final.forget_faults();
    period_from = until;
    std::optional<Stages> stages;
    with_stages(stages, [&] {
      track(*stages, until);
      stages->count(kAlways, Progress{});
    });
    const std::shared_ptr<Analysis> after = stages->conclude_so_far({until, until});
    tracker.begin_period(pass_incidents(*after, inputs.all()));
    next_past = past;
    next_past->add(before, *after);
  }

  bool period_is_over(Time until) const {
    const Duration length = until - period_from;
    if (history) return length >= kLongestPeriod && inputs.held_bytes() > history_bytes;
    return tracker.has_counted() || length >= (tracker.is_counting() ? kLongestPeriod : kQuietPeriod);
  }

  // Without a history, the verdict is of the incidents that are open.
  void judge(Analysis& analysis, const std::vector<PassIncident>& found, bool last) {
    analysis.incidents.clear();
    if (history) {
      history->add_to(analysis, found, tracker);
    } else {
      for (const PassIncident& one : found) {
        if (last || tracker.is_open(one.key)) analysis.incidents.push_back(one.incident);
      }
    }
    std::ranges::stable_sort(analysis.incidents, std::greater{}, &Incident::severity);
    std::tie(analysis.verdict, analysis.headline) = verdict_of(analysis);
  }

  void add_totals(Analysis& analysis, LiveUpdate& update) {
    update.joins_refused = past.joins_refused(analysis);
    update.capture_drops = inputs.earlier_drops();
    for (const Input& input : analysis.inputs) {
      if (input.capture_drops && !input.points.empty())
        update.capture_drops[analysis.points[input.points[0]].name] += *input.capture_drops;
    }
    std::vector<std::string>& all = analysis.warnings;
    for (const auto& input : inputs.all()) {
      if (!LiveInputs::is_analysed(input) || !input->ended() || !input->closed()) continue;
      std::ranges::move(input->digester().warnings(), std::back_inserter(all));
    }
    if (update.last || now() - began >= kNamesKnownAfter)
      all.insert(all.end(), misfits.begin(), misfits.end());
    misfits.clear();
    std::set<std::string> current;
    for (const std::string& warning : all) {
      // One that only counts on is not news.
      std::string words = warning;
      const size_t name_end = std::min(words.find(": "), words.size());
      words.erase(
          std::remove_if(words.begin() + static_cast<ptrdiff_t>(name_end), words.end(),
                         [](char letter) { return letter == ',' || (letter >= '0' && letter <= '9'); }),
          words.end());
      if (!warned.contains(words)) warnings.push_back(warning);
      current.insert(std::move(words));
    }
    warned = std::move(current);
  }

  LiveUpdate pass(bool last) {
    const Time time = now();
    inputs.call_the_roll(time, last);
    inputs.choose_reference(time);
    for (const auto& input : inputs.all()) {
      if (input) input->digester().change_digests(thin_clock_samples);
    }
    if (next_past) past = *std::exchange(next_past, std::nullopt);

    LiveUpdate update{.last = last};
    std::optional<Stages> stages;
    std::shared_ptr<Analysis> analysis;
    std::vector<PassIncident> found;
    Time until = watermark;
    if (std::ranges::any_of(inputs.all(), LiveInputs::is_analysed)) {
      with_stages(stages, [&] {
        if (period_from == kAlways) {
          period_from = stages->analysis().when.from;
          final.watch(inputs.watch_settings(period_from));
        }
        until = inputs.next_watermark(stages->analysis(), time);
        track(*stages, last ? kForever : until);
        stages->count(last ? kForever : until, Progress{});
      });
      FinalResults next = stages->make_final(until);
      next.keep_pauses_of(final, tracker.groups_of(kFeedSilent));
      final = std::move(next);
      analysis = stages->conclude_so_far({period_from, last ? kForever : std::max(until, period_from)});
      found = pass_incidents(*analysis, inputs.all());
      tracker.end_silences(found, std::bind_front(first_packet, std::cref(*analysis)));
      add_totals(*analysis, update);
    }
    for (const auto& [point, absence] : inputs.absences())
      found.push_back(absent_host(point, absence.reason, {absence.since, time}));

    // Without a stream that flows, only the clock can end an incident.
    const bool flows = inputs.any_flows(time);
    const Duration by_clock = time - std::exchange(last_pass, time);
    const Duration by_data = watermark == kAlways ? 0 : std::max<Duration>(until - watermark, 0);
    update.watermark = watermark = std::max(watermark, until);
    if (watermark != kAlways) update.watermark_age = std::max<Duration>(time - watermark, 0);
    update.changes = tracker.follow(found, {watermark, flows ? by_data : by_clock, time_of_day(), last});
    update.open = tracker.open();
    update.warnings = std::exchange(warnings, {});
    if (!analysis && !history) return update;

    if (!analysis) {
      analysis = std::make_shared<Analysis>();
    } else if (!last) {
      const auto digests = inputs.placed_digests(*stages);
      std::vector<std::pair<Digest*, const Clock*>> clocked;
      for (const auto& [digest, point] : digests)
        clocked.emplace_back(digest, &analysis->points[point].clock);
      spool->turn_over();
      forget_arrivals(clocked, final);
      if (period_is_over(until)) {
        if (history) history->end_period(*analysis, found);
        begin_period(*analysis, digests, until);
      }
    }
    judge(*analysis, found, last);
    past.add_to(*analysis);
    update.analysis = std::move(analysis);
    return update;
  }

  // The digests stay on the clock with which they began, even if this host's is set.
  Duration time_of_day() const {
    const Duration stepped = follows_wall_clock ? wall_clock() - now() : 0;
    return std::abs(stepped) < 100 * kMillisecond ? 0 : stepped;
  }

  Options options;
  std::function<Time()> now;
  bool follows_wall_clock = false;
  LiveInput::KeptHandler kept;
  // On the steady clock.
  Duration next_step = steady_time() + kSecond;
  std::optional<Duration> step_began;

  std::mutex mutex;  // for all below, since streams come from any thread
  std::shared_ptr<Spool> spool = std::make_shared<Spool>(kLogsInMemory, true);
  FinalResults final;
  LiveInputs inputs{final};
  IncidentTracker tracker;
  std::optional<WatchHistory> history;
  size_t history_bytes = 0;  // with a history, a period ends only when it holds more
  PastCounts past;
  std::optional<PastCounts> next_past;
  Time watermark = kAlways;
  Time period_from = kAlways;
  Time began = now();
  Time last_pass = began;
  std::set<std::string> misfits;  // of the options, in this pass
  std::vector<std::string> warnings;
  std::set<std::string> warned;
};

LiveAnalysis::LiveAnalysis(Options options)
    : LiveAnalysis(std::move(options),
                   [offset = wall_clock() - steady_time()] { return steady_time() + offset; }) {
  state_->follows_wall_clock = true;
}

LiveAnalysis::LiveAnalysis(Options options, std::function<Time()> now)
    : state_(new State{std::move(options), std::move(now)}) {}

LiveAnalysis::~LiveAnalysis() = default;

const Options& LiveAnalysis::options() const { return state_->options; }

void LiveAnalysis::add(std::string name, Descriptor stream) {
  if (fcntl(stream.get(), F_SETFL, fcntl(stream.get(), F_GETFL) | O_NONBLOCK) != 0) throw os_error(name);
  const std::scoped_lock lock(state_->mutex);
  state_->adopt({std::move(name), std::move(stream)});
}

std::function<void(Bytes)> LiveAnalysis::add_blocks(std::string name) {
  const std::scoped_lock lock(state_->mutex);
  return [&state = *state_, input = &state_->adopt({std::move(name)})](Bytes blocks) mutable {
    const std::scoped_lock held(state.mutex);
    if (input == nullptr) return;
    if (blocks.empty()) return std::exchange(input, nullptr)->end();
    input->take_blocks(blocks, state.now());
  };
}

void LiveAnalysis::on_kept_packets(std::function<void(const std::string&, wire::KeptPackets)> take) {
  state_->kept = std::move(take);
}

void LiveAnalysis::keep_history(const std::vector<std::string>& hosts, size_t most_bytes) {
  state_->history.emplace(hosts);
  state_->history_bytes = most_bytes;
}

void LiveAnalysis::remark(const std::string& host, const std::string& line) {
  const std::scoped_lock lock(state_->mutex);
  if (state_->history) state_->history->remark(host, line);
}

void LiveAnalysis::read(Duration duration) {
  // A stream may be added meanwhile.
  constexpr Duration kLongestWait = 100 * kMillisecond;
  const Duration deadline = steady_time() + duration;
  std::vector<pollfd> waited;
  std::vector<LiveInput*> pipes;
  for (Duration left = duration; left >= 0; left = deadline - steady_time()) {
    waited.clear();
    pipes.clear();
    std::unique_lock lock(state_->mutex);
    for (const auto& input : state_->inputs.all()) {
      if (!input || input->descriptor() < 0) continue;
      waited.push_back({.fd = input->descriptor(), .events = POLLIN});
      pipes.push_back(input.get());
    }
    lock.unlock();
    poll(waited.data(), waited.size(),
         static_cast<int>((std::min(left, kLongestWait) + kMillisecond - 1) / kMillisecond));
    for (size_t index = 0; index < pipes.size(); ++index) {
      if (waited[index].revents == 0) continue;
      const std::scoped_lock held(state_->mutex);
      state_->read(*pipes[index]);
    }
  }
}

bool LiveAnalysis::read_until_due(Duration longest) {
  if (const std::optional<Duration> began = std::exchange(state_->step_began, std::nullopt))
    state_->next_step = *began + std::max(kSecond, 2 * (steady_time() - *began));
  read(std::clamp<Duration>(state_->next_step - steady_time(), 0, longest));
  if (steady_time() >= state_->next_step) state_->step_began = steady_time();
  return state_->step_began.has_value();
}

void LiveAnalysis::drain(const std::function<bool(Duration)>& give_up) {
  constexpr Duration kLongestEnd = 15 * kSecond;
  const Duration began = steady_time();
  for (Duration waited = 0; !drained() && waited < kLongestEnd && !give_up(waited);
       waited = steady_time() - began)
    read(20 * kMillisecond);
}

bool LiveAnalysis::drained() const {
  const std::scoped_lock lock(state_->mutex);
  return std::ranges::all_of(state_->inputs.all(),
                             [](const auto& input) { return !input || input->ended(); });
}

LiveUpdate LiveAnalysis::step() {
  const std::scoped_lock lock(state_->mutex);
  return state_->pass(false);
}

LiveUpdate LiveAnalysis::finish() {
  const std::scoped_lock lock(state_->mutex);
  return state_->pass(true);
}

}  // namespace mcscope::analyzer
