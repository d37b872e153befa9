// What the window shows before anything is open: files, the reference cases and this host's ports.
#pragma once

#include <QTimer>

#include "gui/models/local_capture.hpp"
#include "gui/views/widgets.hpp"

namespace mcscope::gui {

class StartPage : public QWidget {
 public:
  struct Actions {
    std::function<void()> choose_files;
    std::function<void()> choose_folder;
    std::function<void(const Request&)> open;
    std::function<void(const std::vector<Port>&)> capture;
    std::function<void()> watch_hosts;
  };

  explicit StartPage(Actions actions);

  // Puts the inputs first among the recent ones.
  static void remember(const std::vector<std::string>& inputs);

 protected:
  void showEvent(QShowEvent* event) override;
  void hideEvent(QHideEvent* event) override;

 private:
  void list_recent();
  void list_cases();
  void open_case(int row);
  void poll_ports();
  void capture();

  Actions actions_;
  ListView* recent_;
  ListView* cases_;
  ListView* ports_;
  QPushButton* capture_;
  std::vector<std::vector<std::string>> recent_inputs_;
  std::vector<QString> case_folders_;
  std::vector<Port> listed_ports_;
  std::map<QString, std::deque<uint64_t>> activity_;  // packets in each of the last seconds
  QTimer timer_;
};

}  // namespace mcscope::gui
