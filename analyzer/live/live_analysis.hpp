// The engine for inputs that never end: its watermark moves with time, and it forgets what is final.
#pragma once

#include "analyzer/live/update.hpp"
#include "base/descriptor.hpp"
#include "wire/events/kept.hpp"

namespace mcscope::analyzer {

class LiveAnalysis {
 public:
  explicit LiveAnalysis(Options options);
  // `now` is the time of day, on a clock that is never set.
  LiveAnalysis(Options options, std::function<Time()> now);
  ~LiveAnalysis();

  const Options& options() const;

  // Any thread may add a capture or a digest at any time. `name` is for messages; the stream's own records
  // name its point. A host that reconnects is a new stream of the same point, and the gap is `unknown`. A
  // pipe or a socket is read until its end, and then closed and forgotten. So is one that is no capture.
  void add(std::string name, Descriptor stream);

  // For a capture in this process: any thread may call the result with whole pcapng blocks, and with none at
  // their end. It throws Error if they cannot be analysed.
  std::function<void(Bytes)> add_blocks(std::string name);
  // Before any stream is added. It is called on the thread that supplies the stream.
  void on_kept_packets(std::function<void(const std::string& name, wire::KeptPackets)> take);

  // Before the first step, for a view of these hosts. Each update then has an analysis, with all faults and
  // incidents since the start. Once the streams' records exceed `most_bytes`, only the counts and the
  // incidents stay of the time so far.
  void keep_history(const std::vector<std::string>& hosts, size_t most_bytes = 32 << 20);
  // From any thread, as WatchHistory::remark().
  void remark(const std::string& host, const std::string& line);

  // The rest is for one thread. This reads what arrives, and returns after that long.
  void read(Duration duration);
  // Reads for at most that long, and returns whether it is time for step(). That is once a second, but
  // however long a step and its use take, the streams are read for as long.
  bool read_until_due(Duration longest);
  // Reads the streams to their ends, for at most 15 s. `give_up` is told how long it has waited.
  void drain(const std::function<bool(Duration waited)>& give_up);
  // Whether every stream that was added has ended.
  bool drained() const;
  // Moves the watermark.
  LiveUpdate step();
  // Counts all that has been read, and ends the open incidents.
  LiveUpdate finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace mcscope::analyzer
