#include "analyzer/domains/feed/domain.hpp"

#include <algorithm>

#include "analyzer/domains/feed/findings.hpp"
#include "analyzer/domains/feed/kinds.hpp"
#include "analyzer/domains/feed/timing.hpp"

namespace mcscope::analyzer {
namespace {

class FeedDomain final : public Domain {
 public:
  explicit FeedDomain(const Analysis& analysis) : analysis_(analysis) {}

  void observe(const Observation& seen) override { speeds_.observe(analysis_, seen); }

  void prepare_causes() override {
    pairs_ = pair_lines(analysis_);
    for (const Lines& lines : pairs_) {
      LineLosses losses = compare_lines(analysis_, lines);
      for (size_t side = 0; side < 2; ++side)
        spared_[&analysis_.streams[lines.streams[side]]] = std::move(losses.spared[side]);
    }
  }

  Code cause_of_missing(const Misdelivery& message) const override {
    if (!message.unseen || message.stream.numbering != Numbering::sequence) return {};
    const auto spared = spared_.find(&message.stream);
    if (spared == spared_.end()) return kUpstreamLoss;
    const auto next = std::ranges::upper_bound(spared->second, message.index, {}, &NumberGap::index);
    const bool carried = next != spared->second.begin() && message.index < next[-1].index + next[-1].count;
    return carried ? kLineLoss : kUpstreamLoss;
  }

  Conclusions diagnose() const override {
    Conclusions out;
    diagnose_gaps(analysis_, pairs_, out);
    relate_to_bursts(analysis_, speeds_, out);
    ask_about_counters(analysis_, out);
    ask_about_sessions(analysis_, out);
    diagnose_senders(analysis_, out);
    diagnose_silence_of_feeds(analysis_, out);
    return out;
  }

  std::vector<Table> tables() const override {
    return {feeds_table(analysis_), lines_table(analysis_, pairs_), bursts_table(analysis_, speeds_),
            delays_table(analysis_)};
  }

  void add_json(JsonWriter& report) const override {
    add_feeds_json(analysis_, pairs_, report);
    add_timing_json(analysis_, speeds_, report);
  }

 private:
  const Analysis& analysis_;
  LinkSpeeds speeds_;
  std::vector<Lines> pairs_;
  std::map<const Stream*, std::vector<NumberGap>> spared_;
};

}  // namespace

const DomainType kFeedDomain{make_domain<FeedDomain>, kFeedKinds};

}  // namespace mcscope::analyzer
