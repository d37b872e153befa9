#include "samples/verbs/options.hpp"

#include <CLI/CLI.hpp>

namespace mcscope::sample {
namespace {

Gid address(const std::string& option, const std::string& text) {
  const auto gid = Gid::parse(text);
  if (!gid) throw CLI::ValidationError(option, text + " is not an IP address or a GID");
  return *gid;
}

// Each group, followed by the `span` - 1 after it.
std::vector<Gid> expand(const std::vector<std::string>& names, unsigned span) {
  std::vector<Gid> groups;
  for (const std::string& name : names) {
    const Gid first = address("--group", name);
    if (!first.is_multicast()) throw CLI::ValidationError("--group", name + " is not a multicast address");
    for (unsigned i = 0; i < span; ++i) groups.push_back(Gid::from_halves(first.prefix(), first.guid() + i));
  }
  return groups;
}

void add_common(CLI::App& app, Options& options) {
  app.add_option("-d,--device", options.device, "RDMA device [the first, or that of --bind]");
  app.add_option("--port", options.port, "Its port [1]")->check(CLI::Range(1, 255));
  app.add_option("--gid-index", options.gid_index, "Source GID [the first RoCEv2 one that suits the group]")
      ->check(CLI::Range(0, 255));
  app.add_option("--pkey-index", options.pkey_index, "P_Key index [0]");
  app.add_option("--qkey", options.qkey, "Q_Key [0x01234567, as rdma_cm uses]");
  app.add_option("--join", options.join,
                 "cm or send-only through rdma_cm, socket for an IP join alone, or none [auto: cm, but none "
                 "for a RoCE sender]")
      ->check(CLI::IsMember({"auto", "cm", "send-only", "socket", "none"}));
  app.add_option("--mlid", options.mlid, "Use this MLID, not the join's");
  app.add_option("--qps", options.qps, "Number of QPs [1]")->check(CLI::Range(1, 10000));
  app.add_flag("--threads", options.threads, "Give each QP a thread");
  app.add_flag("--fork", options.fork, "Do the work in a forked child");
  app.add_flag("--extended", options.extended, "Use ibv_cq_ex and ibv_qp_ex");
  app.add_option("--buffers", options.buffers, "Receive buffers of each QP [1024]")
      ->check(CLI::Range(0, 1 << 20));
  app.add_option("--buffer-size", options.buffer_size, "Their size, the 40-byte GRH included [4136]")
      ->check(CLI::Range(1, 1 << 16));
}

void add_receiving(CLI::App& app, Options& options) {
  app.add_option("-n,--count", options.count,
                 "End after this many messages on each QP [at SIGINT or SIGTERM]");
  app.add_flag("--no-attach", options.no_attach, "Fault: do not attach the QPs");
  app.add_flag("--not-ready", options.not_ready, "Fault: leave the QPs in INIT");
  app.add_flag("--no-repost", options.no_repost, "Fault: use each buffer only once");
}

void add_sending(CLI::App& app, Options& options) {
  options.count = 100;
  options.listen = false;
  app.add_option("-n,--count", options.count, "Messages from each QP to each group [100]");
  app.add_option("--size", options.size, "Payload bytes [64]")->check(CLI::Range(0, 1 << 16));
  app.add_option("--rate", options.rate,
                 "Messages a second from each QP to each group, 0 for no limit [1000]")
      ->check(CLI::NonNegativeNumber);
  app.add_flag("--identical", options.identical,
               "Send one payload again and again, without sequence numbers");
  app.add_option("--sl", options.sl, "Service level [0]")->check(CLI::Range(0, 15));
  app.add_option("--traffic-class", options.traffic_class, "The ToS byte: DSCP times four [0]")
      ->check(CLI::Range(0, 255));
  app.add_option("--first-psn", options.first_psn, "[0]")->check(CLI::Range(0, 0xffffff));
  app.add_flag("--listen", options.listen, "Also attach and receive");
  app.add_flag("--hold", options.hold, "Keep the QPs after sending, until SIGINT or SIGTERM");
}

}  // namespace

Options parse_options(Role role, int argc, char** argv) {
  const bool sender = role == Role::sender;
  CLI::App app(std::string(sender ? "Sends" : "Receives") +
               " RDMA UD multicast, and prints its own counts as JSON.");
  Options options{.role = role};
  std::vector<std::string> groups;
  unsigned span = 1;
  std::string bind;
  app.add_option("-g,--group", groups, "IP group or MGID; may be repeated")->required();
  app.add_option("--span", span, "Use this many consecutive groups from each [1]")
      ->check(CLI::Range(1, 65536));
  app.add_option("-b,--bind", bind,
                 "Local IP address, which chooses device and GID; InfiniBand joins need it");
  add_common(app, options);
  (sender ? add_sending : add_receiving)(app, options);
  try {
    app.parse(argc, argv);
    options.groups = expand(groups, span);
    if (!bind.empty()) options.bind = address("--bind", bind);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? 0 : 2);
  }
  return options;
}

}  // namespace mcscope::sample
