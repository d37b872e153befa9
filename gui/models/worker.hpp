#pragma once

#include <QObject>
#include <QThreadPool>
#include <atomic>
#include <functional>
#include <memory>
#include <string>

namespace mcscope::gui {

// Runs jobs in order on a thread of its own, and hands their results to the thread that made it.
class Worker : public QObject {
 public:
  using Cancel = std::atomic<bool>;
  using Delivery = std::function<void()>;

  // `failed` gets the text of what a job throws.
  explicit Worker(std::function<void(const std::string&)> failed);
  ~Worker() override;

  // What `job` returns is called on this object's thread, unless abandon() came in between.
  void run(std::function<Delivery(const Cancel&)> job);
  void abandon();
  bool busy() const { return pending_ > 0; }

 private:
  std::function<void(const std::string&)> failed_;
  std::shared_ptr<Cancel> cancel_ = std::make_shared<Cancel>(false);
  int pending_ = 0;
  QThreadPool thread_;
};

}  // namespace mcscope::gui
