#include "capture/snapshot/mad_client.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "base/error.hpp"

namespace mcscope::capture {
namespace {

constexpr int kMethodAt = 3;
constexpr int kStatusAt = 4;
constexpr int kLowTransactionAt = 12;
constexpr int kRecordSizeAt = 44;
constexpr uint16_t kBusy = 0x0001;
constexpr uint16_t kUnsupported = 0x000c;
constexpr uint16_t kNoRecords = 0x0300;
// The kernel reports a time-out itself. Our own limit, this many time-outs later, only backs it up.
constexpr int kBackstop = 3;
constexpr int kMostDoublings = 5;
constexpr int kSliceMs = 100;

template <class Function>
Function* in_libibumad(const char* name) {
  void* library = dlopen("libibumad.so.3", RTLD_NOW | RTLD_NOLOAD);
  void* function = library ? dlsym(library, name) : nullptr;
  if (!function) throw Error(std::string("libibumad lacks ") + name);
  return reinterpret_cast<Function*>(function);
}

// Without a directed route's direction bit.
uint16_t status_of(Bytes mad) { return be16(&mad[kStatusAt]) & 0x7fff; }

Bytes mad_in(void* buffer, int length) {
  return {static_cast<const uint8_t*>(umad_get_mad(buffer)), static_cast<size_t>(length)};
}

std::optional<Buffer> attribute_of(const std::optional<Buffer>& reply, size_t at, size_t size) {
  if (!reply || status_of(*reply) != 0 || reply->size() < at + size) return std::nullopt;
  return Buffer(reply->data() + at, reply->data() + at + size);
}

}  // namespace

std::shared_ptr<const umad_port_t> umad_port(const SnapshotPort& wanted) {
  umad_port_t found{};
  if (umad_get_port(wanted.device.empty() ? nullptr : wanted.device.c_str(), wanted.number, &found) < 0) {
    const std::string number = wanted.number != 0 ? ":" + std::to_string(wanted.number) : "";
    throw Error((wanted.device.empty() ? "this host has no RDMA port that is up"
                                       : "there is no RDMA port " + wanted.device + number) +
                "; `mcscope doctor` lists the ports");
  }
  return {new umad_port_t(found), [](umad_port_t* port) {
            umad_release_port(port);
            delete port;
          }};
}

MadClient::MadClient(const SnapshotOptions& options, Recorder& recorder, SnapshotSummary& summary)
    : options_(options),
      recorder_(recorder),
      summary_(summary),
      port_(umad_port(options.port)),
      local_(UmadPort::from(*port_)),
      real_send_(in_libibumad<decltype(umad_send)>("umad_send")),
      real_receive_(in_libibumad<decltype(umad_recv)>("umad_recv")) {}

MadClient::~MadClient() {
  if (descriptor_ >= 0) umad_close_port(descriptor_);
}

int MadClient::open_port() const {
  const int descriptor = umad_open_port(port_->ca_name, port_->portnum);
  if (descriptor >= 0) return descriptor;
  throw Error("cannot send MADs on " + local_.name +
              ": that takes the ib_umad kernel module and access to /dev/infiniband/umad*, usually as root");
}

void MadClient::check_access() const { umad_close_port(open_port()); }

void MadClient::stop_if_interrupted() const {
  if (std::string reason = options_.interruption(); !reason.empty()) throw Interrupted{std::move(reason)};
}

void MadClient::pause(Duration duration) {
  const auto until = Clock::now() + std::chrono::nanoseconds(duration);
  while (Clock::now() < until) {
    stop_if_interrupted();
    std::this_thread::sleep_until(std::min(until, Clock::now() + std::chrono::milliseconds(kSliceMs)));
  }
}

void MadClient::record(void* buffer, int length, wire::Direction direction) {
  TappedMad tapped = local_.tapped(*umad_get_mad_addr(buffer), mad_in(buffer, length), direction);
  tapped.time = wall_clock();
  recorder_.record_mad(tapped);
}

int MadClient::send(int port, int agent, void* buffer, int length, int timeout_ms, int retries) {
  const uint8_t method = mad_in(buffer, length)[kMethodAt];
  if (method != IB_MAD_METHOD_GET && method != IB_MAD_METHOD_GET_TABLE) return -(errno = EPERM);
  if (!options_.interruption().empty()) return -(errno = ECANCELED);
  if (options_.rate != 0) {
    std::this_thread::sleep_until(next_send_);
    // A sleep that ran over is made good, but idle time is not saved up for a burst.
    const std::chrono::nanoseconds gap(kSecond / options_.rate);
    next_send_ = std::max(next_send_, Clock::now() - gap) + gap;
  }
  ++summary_.sent;
  record(buffer, length, wire::Direction::out);
  return real_send_(port, agent, buffer, length, timeout_ms, std::min(retries, options_.retries));
}

int MadClient::receive(int port, void* buffer, int* length, int timeout_ms) {
  const int64_t patience =
      timeout_ms >= 0 ? timeout_ms : (kBackstop + 1) * (options_.retries + 1LL) * this->timeout_ms();
  const auto until = Clock::now() + std::chrono::milliseconds(patience);
  while (umad_poll(port, static_cast<int>(std::min<int64_t>(patience, kSliceMs))) < 0) {
    if (!options_.interruption().empty()) return -(errno = ECANCELED);
    if (Clock::now() >= until) return -(errno = ETIMEDOUT);
  }
  const int agent = real_receive_(port, buffer, length, 0);
  if (agent < 0 || static_cast<size_t>(*length) < UmadPort::kCommonHeader) return agent;

  const Bytes mad = mad_in(buffer, *length);
  if (umad_status(buffer) != 0) {
    ++failures_;
    if (auto timeout = local_.timeout(*static_cast<ib_user_mad_t*>(buffer), mad)) recorder_.record(*timeout);
  } else {
    ++summary_.answered;
    if (status_of(mad) != 0) ++failures_;
    record(buffer, *length, wire::Direction::in);
  }
  return agent;
}

int MadClient::agent_for(int management_class) {
  if (descriptor_ < 0) descriptor_ = open_port();
  if (!agents_.contains(management_class)) {
    const bool tables = management_class == IB_SA_CLASS;  // which the kernel reassembles for us
    const int agent = umad_register(descriptor_, management_class, tables ? 2 : 1, tables ? 1 : 0, nullptr);
    if (agent < 0) return agent;  // a virtual function may not send SMPs, and can still ask the SA
    agents_[management_class] = agent;
  }
  return agents_[management_class];
}

std::optional<Buffer> MadClient::await(uint32_t transaction, int patience_ms) {
  const auto until = Clock::now() + std::chrono::milliseconds(patience_ms + kBackstop * timeout_ms());
  int room = IB_MAD_SIZE;
  while (Clock::now() < until) {
    stop_if_interrupted();
    Buffer buffer(umad_size() + room);
    int length = room;
    const int agent = receive(descriptor_, buffer.data(), &length, kSliceMs);
    if (agent == -ENOSPC && length > room) room = length;
    if (agent < 0 || static_cast<size_t>(length) < UmadPort::kCommonHeader) continue;
    const Bytes mad = mad_in(buffer.data(), length);
    if (be32(&mad[kLowTransactionAt]) != transaction) continue;  // a late reply to an earlier question
    if (umad_status(buffer.data()) != 0) break;
    return Buffer(mad.begin(), mad.end());
  }
  return std::nullopt;
}

std::optional<Buffer> MadClient::exchange(ib_rpc_t request, ib_portid_t target, Bytes data, uint64_t sa_key) {
  const int agent = agent_for(request.mgtclass);
  if (agent < 0) return std::nullopt;
  Buffer buffer(umad_size() + IB_MAD_SIZE);
  request.datasz = static_cast<int>(data.size());
  if (mad_build_pkt(buffer.data(), &request, &target, nullptr, const_cast<uint8_t*>(data.data())) < 0) {
    return std::nullopt;
  }
  if (sa_key != 0) mad_set_field64(umad_get_mad(buffer.data()), 0, IB_SA_MKEY_F, sa_key);

  std::optional<Buffer> reply;
  for (int attempt = 0; attempt <= options_.retries; ++attempt) {
    if (reply) pause(options_.timeout);  // it said that it is busy
    stop_if_interrupted();
    int patience_ms = timeout_ms();
    if (request.method == IB_MAD_METHOD_GET_TABLE) {
      // The kernel's timer runs until a table's last segment. It also keeps the segments of a table that was
      // late, and would add those of a repeat with the same ID to them.
      patience_ms <<= std::min(attempt + 1, kMostDoublings);
      request.trid = mad_trid();
      mad_set_field64(umad_get_mad(buffer.data()), 0, IB_MAD_TRID_F, request.trid);
    }
    if (send(descriptor_, agent, buffer.data(), IB_MAD_SIZE, patience_ms, 0) < 0) continue;
    reply = await(static_cast<uint32_t>(request.trid), patience_ms);
    if (reply && (status_of(*reply) & kBusy) == 0) break;
  }
  return reply;
}

std::optional<Buffer> MadClient::subnet_get(ib_portid_t target, unsigned attribute, unsigned modifier) {
  const ib_rpc_t request{.mgtclass = target.lid > 0 ? IB_SMI_CLASS : IB_SMI_DIRECT_CLASS,
                         .method = IB_MAD_METHOD_GET,
                         .attr = {attribute, modifier},
                         .mkey = options_.keys.m_key};
  return attribute_of(exchange(request, target, {}), IB_SMP_DATA_OFFS, IB_SMP_DATA_SIZE);
}

ib_portid_t MadClient::general_service(uint16_t lid) const {
  // Management runs in the default partition, as a full member if the port is one.
  auto pkey = std::ranges::find(local_.pkeys, 0xffff);
  if (pkey == local_.pkeys.end()) pkey = std::ranges::find(local_.pkeys, 0x7fff);
  return {.lid = lid,
          .qp = 1,
          .qkey = IB_DEFAULT_QP1_QKEY,
          .sl = static_cast<uint8_t>(port_->sm_sl),
          .pkey_idx = static_cast<unsigned>(pkey == local_.pkeys.end() ? 0 : pkey - local_.pkeys.begin())};
}

std::optional<Buffer> MadClient::counters_get(uint16_t lid, unsigned attribute, uint8_t port) {
  const ib_rpc_t request{.mgtclass = IB_PERFORMANCE_CLASS,
                         .method = IB_MAD_METHOD_GET,
                         .attr = {attribute, 0},
                         .dataoffs = IB_PC_DATA_OFFS};
  const std::array<uint8_t, 2> select{0, port};
  return attribute_of(exchange(request, general_service(lid), select), IB_PC_DATA_OFFS, IB_PC_DATA_SZ);
}

std::string MadClient::sm_absence() {
  if (sm_lid() == 0) return "no subnet manager has ever configured " + local_.name;
  const ib_rpc_t request{.mgtclass = IB_SA_CLASS,
                         .method = IB_MAD_METHOD_GET,
                         .attr = {CLASS_PORT_INFO, 0},
                         .dataoffs = IB_SA_DATA_OFFS};
  const auto reply = exchange(request, general_service(sm_lid()), {});
  if (!reply) return fmt::format("the subnet manager at LID {} does not answer", sm_lid());
  // A kernel answers so for a management class that no program of its host serves.
  if (status_of(*reply) != kUnsupported) return {};
  return fmt::format("the host at LID {}, where the subnet manager was, answers that none runs there",
                     sm_lid());
}

SaTable MadClient::table(unsigned attribute, uint64_t mask, Bytes record, uint64_t key) {
  const ib_rpc_t request{.mgtclass = IB_SA_CLASS,
                         .method = IB_MAD_METHOD_GET_TABLE,
                         .attr = {attribute, 0},
                         .dataoffs = IB_SA_DATA_OFFS,
                         .mask = mask};
  const auto reply = sm_lid() != 0 ? exchange(request, general_service(sm_lid()), record, key) : std::nullopt;
  if (!reply) return {};
  const uint16_t status = status_of(*reply);
  if (status == kNoRecords) return {.result = SaTable::Result::whole};
  if (status != 0) return {.result = SaTable::Result::refused, .status = status};
  if (reply->size() < IB_SA_DATA_OFFS) return {.result = SaTable::Result::cut};

  SaTable table{.result = SaTable::Result::whole};
  const size_t size = 8 * be16(reply->data() + kRecordSizeAt);
  if (size == 0) return table;
  if (size < record.size()) return {.result = SaTable::Result::cut};
  Bytes rest = Bytes(*reply).subspan(IB_SA_DATA_OFFS);
  for (; rest.size() >= size; rest = rest.subspan(size))
    table.records.emplace_back(rest.data(), rest.data() + size);
  if (!rest.empty()) table.result = SaTable::Result::cut;
  return table;
}

}  // namespace mcscope::capture
