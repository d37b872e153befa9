// The stages from digests to the verdict. Each reads what the earlier ones found, and only this file writes
// their results into the Analysis.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/watermark.hpp"

namespace mcscope::analyzer {

class Stages {
 public:
  // `analysis` has its options and inputs. `files` is by input, with null for a text. This aligns them.
  Stages(Analysis analysis, const std::vector<const FileDigester*>& files, std::shared_ptr<Spool> spool,
         const FinalResults& final);
  // Its parts refer to each other, so it cannot move either.
  Stages(const Stages&) = delete;
  Stages& operator=(const Stages&) = delete;

  const Analysis& analysis() const { return *analysis_; }
  const std::vector<PlacedDigest>& digests() const { return alignment_.digests; }

  void track(const std::vector<const TextInput*>& texts,
             const std::function<bool(const Observation&)>& is_held_back = {});
  // The ledger and its causes, from the last watermark up to this one. Throws Cancelled.
  void count(Time watermark, const Progress& progress);

  // For the next pass.
  FinalResults make_final(Time watermark) const;
  // Then one of these. The second is for a watch, which has forgotten the faults before `window`.
  std::shared_ptr<const Analysis> conclude();
  std::shared_ptr<Analysis> conclude_so_far(const Interval& window);

 private:
  void diagnose();
  void judge();

  std::shared_ptr<Analysis> analysis_;
  std::shared_ptr<Spool> spool_;
  const FinalResults& final_;
  Alignment alignment_;
  MembershipTable members_;
  std::set<InputId> late_;
  std::vector<Bookmark> bookmarks_;
  std::vector<Incident> shared_faults_;
};

}  // namespace mcscope::analyzer
