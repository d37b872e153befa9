// Opens a folder in the real window, uses every view, and prints how long things took as JSON.
#include <fmt/core.h>
#include <sys/resource.h>

#include <QApplication>
#include <QElapsedTimer>
#include <QKeyEvent>
#include <ctime>

#include "gui/views/main_window.hpp"

namespace mcscope::gui {
namespace {

double milliseconds(const QElapsedTimer& timer) { return static_cast<double>(timer.nsecsElapsed()) / 1e6; }

void settle(const MainWindow& window) {
  do {
    QApplication::processEvents(QEventLoop::WaitForMoreEvents);
  } while (!window.settled());
  QApplication::processEvents();
}

void press(QWidget* widget, Qt::Key key) {
  QKeyEvent event(QEvent::KeyPress, key, {});
  QApplication::sendEvent(widget, &event);
}

// From the whole recording down to nanoseconds, around its first fault.
std::vector<double> frame_times(MainWindow& window) {
  window.go(Page::timeline);
  settle(window);
  auto* timeline = window.findChild<QAbstractScrollArea*>("timeline");
  std::vector<double> frames;
  for (int zoom = 0; zoom < 28; ++zoom) {
    std::array<double, 5> repeats{};
    for (double& repeat : repeats) {
      QElapsedTimer timer;
      timer.start();
      timeline->viewport()->repaint();
      repeat = milliseconds(timer);
      settle(window);
    }
    std::ranges::sort(repeats);
    frames.push_back(repeats[repeats.size() / 2]);
    press(timeline, Qt::Key_Plus);
  }
  return frames;
}

// In CPU time.
double median_frame(MainWindow& window) {
  std::array<double, 5> repeats{};
  for (double& repeat : repeats) {
    settle(window);
    const std::clock_t started = std::clock();
    window.repaint();
    repeat = static_cast<double>(std::clock() - started) * 1000 / CLOCKS_PER_SEC;
  }
  std::ranges::sort(repeats);
  return repeats[repeats.size() / 2];
}

// Of the whole window: in the tree, the matrix and the lanes, while their folds open and close.
double slowest_overview_frame(MainWindow& window) {
  double slowest = 0;
  for (const auto& [page, name, key] : {std::tuple(Page::findings, "replication", Qt::Key_Down),
                                        std::tuple(Page::delivery, "matrix", Qt::Key_Right),
                                        std::tuple(Page::timeline, "timeline", Qt::Key_Down)}) {
    window.go(page);
    slowest = std::max(slowest, median_frame(window));
    for (int step = 0; step < 12; ++step) {
      press(window.findChild<QWidget*>(name), step % 3 == 2 ? Qt::Key_Space : key);
      slowest = std::max(slowest, median_frame(window));
    }
  }
  return slowest;
}

void use_every_view(MainWindow& window) {
  for (size_t page = 0; page < kPageNames.size(); ++page) {
    window.go(static_cast<Page>(page));
    settle(window);
  }
}

int run(const std::string& folder) {
  QElapsedTimer started;
  started.start();
  MainWindow window;
  window.resize(1920, 1080);
  window.show();
  QApplication::processEvents();

  double stall = 0;
  QElapsedTimer since_tick;
  QTimer ticker;
  QObject::connect(&ticker, &QTimer::timeout, &ticker, [&] {
    stall = std::max(stall, milliseconds(since_tick));
    since_tick.start();
  });
  since_tick.start();
  ticker.start(5);

  window.open({{folder}});
  settle(window);
  if (!window.session().has_analysis()) return 1;
  const double verdict = milliseconds(started);

  const std::vector<double> frames = frame_times(window);
  press(window.findChild<QWidget*>("timeline"), Qt::Key_Home);
  const double overview = slowest_overview_frame(window);
  use_every_view(window);
  press(window.findChild<QWidget*>("packets"), Qt::Key_PageDown);
  const Interval all = window.session().scene()->extent;
  window.session().set_filter({.time = std::pair(all.from + (all.to - all.from) / 2, all.to)});
  use_every_view(window);

  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print(R"({{"verdict_ms": {}, "frame_ms": {}, "stall_ms": {}, "peak_mib": {}, "lanes": {}, )"
             R"("overview_ms": {}}})",
             verdict, std::ranges::max(frames), stall, usage.ru_maxrss / 1024,
             window.session().scene()->lanes.size(), overview);
  return 0;
}

}  // namespace
}  // namespace mcscope::gui

int main(int count, char** arguments) {
  const QApplication application(count, arguments);
  return count == 2 ? mcscope::gui::run(arguments[1]) : 2;
}
