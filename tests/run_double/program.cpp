// tapped-program SCENARIO [NUMBER...]: uses verbs in one way, and prints how much each listener received.
#include <dlfcn.h>
#include <netinet/in.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <map>
#include <string>
#include <thread>

#include "tests/run_double/provider.hpp"
#include "wire/gid.hpp"

namespace mcscope::loopback {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kQkey = 0xb1b, kSlot = 512, kGrh = 40, kPayload = 200, kMessages = 100;
constexpr uint32_t kUdpGroup = 0xef01'0203;
constexpr size_t kUdpHeaders = 42;

ibv_device device{.name = "loop0"};
ibv_pd domain;
std::vector<unsigned> numbers;

ibv_gid group(uint8_t number) {
  return load<ibv_gid>(Gid::from_halves(0xff12'4001'ffff'0000, 0x0f01'0100 + number).bytes.data());
}

ibv_sge part(const ibv_mr* region, size_t offset, size_t length) {
  return {reinterpret_cast<uintptr_t>(region->addr) + offset, static_cast<uint32_t>(length), region->lkey};
}

ibv_mr* host_memory(size_t size) {
  return (ibv_reg_mr)(&domain, new uint8_t[size](), size, IBV_ACCESS_LOCAL_WRITE);
}

struct Shape {
  ibv_qp_type type = IBV_QPT_UD;
  uint16_t pkey_index = 0;
  uint32_t depth = 2 * kMessages;
  uint32_t buffer = kSlot;
  bool extended = false;
  ibv_srq* srq = nullptr;
};

struct Endpoint {
  explicit Endpoint(const Shape& asked = {})
      : shape(asked), memory(host_memory(size_t{asked.depth} * kSlot)) {
    ibv_cq_init_attr_ex fields{.cqe = shape.depth};
    cq = shape.extended ? ibv_cq_ex_to_cq(ibv_create_cq_ex(domain.context, &fields))
                        : ibv_create_cq(domain.context, 1, nullptr, nullptr, 0);
    ibv_qp_init_attr wanted{.send_cq = cq,
                            .recv_cq = cq,
                            .srq = shape.srq,
                            .cap = {.max_recv_wr = shape.depth},
                            .qp_type = shape.type};
    qp = ibv_create_qp(&domain, &wanted);
    const bool raw = shape.type == IBV_QPT_RAW_PACKET;
    ibv_qp_attr state{.qp_state = IBV_QPS_RTS,
                      .qkey = kQkey,
                      .pkey_index = shape.pkey_index,
                      .port_num = raw ? kEthernetPort : kInfinibandPort};
    ibv_modify_qp(qp, &state, IBV_QP_STATE | IBV_QP_PORT | (raw ? 0 : IBV_QP_QKEY | IBV_QP_PKEY_INDEX));
  }

  void post(uint64_t id, std::span<ibv_sge> parts) const {
    ibv_recv_wr request{.wr_id = id, .sg_list = parts.data(), .num_sge = static_cast<int>(parts.size())};
    ibv_recv_wr* refused = nullptr;
    shape.srq != nullptr ? ibv_post_srq_recv(shape.srq, &request, &refused)
                         : ibv_post_recv(qp, &request, &refused);
  }
  void post(uint64_t slot) const {
    ibv_sge whole = part(memory, slot * kSlot, shape.buffer);
    post(slot, {&whole, 1});
  }
  void fill() const {
    for (uint32_t slot = 0; slot < shape.depth; ++slot) post(slot);
  }
  void attach(uint8_t number = 1) const {
    const ibv_gid mgid = group(number);
    ibv_attach_mcast(qp, &mgid, 0xc000 + number);
  }

  // Takes up to `most` completions, and returns how many there were.
  int poll(int most, bool repost) {
    std::array<ibv_wc, 16> completions;
    int count = 0;
    if (shape.extended) {
      auto* extended = reinterpret_cast<ibv_cq_ex*>(cq);
      ibv_poll_cq_attr none{};
      for (int result = ibv_start_poll(extended, &none); result == 0; result = ibv_next_poll(extended)) {
        completions[count++] = {.wr_id = extended->wr_id, .status = extended->status};
        if (count == most) break;
      }
      if (count != 0) ibv_end_poll(extended);
    } else {
      count = ibv_poll_cq(cq, most, completions.data());
    }
    for (const ibv_wc& completion : std::span(completions).first(count)) {
      received += completion.status == IBV_WC_SUCCESS ? 1 : 0;
      if (repost) post(completion.wr_id);
    }
    return count;
  }
  void drain(bool repost = false) {
    while (poll(16, repost) != 0) {
    }
  }
  void report() {
    drain();
    std::printf("%u %u\n", qp->qp_num, received);
  }

  Shape shape;
  ibv_mr* memory;
  ibv_cq* cq;
  ibv_qp* qp;
  uint32_t received = 0;
};

// Keeps the traffic clear of the attaches and of the end.
void pause() { std::this_thread::sleep_for(20ms); }

struct Sender : Endpoint {
  using Endpoint::Endpoint;

  void post_send(ibv_send_wr request, size_t length) {
    std::array parts{part(memory, 0, 7), part(memory, 7, length - 7)};
    request.sg_list = parts.data();
    request.num_sge = parts.size();
    request.opcode = IBV_WR_SEND;
    ibv_send_wr* refused = nullptr;
    ibv_post_send(qp, &request, &refused);
  }

  void send(uint32_t count = kMessages, uint8_t number = 1) {
    ibv_ah_attr route{.grh = {.dgid = group(number)},
                      .dlid = static_cast<uint16_t>(0xc000 + number),
                      .is_global = 1,
                      .port_num = kInfinibandPort};
    ibv_send_wr request{};
    request.wr.ud = {ibv_create_ah(&domain, &route), 0xffffff, kQkey};
    pause();
    for (uint32_t message = 0; message < count; ++message) {
      put_be32(static_cast<uint8_t*>(memory->addr) + 5, ++sequence);
      post_send(request, kPayload);
    }
    pause();
  }

  void send_udp(uint16_t port) {
    auto* frame = static_cast<uint8_t*>(memory->addr);
    put_be48(frame, 0x0100'5e01'0203);
    put_be32(frame + 12, 0x0800'4500);
    put_be16(frame + 16, 28 + kPayload);
    put_be16(frame + 22, 0x4011);
    put_be32(frame + 26, 0x0a00'0001);
    put_be32(frame + 30, kUdpGroup);
    put_be16(frame + 34, 4000);
    put_be16(frame + 36, port);
    put_be16(frame + 38, 8 + kPayload);
    pause();
    for (uint32_t message = 0; message < kMessages; ++message) {
      put_be32(frame + kUdpHeaders, ++sequence);
      post_send({}, kUdpHeaders + kPayload);
    }
    pause();
  }

  uint32_t sequence = 0;
};

void listen_once(const Shape& shape) {
  Endpoint listener(shape);
  listener.fill();
  listener.attach();
  Sender().send();
  listener.report();
}

// One ID for all buffers, the GRH apart from the payload, and the payload in host memory or a GPU's.
void scatter(bool payload_on_gpu, bool header_on_gpu) {
  Endpoint listener;
  const size_t size = size_t{kMessages} * kSlot;
  const ibv_mr* gpu = (ibv_reg_mr)(&domain, device_memory(size), size, IBV_ACCESS_LOCAL_WRITE);
  for (uint32_t slot = 0; slot < kMessages; ++slot) {
    std::array parts{part(header_on_gpu ? gpu : listener.memory, slot * kSlot, kGrh),
                     part(payload_on_gpu ? gpu : listener.memory, slot * kSlot + 2 * kGrh, kPayload)};
    listener.post(7, parts);
  }
  listener.attach();
  Sender().send();
  listener.report();
}

// The dma-buf's offset happens to be an address that could be read.
void extended_region(bool by_descriptor) {
  Endpoint listener;
  void* start = listener.memory->addr;
  const auto address = reinterpret_cast<uintptr_t>(start);
  RegionAttributes asked{listener.memory->length, IBV_ACCESS_LOCAL_WRITE, 2, 0, start};
  if (by_descriptor) asked = {asked.length, asked.access, 1 | 4 | 8, address, start, 0, address};
  listener.memory = register_with_attributes(&domain, &asked);
  listener.fill();
  listener.attach();
  Sender().send();
  listener.report();
}

// Its memory may be anything afterwards.
void deregistered() {
  Endpoint listener;
  listener.fill();
  listener.attach();
  Sender().send();
  listener.poll(10, false);
  ibv_dereg_mr(listener.memory);
  listener.report();
}

void synchronous_join(bool past_the_hook) {
  rdma_cm_id id{.context = past_the_hook ? nullptr : &domain};
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(0xef01'0101)}};
  rdma_join_multicast(&id, reinterpret_cast<sockaddr*>(&address), &id);
}

void shared_queue() {
  ibv_srq_init_attr asked{.attr = {.max_wr = 2 * kMessages}};
  const Shape shape{.srq = ibv_create_srq(&domain, &asked)};
  Endpoint first(shape), second(shape);
  first.fill();
  first.attach();
  second.attach();
  Sender().send();
  second.report();
  first.report();
}

// Each buffer goes back as soon as it is polled, so the queue never looks empty by its totals.
void slow_listener() {
  Endpoint listener({.depth = 16});
  listener.fill();
  listener.attach();
  Sender sender;
  for (const uint32_t burst : {10, 40, 16, 30, 5}) {
    sender.send(burst);
    while (listener.poll(1, true) != 0) {
    }
  }
  listener.report();
}

void stalled_listener() {
  Endpoint listener({.depth = 16});
  listener.fill();
  listener.attach();
  Sender().send();
  // A sign of life after the messages, in case the launcher has had no turn to see one.
  pause();
  const Endpoint later;
  std::raise(SIGKILL);
}

void silent_loss() {
  Endpoint listener;
  listener.fill();
  listener.attach();
  Sender sender;
  sender.send(50);
  listener.drain();
  lose(listener.qp, 7);
  sender.send(50);
  listener.report();
}

void direct_polling() {
  Endpoint listener;
  mlx5dv_obj objects{.cq = {.in = listener.cq}};
  mlx5dv_init_obj(&objects, MLX5DV_OBJ_CQ);
  listener.fill();
  listener.attach();
  Sender().send();
}

void loaded_by_hand() {
  Endpoint listener;
  listener.fill();
  const ibv_gid mgid = group(1);
  void* attach = dlsym(dlopen("libloopback-verbs.so", RTLD_NOW), "ibv_attach_mcast");
  reinterpret_cast<decltype(&ibv_attach_mcast)>(attach)(listener.qp, &mgid, 0xc001);
  Sender({.pkey_index = 1}).send();
  listener.report();
}

void too_many_groups() {
  Endpoint listener;
  listener.fill();
  for (uint8_t number = 1; number <= kMostGroups + 3; ++number) listener.attach(number);
}

void add_rule(const Endpoint& listener, uint16_t port) {
  struct {
    ibv_flow_attr rule{.size = sizeof rule + sizeof(ibv_flow_spec_ipv4) + sizeof(ibv_flow_spec_tcp_udp),
                       .num_of_specs = 2};
    ibv_flow_spec_ipv4 ip{
        IBV_FLOW_SPEC_IPV4, sizeof ip, {.dst_ip = htobe32(kUdpGroup)}, {.dst_ip = UINT32_MAX}};
    ibv_flow_spec_tcp_udp udp{IBV_FLOW_SPEC_UDP, sizeof udp};
  } asked;
  if (port != 0) asked.udp.val.dst_port = htobe16(port), asked.udp.mask.dst_port = UINT16_MAX;
  ibv_create_flow(listener.qp, &asked.rule);
}

// The first listener has a rule for one port; the second for that port, and perhaps also for any.
void raw_packets(bool overlapping) {
  const ip_mreq join{{htobe32(kUdpGroup)}, {htobe32(INADDR_LOOPBACK)}};
  setsockopt(socket(AF_INET, SOCK_DGRAM, 0), IPPROTO_IP, IP_ADD_MEMBERSHIP, &join, sizeof join);
  const Shape shape{.type = IBV_QPT_RAW_PACKET, .depth = 4 * kMessages};
  Endpoint first(shape), second(shape);
  for (Endpoint* listener : {&first, &second}) listener->fill(), add_rule(*listener, 5000);
  if (overlapping) add_rule(second, 0);
  Sender sender(shape);
  sender.send_udp(5000);
  if (!overlapping) sender.send_udp(5001);
  first.report();
  second.report();
}

// More threads in all than the ring has lanes, each of which polls once.
void short_threads() {
  Endpoint listener({.depth = 1500});
  listener.fill();
  listener.attach();
  Sender().send(1500);
  for (int thread = 0; thread < 1500; ++thread) {
    std::thread([&] { listener.poll(1, false); }).join();
    if (thread % 100 == 0) pause();
  }
  listener.report();
}

// One thread's post to a full queue cannot return until another has finished polling.
void post_to_full_queue() {
  Endpoint listener({.extended = true});
  listener.fill();
  listener.attach();
  Sender().send();
  refuse_posts(listener.qp, [&] { std::thread([&] { listener.drain(); }).join(); });
  alarm(30);
  listener.post(0);
  listener.report();
}

void start_flood(const Endpoint& listener) {
  for (uint32_t slot = 0; slot < listener.shape.depth; ++slot)
    store(static_cast<uint8_t*>(listener.memory->addr) + slot * kSlot + 24, group(1));
  listener.fill();
  listener.attach();
  flood(listener.qp, kGrh + kPayload);
}

// A thread has the queue to itself for long, and then a second joins in.
void second_thread() {
  Endpoint first;
  start_flood(first);
  Endpoint second = first;
  const auto receive = [](Endpoint& listener, uint32_t total) {
    while (listener.received < total) listener.poll(1, true);
  };
  receive(first, 20'000);
  std::thread joining([&] { receive(second, 20'000); });
  receive(first, 60'000);
  joining.join();
}

// The launcher is stopped while more goes by than the ring holds.
void overflow() {
  Endpoint listener({.depth = 20'000});
  listener.fill();
  listener.attach();
  Sender sender;
  sender.send(20'000);
  std::puts("ready");
  std::fflush(stdout);
  std::getchar();
  listener.drain(true);
  std::puts("drained");
  std::fflush(stdout);
  std::getchar();
  sender.send();
  listener.report();
}

// Prints the nanoseconds for each completion with its repost, in each burst. NUMBERs: the poll's size,
// extended.
void benchmark() {
  constexpr uint32_t kBurst = 20'000;
  Endpoint listener({.depth = 512, .extended = numbers.at(1) != 0});
  start_flood(listener);
  for (int burst = 0; burst < 60; ++burst) {
    const auto start = std::chrono::steady_clock::now();
    for (uint32_t done = 0; done < kBurst;) done += listener.poll(static_cast<int>(numbers[0]), true);
    std::printf(
        "%.2f\n",
        std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / kBurst);
    std::this_thread::sleep_for(8ms);
  }
  std::printf("%u\n", listener.received);
}

const std::map<std::string, void (*)()> kScenarios{
    {"classic", [] { listen_once({}); }},
    {"extended", [] { listen_once({.extended = true}); }},
    {"other-partition", [] { listen_once({.pkey_index = 1}); }},
    {"no-room-for-grh", [] { listen_once({.buffer = kPayload}); }},
    {"scatter", [] { scatter(false, false); }},
    {"gpu-payload", [] { scatter(true, false); }},
    {"gpu", [] { scatter(true, true); }},
    {"extended-region", [] { extended_region(false); }},
    {"dma-buf", [] { extended_region(true); }},
    {"deregistered", deregistered},
    {"synchronous-join", [] { synchronous_join(false); }},
    {"symbolic-join", [] { synchronous_join(true); }},
    {"shared-queue", shared_queue},
    {"slow-listener", slow_listener},
    {"stalled-listener", stalled_listener},
    {"silent-loss", silent_loss},
    {"direct-polling", direct_polling},
    {"loaded-by-hand", loaded_by_hand},
    {"too-many-groups", too_many_groups},
    {"raw-packets", [] { raw_packets(false); }},
    {"overlapping-rules", [] { raw_packets(true); }},
    {"short-threads", short_threads},
    {"post-to-full-queue", post_to_full_queue},
    {"second-thread", second_thread},
    {"overflow", overflow},
    {"benchmark", benchmark},
    // The tap follows the program, so it is what RTLD_NEXT must find from here.
    {"next-symbol",
     [] { std::printf("%d\n", dlsym(RTLD_NEXT, "ibv_create_qp") == dlsym(RTLD_DEFAULT, "ibv_create_qp")); }},
};

}  // namespace
}  // namespace mcscope::loopback

int main(int count, char** arguments) {
  using namespace mcscope::loopback;
  for (int index = 2; index < count; ++index) numbers.push_back(std::stoi(arguments[index]));
  domain.context = ibv_open_device(&device);
  kScenarios.at(count > 1 ? arguments[1] : "")();
}
