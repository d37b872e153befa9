// The streams of a watch, which come, stall and go: whose clock counts, how far they have all come, and who
// is absent.
#pragma once

#include "analyzer/live/live_input.hpp"
#include "analyzer/stages.hpp"

namespace mcscope::analyzer {

class LiveInputs {
 public:
  struct Absence {
    Time since = 0;
    std::string reason;
  };

  explicit LiveInputs(FinalResults& final) : final_(final) {}

  // By InputId; null where one is free.
  const std::vector<std::unique_ptr<LiveInput>>& all() const { return inputs_; }
  static bool is_analysed(const std::unique_ptr<LiveInput>& input);
  // By point.
  const std::map<std::string, Absence>& absences() const { return absences_; }
  // Of the streams that are gone, by point.
  const std::map<std::string, uint64_t>& earlier_drops() const { return earlier_drops_; }

  LiveInput& adopt(LiveInput::Origin origin, const Options& options, Spool& spool,
                   const LiveInput::KeptHandler& kept);
  // Keeps the absences up to date, and drops the ended streams that hold nothing to analyse.
  void call_the_roll(Time time, bool last);
  // An ended stream stays until another of its point has taken over, or else that point would have no rows.
  void drop_replaced(const Analysis& analysis);

  // The common clock stays one stream's for as long as that flows.
  void choose_reference(Time time);
  FinalResults::Watch watch_settings(Time period_from) const;
  bool any_flows(Time time) const;
  // It trails the slowest of the streams that flow.
  Time next_watermark(const Analysis& analysis, Time time) const;

  // With the points that the pass gave them.
  std::vector<std::pair<Digest*, PointId>> placed_digests(const Stages& stages);
  // Of what only the end of a period frees.
  size_t held_bytes() const;

 private:
  void drop(InputId id);

  FinalResults& final_;
  std::vector<std::unique_ptr<LiveInput>> inputs_;
  std::optional<InputId> reference_;
  std::map<std::string, Absence> absences_;
  std::map<std::string, uint64_t> earlier_drops_;
};

}  // namespace mcscope::analyzer
