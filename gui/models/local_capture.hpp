// Live capture: this host's ports, and agents that record them in processes of their own.
#pragma once

#include <QProcess>
#include <functional>
#include <memory>

namespace mcscope::gui {

struct Port {
  QString name;  // a netdev, or DEVICE:PORT
  bool rdma = false;
  bool up = false;
  uint64_t packets = 0;  // both ways, so far
};

std::vector<Port> list_ports();

// The mcscope command beside this program, else the one on the PATH; empty if there is none. Its copy with
// file capabilities, mcscope-agent, comes first for a user who may run it.
QString agent_program();

// One `mcscope capture` for each port.
class Agents : public QObject {
 public:
  std::function<void(const QStringList& files)> on_started;  // all of them are recording
  std::function<void(const QString& problem)> on_ended;      // empty after stop()

  ~Agents() override;

  void start(const std::vector<Port>& ports, const QString& folder);
  // They close their files, and on_ended follows.
  void stop();
  // Ends them without a word.
  void dismiss();
  bool running() const { return !agents_.empty(); }

 private:
  struct Agent {
    QProcess* process = nullptr;
    QByteArray said;  // the end of its standard error
    bool ready = false;
    bool ended = false;
  };

  void listen(Agent& agent);
  void ended(Agent& agent, const QString& problem);

  std::vector<Agent> agents_;
  QStringList files_;
  QString problem_;
  bool stopping_ = false;
};

}  // namespace mcscope::gui
