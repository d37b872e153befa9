// The open inputs, and the one filter and one selection that all views share.
#pragma once

#include <QObject>
#include <QThreadPool>

#include "analyzer/engine.hpp"
#include "capture/collect/host_options.hpp"
#include "gui/models/selection.hpp"
#include "gui/models/worker.hpp"

namespace mcscope::gui {

inline QString qs(std::string_view text) {
  return QString::fromUtf8(text.data(), static_cast<qsizetype>(text.size()));
}

using analyzer::OptionTexts;

struct Request {
  std::vector<std::string> inputs;
  OptionTexts options;
  bool follow = false;                        // the files are still growing
  std::optional<capture::HostOptions> hosts;  // watched in place of the inputs, which is a kind of following

  bool has_same_source(const Request& other) const { return inputs == other.inputs && hosts == other.hosts; }
};

class Session : public QObject {
  Q_OBJECT

 public:
  Session();
  ~Session() override;

  // What is shown stays until the new analysis is ready.
  void open(Request request);
  void cancel();
  void close();
  // Reads to the end of the files once more, and then no further.
  void stop_following();

  const Request& request() const { return request_; }
  bool has_analysis() const { return scene_ != empty_scene(); }
  bool loading() const { return loading_; }
  bool following() const { return job_ && request_.follow; }
  // Whether the scene has caught up with the request and the filter.
  bool settled() const { return !loading_ && !filtering_.busy() && (!job_ || request_.follow); }
  // Of a watch on hosts.
  const std::string& hosts_state() const { return hosts_state_; }
  // From 0 to 1, where that is known.
  std::optional<double> progress() const;

  const ScenePtr& scene() const { return scene_; }
  // Changes when the scene is of inputs that were read from their start again, and so may have been
  // rewritten.
  uint64_t reading() const { return reading_; }
  const Filter& filter() const { return filter_; }
  void set_filter(Filter filter);
  const Selection& selection() const { return selection_; }
  // The finding stays selected unless `selection` names another.
  void select(Selection selection);

 Q_SIGNALS:
  void state_changed();
  // `fresh` is false for a change of filter and for a live update.
  void scene_changed(bool fresh);
  void selection_changed();
  void failed(const QString& problem);

 private:
  struct Job;

  void read(const Request& request, const std::shared_ptr<Job>& job);
  void watch(const Request& request, const std::shared_ptr<Job>& job);
  void deliver(const std::shared_ptr<Job>& job, std::shared_ptr<const Analysis> analysis, bool last);
  void take(const std::shared_ptr<Job>& job, const ScenePtr& scene, bool last);
  void show(ScenePtr scene, bool fresh);
  void refilter();

  Request request_;
  Request shown_request_;
  std::shared_ptr<Job> job_;
  std::string hosts_state_;
  bool loading_ = false;
  uint64_t reading_ = 0;
  ScenePtr scene_ = empty_scene();
  Filter filter_;
  Selection selection_;
  Worker filtering_;
  QThreadPool readers_;
};

}  // namespace mcscope::gui
