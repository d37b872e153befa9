#include "analyzer/domains/feed/domain.hpp"

#include "analyzer/domains/feed/findings.hpp"
#include "analyzer/domains/feed/kinds.hpp"

namespace mcscope::analyzer {
namespace {

class FeedDomain final : public Domain {
 public:
  explicit FeedDomain(const Analysis& analysis) : analysis_(analysis) {}

  Code cause_of_missing(const Misdelivery& message) const override {
    return message.unseen && message.stream.numbering == Numbering::sequence ? Code(kUpstreamLoss) : Code();
  }

  Conclusions diagnose() const override {
    Conclusions out;
    pairs_ = pair_lines(analysis_);
    diagnose_gaps(analysis_, pairs_, out);
    ask_about_counters(analysis_, out);
    diagnose_senders(analysis_, out);
    diagnose_silence_of_feeds(analysis_, out);
    return out;
  }

  std::vector<Table> tables() const override {
    return {feeds_table(analysis_), lines_table(analysis_, pairs_)};
  }
  void add_json(JsonWriter& report) const override { add_feeds_json(analysis_, pairs_, report); }

 private:
  const Analysis& analysis_;
  mutable std::vector<Lines> pairs_;
};

}  // namespace

const DomainType kFeedDomain{make_domain<FeedDomain>, kFeedKinds};

}  // namespace mcscope::analyzer
