#include "gui/models/worker.hpp"

#include <utility>

namespace mcscope::gui {

Worker::Worker(std::function<void(const std::string&)> failed) : failed_(std::move(failed)) {
  thread_.setMaxThreadCount(1);
}

Worker::~Worker() {
  abandon();
  thread_.waitForDone();
}

void Worker::run(std::function<Delivery(const Cancel&)> job) {
  ++pending_;
  thread_.start([this, job = std::move(job), cancel = cancel_] {
    Delivery delivery;
    try {
      delivery = job(*cancel);
    } catch (const std::exception& error) {
      delivery = [this, problem = std::string(error.what())] { failed_(problem); };
    }
    QMetaObject::invokeMethod(this, [this, delivery, cancel] {
      if (*cancel) return;
      --pending_;
      delivery();
    });
  });
}

void Worker::abandon() {
  *std::exchange(cancel_, std::make_shared<Cancel>(false)) = true;
  pending_ = 0;
  thread_.clear();
}

}  // namespace mcscope::gui
