#include "gui/models/session.hpp"

#include <chrono>
#include <condition_variable>

#include "base/text.hpp"
#include "gui/models/host_watch.hpp"

namespace mcscope::gui {
namespace {

using SteadyClock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kFollowInterval{500};

}  // namespace

struct Session::Job {
  analyzer::Progress progress;
  std::mutex mutex;
  std::condition_variable woken;
  bool follow = false;
  Filter filter;
  std::vector<std::string> hosts;  // of a watch; only its thread uses them

  // Returns whether to go on following.
  bool rest(SteadyClock::duration length) {
    std::unique_lock lock(mutex);
    return !woken.wait_for(lock, length, [this] { return !follow; });
  }
  void stop() {
    const std::lock_guard lock(mutex);
    follow = false;
    woken.notify_all();
  }
  Filter current_filter() {
    const std::lock_guard lock(mutex);
    return filter;
  }
};

Session::Session() : filtering_([this](const std::string& problem) { Q_EMIT failed(qs(problem)); }) {
  // A cancelled job may take a moment to notice, and the next one should not wait for it.
  readers_.setMaxThreadCount(4);
}

Session::~Session() {
  blockSignals(true);
  cancel();
  readers_.waitForDone();
}

void Session::open(Request request) {
  cancel();
  job_ = std::make_shared<Job>();
  request.follow |= request.hosts.has_value();
  hosts_state_.clear();
  job_->follow = request.follow;
  if (request.has_same_source(shown_request_)) job_->filter = filter_;
  request_ = std::move(request);
  loading_ = true;
  readers_.start([this, wanted = request_, job = job_] {
    try {
      wanted.hosts ? watch(wanted, job) : read(wanted, job);
    } catch (const std::exception& error) {
      QMetaObject::invokeMethod(this, [this, job, problem = qs(error.what())] {
        if (job != job_) return;
        // The request is kept for a moment, so that the listener can tell what failed.
        Q_EMIT failed(problem);
        if (job == job_) cancel();
      });
    }
  });
  Q_EMIT state_changed();
}

void Session::read(const Request& request, const std::shared_ptr<Job>& job) {
  analyzer::Engine engine(request.options.parse());
  engine.open(request.inputs);
  for (bool follow = request.follow, first = true;; first = false) {
    const bool news = engine.read(job->progress, follow) || first || !follow;
    const auto started = SteadyClock::now();
    if (news) deliver(job, engine.conclude(job->progress), !follow);
    if (!follow) return;
    // Concluding takes longer the more lies past the watermark; it gets at most a third of the time.
    follow = job->rest(std::max<SteadyClock::duration>(kFollowInterval, 2 * (SteadyClock::now() - started)));
    if (job->progress.cancel) return;
  }
}

void Session::watch(const Request& request, const std::shared_ptr<Job>& job) {
  HostWatch watching(*request.hosts, request.options);
  job->hosts = watching.names;
  while (job->rest({})) {
    if (!watching.analysis.read_until_due(100 * kMillisecond)) continue;
    QMetaObject::invokeMethod(this, [this, job, state = watching.state()] {
      if (job == job_) hosts_state_ = state;
    });
    deliver(job, watching.analysis.step().analysis, false);
  }
  // Also after a cancel, since an agent that is asked to end has gone by the time that its stream has.
  watching.hosts->stop();
  watching.analysis.drain([&](Duration waited) { return job->progress.cancel && waited > 2 * kSecond; });
  if (!job->progress.cancel) deliver(job, watching.analysis.finish().analysis, true);
}

void Session::deliver(const std::shared_ptr<Job>& job, std::shared_ptr<const Analysis> analysis, bool last) {
  const ScenePtr scene =
      make_scene(std::move(analysis), job->current_filter(), job->hosts, job->progress.cancel);
  QMetaObject::invokeMethod(this, [this, job, scene, last] { take(job, scene, last); });
}

void Session::take(const std::shared_ptr<Job>& job, const ScenePtr& scene, bool last) {
  if (job != job_) return;
  if (loading_) ++reading_;
  const bool fresh =
      std::exchange(loading_, false) && (!request_.has_same_source(shown_request_) || !has_analysis());
  shown_request_ = request_;
  if (last) job_.reset();
  filtering_.abandon();
  if (fresh) filter_ = scene->filter;
  show(scene, fresh);
  if (!can_count(*scene->analysis, filter_)) return set_filter(filter_);
  if (scene->filter != filter_) refilter();
  Q_EMIT state_changed();
}

void Session::show(ScenePtr scene, bool fresh) {
  if (fresh) {
    selection_ = {};
  } else if (scene->analysis != scene_->analysis) {
    selection_ = carry_over(selection_, *scene_->analysis, *scene->analysis);
  }
  const bool shown =
      selection_.finding && std::ranges::binary_search(scene->findings, *selection_.finding) &&
      (!selection_.incident || std::ranges::binary_search(scene->incidents, *selection_.incident));
  if (!shown) {
    const Selection first =
        scene->incidents.empty() ? Selection{} : selection_of_incident(*scene, scene->incidents.front());
    selection_.finding = selection_.incident = std::nullopt;
    if (selection_ == Selection{}) selection_ = first;
    selection_.finding = first.finding;
    selection_.incident = first.incident;
  }
  ScenePtr old = std::exchange(scene_, std::move(scene));
  Q_EMIT scene_changed(fresh);
  // Freeing a large analysis takes long enough to be felt.
  readers_.start([freed = std::move(old)]() mutable { freed.reset(); });
}

void Session::cancel() {
  if (!job_) return;
  job_->progress.cancel = true;
  std::exchange(job_, nullptr)->stop();
  loading_ = false;
  shown_request_.follow = false;
  request_ = shown_request_;
  Q_EMIT state_changed();
}

void Session::close() {
  cancel();
  filtering_.abandon();
  request_ = shown_request_ = {};
  filter_ = {};
  show(empty_scene(), true);
  Q_EMIT state_changed();
}

void Session::stop_following() {
  if (job_) job_->stop();
  request_.follow = false;
  Q_EMIT state_changed();
}

std::optional<double> Session::progress() const {
  const uint64_t total = job_ ? job_->progress.total.load() : 0;
  if (total == 0) return std::nullopt;
  return std::min(1.0, static_cast<double>(job_->progress.done) / static_cast<double>(total));
}

void Session::set_filter(Filter filter) {
  if (!can_count(*scene_->analysis, filter)) {
    filter.time.reset();
    Q_EMIT failed(qs("That time cannot be counted by itself. " + scene_->forgotten_text()));
  }
  if (filter == filter_ || !has_analysis()) return;
  filter_ = filter;
  if (job_ && !loading_) {
    const std::lock_guard lock(job_->mutex);
    job_->filter = filter;
  }
  refilter();
  Q_EMIT state_changed();
}

void Session::refilter() {
  filtering_.abandon();
  filtering_.run([this, shown = scene_, wanted = filter_](const Worker::Cancel& abandoned) {
    return [this, made = make_scene(shown->analysis, wanted, shown->hosts, abandoned)] {
      show(made, false);
      Q_EMIT state_changed();
    };
  });
}

void Session::select(Selection selection) {
  if (!selection.finding) {
    selection.finding = selection_.finding;
    selection.incident = selection_.incident;
  }
  if (selection == selection_) return;
  selection_ = selection;
  Q_EMIT selection_changed();
}

}  // namespace mcscope::gui
