// The window: its menus, its banners, the start page and the views.
#pragma once

#include <QMainWindow>

#include "gui/views/start_page.hpp"
#include "gui/views/view.hpp"

class QProgressBar;
class QStackedWidget;
class QTabWidget;

namespace mcscope::gui {

// As --view takes them, in the order of Page.
constexpr std::array kPageNames{"findings", "delivery", "timeline", "journey",
                                "fabric",   "priority", "packets"};

class MainWindow : public QMainWindow {
 public:
  MainWindow();
  ~MainWindow() override;

  Session& session() { return session_; }
  void open(const Request& request);
  // Options for whatever is opened next.
  void set_options(const OptionTexts& options) { options_ = options; }
  void go(Page page);
  // Whether all that was asked for is on the screen.
  bool settled() const;

 protected:
  void closeEvent(QCloseEvent* event) override;
  void dragEnterEvent(QDragEnterEvent* event) override;
  void dropEvent(QDropEvent* event) override;

 private:
  void build_pages();
  void build_file_menu();
  void build_view_menu();
  void build_help_menu();
  void restore_layout();
  void show_state();
  void show_verdict(bool fresh);
  void complain(const QString& problem);

  void choose_files(bool add);
  void choose_folder();
  void open_paths(const QStringList& paths, bool add);
  void close_inputs();
  void edit_options();
  void capture(const std::vector<Port>& ports);
  void watch_hosts();
  void stop_live();

  // Asks where to, and writes there what `make` gives, on a worker.
  void export_as(const QString& what, const QString& suffix, const QString& name,
                 const std::function<std::string()>& make);
  void export_report(const QString& what, const QString& suffix, std::string (*report)(const Analysis&));
  void export_page();
  void export_picture();
  void export_evidence();
  void export_anonymized();

  Session session_;
  Agents agents_;
  Worker exporter_;
  OptionTexts options_;
  QString capture_folder_;
  QTimer progress_timer_;

  Banner* problem_ = new Banner("problem");
  Banner* activity_ = new Banner("activity");
  Banner* verdict_ = new Banner("verdict");
  Banner* loss_ = new Banner("capture-loss");
  QProgressBar* progress_;
  QPushButton* stop_ = nullptr;
  QStackedWidget* stack_;
  QTabWidget* tabs_;
  QWidget* filter_bar_ = nullptr;
  QLabel* totals_ = label();
  QAction* follow_ = nullptr;
  std::vector<QAction*> need_analysis_;
  std::vector<QAction*> need_files_;  // an analysis of files, and not of a watch
};

}  // namespace mcscope::gui
