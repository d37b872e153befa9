#include <libmnl/libmnl.h>
#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <map>

#include "base/error.hpp"
#include "capture/os/module.hpp"
#include "capture/taps/qos/dcb/answer.hpp"
#include "capture/taps/qos/taps.hpp"

namespace mcscope::capture {
namespace {

class DcbTap : public Tap {
 public:
  DcbTap(std::vector<std::string> netdevs, Recorder& recorder)
      : socket_(mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK), mnl_socket_close),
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
    Buffer buffer(16384);
    nlmsghdr* request = mnl_nlmsg_put_header(buffer.data());
    request->nlmsg_type = RTM_GETDCB;
    request->nlmsg_flags = NLM_F_REQUEST;
    static_cast<dcbmsg*>(mnl_nlmsg_put_extra_header(request, sizeof(dcbmsg)))->cmd = DCB_CMD_IEEE_GET;
    mnl_attr_put_strz(request, DCB_ATTR_IFNAME, netdev.c_str());
    if (mnl_socket_sendto(socket_.get(), request, request->nlmsg_len) < 0)
      throw os_error(netdev + ": cannot ask for the DCB settings");
    // The kernel has answered by the time that the request is sent.
    const ssize_t size = mnl_socket_recvfrom(socket_.get(), buffer.data(), buffer.size());
    if (size < 0) throw os_error(netdev + ": no answer about the DCB settings");
    return read_dcb_answer(netdev, Bytes(buffer).first(size));
  }

  std::unique_ptr<mnl_socket, int (*)(mnl_socket*)> socket_;
  std::vector<std::string> netdevs_;
  Recorder& recorder_;
  std::map<std::string, wire::DcbState> recorded_;
};

}  // namespace

MCSCOPE_EXPORT void mcscope_open_dcb(const std::vector<std::string>& netdevs, Recorder& recorder,
                                     std::unique_ptr<Tap>& opened) {
  auto tap = std::make_unique<DcbTap>(netdevs, recorder);
  if (tap->has_ports()) opened = std::move(tap);
}

}  // namespace mcscope::capture
