#include "analyzer/domains/feed/domain.hpp"

#include "analyzer/domains/feed/kinds.hpp"

namespace mcscope::analyzer {
namespace {

class FeedDomain final : public Domain {
 public:
  explicit FeedDomain(const Analysis& analysis) : analysis_(analysis) {}

  Conclusions diagnose() const override {
    Conclusions out;
    diagnose_senders(analysis_, out);
    return out;
  }

 private:
  const Analysis& analysis_;
};

}  // namespace

const DomainType kFeedDomain{make_domain<FeedDomain>, kFeedKinds};

}  // namespace mcscope::analyzer
