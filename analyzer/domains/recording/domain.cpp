#include "analyzer/domains/recording/domain.hpp"

namespace mcscope::analyzer {
namespace {

class RecordingDomain final : public Domain {
 public:
  explicit RecordingDomain(const Analysis& analysis) : analysis_(analysis) {}

  DomainFacts settle(Memberships& /*members*/) override {
    DomainFacts facts;
    for (const PassedOver& file : analysis_.passed_over) facts.warnings.push_back(file.text());
    return facts;
  }

  Conclusions diagnose() const override {
    Conclusions out;
    diagnose_capture(analysis_, out);
    return out;
  }

 private:
  const Analysis& analysis_;
};

}  // namespace

const DomainType kRecordingDomain{make_domain<RecordingDomain>};

}  // namespace mcscope::analyzer
