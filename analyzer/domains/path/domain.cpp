#include "analyzer/domains/path/domain.hpp"

#include "analyzer/domains/path/kinds.hpp"

namespace mcscope::analyzer {
namespace {

class PathDomain final : public Domain {
 public:
  explicit PathDomain(const Analysis& analysis) : analysis_(analysis) {}

  Conclusions diagnose() const override {
    Conclusions out;
    diagnose_losses(analysis_, out);
    diagnose_copies_and_order(analysis_, out);
    diagnose_late_joins(analysis_, out);
    diagnose_delays(analysis_, out);
    return out;
  }

 private:
  const Analysis& analysis_;
};

}  // namespace

const DomainType kPathDomain{make_domain<PathDomain>, kPathKinds};

}  // namespace mcscope::analyzer
