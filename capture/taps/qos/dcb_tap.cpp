#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <map>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "capture/taps/qos/taps.hpp"

namespace mcscope::capture {
namespace {

template <class Visit>
void for_each_attribute(Bytes bytes, Visit visit) {
  while (bytes.size() >= sizeof(nlattr)) {
    const auto header = load<nlattr>(bytes.data());
    if (header.nla_len < sizeof header || header.nla_len > bytes.size()) {
      throw Error("the kernel's DCB answer is damaged");
    }
    visit(header.nla_type & NLA_TYPE_MASK, bytes.subspan(sizeof header, header.nla_len - sizeof header));
    bytes = bytes.subspan(std::min<size_t>(NLA_ALIGN(header.nla_len), bytes.size()));
  }
}

void read_applications(Bytes table, wire::DcbState& state) {
  for_each_attribute(table, [&](int type, Bytes value) {
    if (type != DCB_ATTR_IEEE_APP || value.size() < sizeof(dcb_app)) return;
    const auto entry = load<dcb_app>(value.data());
    if (entry.selector != IEEE_8021QAZ_APP_SEL_DSCP) return;
    state.dscp_priorities.push_back(static_cast<uint8_t>(entry.protocol));
    state.dscp_priorities.push_back(entry.priority);
  });
}

class DcbTap : public Tap {
 public:
  DcbTap(std::vector<std::string> netdevs, Recorder& recorder)
      : socket_(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)),
        netdevs_(std::move(netdevs)),
        recorder_(recorder) {
    if (!socket_) throw os_error("cannot open a netlink socket");
    std::erase_if(netdevs_, [&](const std::string& netdev) { return !ask(netdev); });
  }

  bool has_ports() const { return !netdevs_.empty(); }

  void record_state() override {
    recorded_.clear();
    poll();
  }

  void poll() override {
    for (const std::string& netdev : netdevs_) {
      const auto state = ask(netdev);
      if (!state || recorded_[netdev] == *state) continue;
      recorded_[netdev] = *state;
      recorder_.record(*state);
    }
  }

  // Each question costs the adapter several firmware commands, and the settings rarely change.
  Duration interval() const override { return 5 * kSecond; }

 private:
  std::optional<wire::DcbState> ask(const std::string& netdev) const {
    struct {
      nlmsghdr header;
      dcbmsg message;
      nlattr attribute;
      char name[IFNAMSIZ];
    } request{};
    request.header = {.nlmsg_len = sizeof request, .nlmsg_type = RTM_GETDCB, .nlmsg_flags = NLM_F_REQUEST};
    request.message.cmd = DCB_CMD_IEEE_GET;
    request.attribute = {.nla_len = sizeof(nlattr) + IFNAMSIZ, .nla_type = DCB_ATTR_IFNAME};
    netdev.copy(request.name, IFNAMSIZ - 1);
    if (send(socket_.get(), &request, sizeof request, 0) < 0) {
      throw os_error(netdev + ": cannot ask for the DCB settings");
    }
    // The kernel has answered by the time that send() returns.
    Buffer answer(16384);
    const ssize_t size = recv(socket_.get(), answer.data(), answer.size(), MSG_DONTWAIT);
    if (size < 0) throw os_error(netdev + ": no answer about the DCB settings");
    return read_dcb_answer(netdev, Bytes(answer).first(size));
  }

  Descriptor socket_;
  std::vector<std::string> netdevs_;
  Recorder& recorder_;
  std::map<std::string, wire::DcbState> recorded_;
};

}  // namespace

std::optional<wire::DcbState> read_dcb_answer(const std::string& netdev, Bytes answer) {
  constexpr size_t kHeaders = sizeof(nlmsghdr) + sizeof(dcbmsg);
  const auto header = answer.size() < kHeaders ? nlmsghdr{} : load<nlmsghdr>(answer.data());
  if (header.nlmsg_len < kHeaders || header.nlmsg_len > answer.size()) {
    throw Error("the kernel's DCB answer is cut short");
  }
  if (header.nlmsg_type == NLMSG_ERROR) {
    const int code = -load<int32_t>(&answer[sizeof header]);
    if (code == EOPNOTSUPP || code == ENODEV) return std::nullopt;
    throw os_error(netdev + ": cannot read the DCB settings", code);
  }
  wire::DcbState state{.netdev = netdev};
  for_each_attribute(answer.first(header.nlmsg_len).subspan(kHeaders), [&](int family, Bytes settings) {
    if (family != DCB_ATTR_IEEE) return;
    for_each_attribute(settings, [&](int type, Bytes value) {
      constexpr size_t kMaskAt = offsetof(ieee_pfc, pfc_en);
      if (type == DCB_ATTR_IEEE_PFC && value.size() > kMaskAt) state.pfc = value[kMaskAt];
      if (type == DCB_ATTR_IEEE_APP_TABLE) read_applications(value, state);
    });
  });
  return state;
}

std::unique_ptr<Tap> open_dcb_tap(const TapOptions& options, Recorder& recorder) {
  auto tap = std::make_unique<DcbTap>(lowest_netdevs(options.netdev), recorder);
  if (!tap->has_ports()) return nullptr;
  return tap;
}

}  // namespace mcscope::capture
