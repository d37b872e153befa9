#include "gui/models/local_capture.hpp"

#include <net/if.h>
#include <sys/prctl.h>

#include <QCoreApplication>
#include <QDir>
#include <QStandardPaths>
#include <csignal>

namespace mcscope::gui {
namespace {

constexpr qsizetype kKeptBytes = 2000;

QByteArray contents(const QString& path) {
  QFile file(path);
  return file.open(QIODevice::ReadOnly) ? file.readAll().trimmed() : QByteArray();
}

QStringList entries(const QString& folder) {
  return QDir(folder).entryList(QDir::Dirs | QDir::NoDotAndDotDot);
}

}  // namespace

std::vector<Port> list_ports() {
  std::vector<Port> ports;
  for (const QString& device : entries("/sys/class/infiniband")) {
    const QString folder = "/sys/class/infiniband/" + device + "/ports/";
    for (const QString& number : entries(folder)) {
      const QString counters = folder + number + "/counters/";
      ports.push_back({device + ':' + number, true, contents(folder + number + "/state").contains("ACTIVE"),
                       contents(counters + "port_rcv_packets").toULongLong() +
                           contents(counters + "port_xmit_packets").toULongLong()});
    }
  }
  for (const QString& name : entries("/sys/class/net")) {
    const QString folder = "/sys/class/net/" + name;
    ports.push_back({name, false, (contents(folder + "/flags").toUInt(nullptr, 0) & IFF_UP) != 0,
                     contents(folder + "/statistics/rx_packets").toULongLong() +
                         contents(folder + "/statistics/tx_packets").toULongLong()});
  }
  std::ranges::stable_sort(ports, {},
                           [](const Port& port) { return std::pair(!port.up, port.name == "lo"); });
  return ports;
}

QString agent_program() {
  for (const QStringList& folders : {QStringList{QCoreApplication::applicationDirPath()}, QStringList()}) {
    for (const char* name : {"mcscope-agent", "mcscope"}) {
      QString found = QStandardPaths::findExecutable(name, folders);
      if (!found.isEmpty()) return found;
    }
  }
  return {};
}

Agents::~Agents() {
  for (QProcess* process : findChildren<QProcess*>()) {
    process->disconnect();
    process->terminate();
    process->waitForFinished(5000);
  }
}

void Agents::start(const std::vector<Port>& ports, const QString& folder) {
  dismiss();
  const QString program = agent_program();
  if (program.isEmpty()) return on_ended("The mcscope command, which does the capturing, is not installed");
  if (!QDir().mkpath(folder)) return on_ended(folder + ": the folder for the capture cannot be made");
  agents_.resize(ports.size());
  for (size_t at = 0; at < ports.size(); ++at) {
    Agent* agent = &agents_[at];
    QProcess* process = agent->process = new QProcess(this);
    const QString name = QString(ports[at].name).replace(':', '-');
    files_.append(folder + '/' + name + ".pcapng");
    process->setStandardOutputFile(QProcess::nullDevice());
    // An agent must not outlive a window that crashed.
    process->setChildProcessModifier([] { prctl(PR_SET_PDEATHSIG, SIGTERM); });
    connect(process, &QProcess::readyReadStandardError, this, [this, agent] { listen(*agent); });
    connect(process, &QProcess::finished, this, [this, agent, name](int status, QProcess::ExitStatus how) {
      const QString said = QString::fromUtf8(agent->said).trimmed();
      const bool failed = how == QProcess::NormalExit ? status != 0 : !stopping_;
      ended(*agent, failed ? "The capture on " + name + " failed. " + said : QString());
    });
    connect(
        process, &QProcess::errorOccurred, process,
        [this, agent, process](QProcess::ProcessError error) {
          if (error != QProcess::FailedToStart || process->property("dismissed").toBool()) return;
          ended(*agent, process->program() + ": " + process->errorString());
        },
        Qt::QueuedConnection);
    process->start(program, {"capture", ports[at].rdma ? "-d" : "-i", ports[at].name, "--name", name, "-w",
                             files_.last()});
  }
}

void Agents::listen(Agent& agent) {
  agent.said += agent.process->readAllStandardError();
  const bool news = !agent.ready && agent.said.contains("Capturing on");
  agent.ready |= news;
  agent.said = agent.said.right(kKeptBytes);
  if (news && !stopping_ && std::ranges::all_of(agents_, &Agent::ready)) on_started(files_);
}

void Agents::ended(Agent& agent, const QString& problem) {
  agent.ended = true;
  if (problem_.isEmpty()) problem_ = problem;
  if (!std::ranges::all_of(agents_, &Agent::ended)) return stop();
  const QString first_problem = problem_;
  dismiss();
  on_ended(first_problem);
}

void Agents::stop() {
  if (std::exchange(stopping_, true)) return;
  for (const Agent& agent : agents_) agent.process->terminate();
}

void Agents::dismiss() {
  for (const Agent& agent : agents_) {
    agent.process->disconnect();
    agent.process->setProperty("dismissed", true);
    connect(agent.process, &QProcess::finished, agent.process, &QObject::deleteLater);
    agent.process->terminate();
    if (agent.process->state() == QProcess::NotRunning) agent.process->deleteLater();
  }
  agents_.clear();
  files_.clear();
  problem_.clear();
  stopping_ = false;
}

}  // namespace mcscope::gui
