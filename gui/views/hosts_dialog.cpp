#include "gui/views/hosts_dialog.hpp"

#include <QSettings>

#include "base/error.hpp"
#include "gui/models/host_watch.hpp"
#include "gui/views/form_dialog.hpp"

namespace mcscope::gui {

void ask_for_hosts(QWidget* parent, const OptionTexts& options,
                   const std::function<void(const Request&)>& start) {
  auto* form =
      new FormDialog(parent, "watch", "Watch hosts",
                     "Starts an agent on each host through ssh, which must log in without asking. Only "
                     "digests come back, and no packets are kept.");
  const auto field = [&](const QString& name, const char* title, const char* example) {
    return form->field(name, title, example, QSettings().value("watch/" + name).toString());
  };
  const auto tick = [&](const QString& name, const char* title) {
    return form->tick(name, title, QSettings().value("watch/" + name).toBool());
  };
  QLineEdit* hosts = field("hosts", "&Hosts", "such as login1,node[01-16], or the path of an MPI hostfile");
  QLineEdit* groups = field("groups", "&Groups", "such as 239.1.1.1; else all");
  QLineEdit* netdevs = field("netdevs", "&Interface", "[HOSTS=]NETDEV; else each host chooses");
  QLineEdit* devices = field("devices", "&RDMA port", "[HOSTS=]DEVICE[:PORT], such as mlx5_0:1");
  QLineEdit* agent = field("agent", "&Path of mcscope", "if it is not in the hosts' PATH");
  QLineEdit* config = field("ssh-config", "ssh &configuration", "in place of ~/.ssh/config");
  QCheckBox* push = tick("push", "Copy the portable &agent to each host, and remove it afterwards");
  QCheckBox* sudo = tick("sudo", "Run the agents through &sudo -n");
  form->ask([=] {
    const auto trimmed = [](const QLineEdit* edit) { return edit->text().trimmed().toStdString(); };
    if (trimmed(hosts).empty()) throw Error("Name the hosts to watch");
    Request request{.options = options,
                    .hosts = capture::HostOptions{.hosts = {trimmed(hosts)},
                                                  .netdevs = words_of(netdevs),
                                                  .devices = words_of(devices),
                                                  .agent = trimmed(agent),
                                                  .ssh_config = trimmed(config),
                                                  .push = push->isChecked(),
                                                  .sudo = sudo->isChecked()}};
    request.options.groups = words_of(groups);
    watch_plan(*request.hosts, request.options);
    QSettings settings;
    for (const QLineEdit* edit : {hosts, groups, netdevs, devices, agent, config})
      settings.setValue("watch/" + edit->objectName(), edit->text());
    for (const QCheckBox* box : {push, sudo})
      settings.setValue("watch/" + box->objectName(), box->isChecked());
    start(request);
  });
}

}  // namespace mcscope::gui
