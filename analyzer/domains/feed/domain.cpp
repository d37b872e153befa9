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
    const std::vector<Line> all = lines_of(analysis_);
    pairs_ = pair_lines(analysis_, all);
    for (const Line& line : all) note(line.relieved, Reason::not_wanted);
    for (const Lines& lines : pairs_) {
      for (const std::vector<NumberGap>& spared : compare_lines(analysis_, all, lines).spared)
        note(spared, kLineLoss);
    }
  }

  Code cause_of_missing(const Misdelivery& message) const override {
    if (!message.unseen || message.stream.numbering != Numbering::sequence) return {};
    return cause_of_gap(message.stream, message.index);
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

  std::vector<Journey::Step> steps(const Stream& stream, const MessageRecord& message) const override {
    if (cause_of_gap(stream, message.index) != Reason::not_wanted) return {};
    return {{"send", sender_text(stream), Journey::Step::State::not_wanted,
             "another sender to the group delivered this number"}};
  }

 private:
  Code cause_of_gap(const Stream& stream, uint64_t index) const {
    auto found = filled_.upper_bound({&stream, index});
    if (found == filled_.begin() || (--found)->first.first != &stream) return kUpstreamLoss;
    const auto& [end, cause] = found->second;
    return index < end ? cause : kUpstreamLoss;
  }

  void note(const std::vector<NumberGap>& gaps, Code cause) {
    for (const NumberGap& gap : gaps) {
      if (!gap.at_handover)
        filled_[{&analysis_.streams[gap.stream], gap.index}] = {gap.index + gap.count, cause};
    }
  }

  const Analysis& analysis_;
  LinkSpeeds speeds_;
  std::vector<Lines> pairs_;
  // The messages that another stream delivered: by stream and first index, their end and their cause.
  std::map<std::pair<const Stream*, uint64_t>, std::pair<uint64_t, Code>> filled_;
};

}  // namespace

const DomainType kFeedDomain{make_domain<FeedDomain>, kFeedKinds};

}  // namespace mcscope::analyzer
