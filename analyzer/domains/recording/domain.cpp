#include "analyzer/domains/recording/domain.hpp"

#include "analyzer/core/json_writer.hpp"
#include "analyzer/domains/recording/kinds.hpp"
#include "analyzer/domains/recording/link_down.hpp"
#include "analyzer/domains/recording/missing_evidence.hpp"
#include "base/text.hpp"
#include "wire/events/anonymized.hpp"

namespace mcscope::analyzer {
namespace {

void ask_about_originals(const Options& options, const wire::Anonymized& record, Conclusions& out) {
  if (!record.differences.empty()) {
    out.open_questions.push_back(
        {"this anonymized file does not tell all that its originals do: " + printable(record.differences),
         "ask the file's owner about these"});
  }
  const bool has_options = !options.groups.empty() || !options.expectations.empty() ||
                           !options.addresses.empty() || !options.lossless_priorities.empty() ||
                           !options.sequences.empty() || !options.lines.empty() || options.from ||
                           options.to || options.assume_contiguous || options.same_clock;
  if (!record.options.empty() && !has_options) {
    out.open_questions.push_back({"the originals of this anonymized file were analysed with options",
                                  "analyse it with " + printable(record.options)});
  }
}

class RecordingDomain final : public Domain {
 public:
  explicit RecordingDomain(const Analysis& analysis) : analysis_(analysis), outages_(analysis) {}

  void observe(const Observation& seen) override {
    if (seen.event == nullptr) return;
    if (const auto drops = seen.event->as<wire::CaptureDrops>()) outages_.observe(seen, *drops);
    if (const auto failure = seen.event->as<wire::CaptureFailure>())
      failures_[seen.point] = {seen.at, printable(failure->reason)};
    if (auto record = seen.event->as<wire::Anonymized>()) anonymized_.push_back(std::move(*record));
  }

  DomainFacts settle(Memberships& /*members*/) override {
    DomainFacts facts;
    for (const PassedOver& file : analysis_.passed_over) facts.warnings.push_back(file.text());
    for (const Input& input : analysis_.inputs) {
      if (!input.copy_of) continue;
      facts.warnings.push_back(
          printable(input.path + ": left out, since it repeats " + analysis_.inputs[*input.copy_of].path));
    }
    for (const wire::Anonymized& record : anonymized_) {
      if (!record.left_out.empty())
        facts.warnings.push_back("the anonymized file leaves out its originals' " +
                                 printable(record.left_out));
    }
    if (analysis_.options.timeline) outages_.add_to(facts.timeline);
    return facts;
  }

  Code cause_of_missing(const Misdelivery& message) const override {
    return outages_.explain(message) ? kLinkDown : Code();
  }

  void add_json(JsonWriter& report) const override {
    report.list("passed_over", analysis_.passed_over, [](const PassedOver& file) {
      return Json{{"path", file.path}, {"reason", file.reason}};
    });
  }

  Conclusions diagnose() const override {
    Conclusions out;
    outages_.diagnose(out);
    diagnose_missing_captures(analysis_, failures_, out);
    diagnose_capture(analysis_, out);
    ask_about_passed_over(analysis_, out);
    ask_about_unreadable_points(analysis_, out);
    ask_whether_merged(analysis_, out);
    for (const wire::Anonymized& record : anonymized_) ask_about_originals(analysis_.options, record, out);
    return out;
  }

 private:
  const Analysis& analysis_;
  LinkOutages outages_;
  std::map<PointId, Evidence> failures_;
  std::vector<wire::Anonymized> anonymized_;
};

}  // namespace

const DomainType kRecordingDomain{make_domain<RecordingDomain>, kRecordingKinds};

}  // namespace mcscope::analyzer
