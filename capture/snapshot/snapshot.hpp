// What `mcscope snapshot` and its module say to each other.
#pragma once

#include <functional>

#include "capture/agent/recorder.hpp"
#include "wire/events/fabric.hpp"

namespace mcscope::capture {

// 0 means none.
struct FabricKeys {
  uint64_t sa_key = 0;  // goes into the SM_Key field of SA queries
  uint64_t m_key = 0;
};

// Reads the sa_key, sm_key and m_key lines of a file such as opensm.conf. No error repeats a value.
FabricKeys read_keys(const std::string& path);

constexpr std::string_view kSmAbsentFix =
    "start a subnet manager on one host (systemctl start opensm), or on a managed switch";

struct SnapshotPort {
  std::string device;  // empty: libibumad's choice
  uint8_t number = 0;
  bool infiniband = false;
  bool link_up = false;
  bool active = false;
  Gid gid;
  uint16_t lid = 0;
};

struct SnapshotOptions {
  SnapshotPort port;
  FabricKeys keys;
  Duration timeout = kSecond;
  int retries = 2;
  uint64_t rate = 2000;  // MADs a second; 0 is no limit
  // The trees of these MGIDs, IP groups and MLIDs have their ports' counters read twice.
  std::vector<Gid> counted_groups;
  std::vector<uint16_t> counted_mlids;
  Duration counter_interval = kSecond;
  bool all_counters = false;  // of both ends of every link, once
  // Called several times a second. Returns why to stop, or nothing to go on.
  std::function<std::string()> interruption;
};

struct SnapshotSummary {
  uint64_t sent = 0;
  uint64_t answered = 0;
  std::vector<wire::SnapshotListed> parts;
  std::vector<std::string> notes;
  std::string sm_absence;  // what shows that no subnet manager serves joins; empty if one does
};

// libibnetdisc has no way to show or pace its MADs. So the program defines umad_send() and umad_recv(),
// which every library then calls, and they call this.
class UmadGate {
 public:
  virtual ~UmadGate() = default;
  virtual int send(int port, int agent, void* buffer, int length, int timeout_ms, int retries) = 0;
  virtual int receive(int port, void* buffer, int* length, int timeout_ms) = 0;
};

// The module's entry points. `gate` is set for as long as the snapshot lasts.
using FindSnapshotPort = void(SnapshotPort& port);
// Asks the SA one question. Throws Error if this user cannot.
using AskForSm = void(const SnapshotPort& port, std::string& absence);
using TakeSnapshot = void(const SnapshotOptions& options, Recorder& recorder, UmadGate*& gate,
                          SnapshotSummary& summary);

}  // namespace mcscope::capture
