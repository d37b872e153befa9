#include <QApplication>
#include <QCommandLineParser>
#include <QSettings>
#include <cstdio>

#include "base/text.hpp"
#include "gui/views/main_window.hpp"

namespace mcscope::gui {
namespace {

constexpr int kCouldNot = 2;

int refuse(const QString& problem) {
  const char* prefix = "mcscope-gui: ";
  for (const QString& line : problem.split('\n')) {
    std::fprintf(stderr, "%s%s\n", std::exchange(prefix, ""), printable(line.toStdString()).c_str());
  }
  return kCouldNot;
}

std::vector<std::string> strings_of(const QStringList& texts) {
  std::vector<std::string> strings;
  for (const QString& text : texts) strings.push_back(text.toStdString());
  return strings;
}

QStringList page_names() { return {kPageNames.begin(), kPageNames.end()}; }

void declare(QCommandLineParser& parser) {
  parser.setApplicationDescription("The desktop analyzer: who missed which multicast packets, and why.");
  parser.addHelpOption();
  parser.addVersionOption();
  parser.addPositionalArgument("INPUT", "Captures, text from the fabric's tools, folders, or NAME=FILE.",
                               "[INPUT...]");
  parser.addOptions({
      {"follow", "Keep reading the inputs as they grow."},
      {"address", "Say whose a point is.", "POINT=IP|MAC|GID"},
      {"expect", "Name the points that should receive a group.", "GROUP=POINTS"},
      {"sequence", "Where a feed that is not recognised keeps its sequence number.", "[GROUP[:PORT]=]SPEC"},
      {"lines", "Name two groups or points as the lines of one feed.", "A,B"},
      {"lossless-priority", "Name a priority that the network keeps lossless.", "N"},
      {"assume-contiguous", "Count a PSN gap that no point fills as loss."},
      {"same-clock", "Take captures that share no message to have synchronised clocks."},
      {"view", "Start in this view: " + page_names().join(", ") + ".", "NAME"},
      {"theme", "system, light or dark.", "NAME"},
      {"size", "The window's size, such as 1366x768.", "WxH"},
      {"screenshot", "Save the loaded window as a picture, and exit. It needs no display.", "FILE"},
  });
}

int take_screenshot(MainWindow& window, const QString& path) {
  QString problem;
  QObject::connect(&window.session(), &Session::failed, &window,
                   [&](const QString& text) { problem = text; });
  // Painting asks for more to be loaded, so the window has to stay settled through one.
  for (int quiet = 0; quiet < 3; quiet = window.settled() ? quiet + 1 : 0) {
    QEventLoop pause;
    QTimer::singleShot(20, &pause, &QEventLoop::quit);
    pause.exec();
  }
  if (!problem.isEmpty()) return refuse(problem);
  return window.grab().save(path)
             ? 0
             : refuse(path + ": the picture cannot be written; its name should end in .png");
}

int run(int count, char** arguments) {
  // Without a display Qt would abort, even for --help.
  const bool headless = std::ranges::all_of(std::array{"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"},
                                            qEnvironmentVariableIsEmpty);
  if (headless) qputenv("QT_QPA_PLATFORM", "offscreen");
  const QApplication application(count, arguments);
  QApplication::setOrganizationName("mcscope");
  QApplication::setApplicationName("mcscope-gui");
  QApplication::setApplicationVersion(MCSCOPE_VERSION);
  QApplication::setDesktopFileName("mcscope-gui");

  QCommandLineParser parser;
  declare(parser);
  if (!parser.parse(QApplication::arguments()))
    return refuse(parser.errorText() + " Run with --help for the options.");
  parser.process(application);
  if (headless && !parser.isSet("screenshot"))
    return refuse("there is no display; without one, use --screenshot FILE or mcscope analyze");

  const Request request{strings_of(parser.positionalArguments()),
                        {.expectations = strings_of(parser.values("expect")),
                         .addresses = strings_of(parser.values("address")),
                         .lossless_priorities = strings_of(parser.values("lossless-priority")),
                         .sequence = parser.values("sequence").join(' ').toStdString(),
                         .lines = strings_of(parser.values("lines")),
                         .assume_contiguous = parser.isSet("assume-contiguous"),
                         .same_clock = parser.isSet("same-clock")},
                        parser.isSet("follow")};
  request.options.parse();
  const qsizetype page = parser.isSet("view") ? page_names().indexOf(parser.value("view")) : 0;
  if (page < 0)
    return refuse("--view: '" + parser.value("view") + "' is not one of " + page_names().join(", "));
  if (parser.isSet("theme") && !QStringList{"system", "light", "dark"}.contains(parser.value("theme"))) {
    return refuse("--theme: '" + parser.value("theme") + "' is not system, light or dark");
  }
  const QSize size(parser.value("size").section('x', 0, 0).toInt(),
                   parser.value("size").section('x', 1).toInt());
  if (parser.isSet("size") && (size.isEmpty() || size.boundedTo({16384, 16384}) != size)) {
    return refuse("--size: '" + parser.value("size") + "' is not a size such as 1366x768");
  }

  apply_theme(parser.isSet("theme") ? parser.value("theme") : QSettings().value("theme").toString());
  MainWindow window;
  if (!size.isEmpty()) window.resize(size);
  if (page > 0) {
    QObject::connect(
        &window.session(), &Session::scene_changed, &window, [&] { window.go(static_cast<Page>(page)); },
        Qt::SingleShotConnection);
  }
  request.inputs.empty() ? window.set_options(request.options) : window.open(request);
  window.show();
  return parser.isSet("screenshot") ? take_screenshot(window, parser.value("screenshot"))
                                    : QApplication::exec();
}

}  // namespace
}  // namespace mcscope::gui

int main(int count, char** arguments) {
  try {
    return mcscope::gui::run(count, arguments);
  } catch (const std::exception& error) {
    return mcscope::gui::refuse(error.what());
  }
}
