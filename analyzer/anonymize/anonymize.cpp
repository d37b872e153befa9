#include "analyzer/anonymize/anonymize.hpp"

#include <fmt/core.h>

#include <set>

#include "analyzer/anonymize/comparison.hpp"
#include "analyzer/anonymize/frame_builder.hpp"
#include "analyzer/engine.hpp"
#include "analyzer/frames/merge.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "wire/events/anonymized.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::analyzer {
namespace {

std::vector<std::string> point_names(const Analysis& analysis) {
  std::vector<std::string> names;
  for (const Point& point : analysis.points) names.push_back(point.name);
  return names;
}

std::string left_out_text(const Analysis& analysis) {
  std::set<std::string> formats;
  for (const Input& input : analysis.inputs) {
    if (!input.text_format.empty()) formats.insert(input.text_format);
  }
  std::vector<std::string> parts;
  if (!formats.empty())
    parts.push_back(fmt::format("text ({})", listed({formats.begin(), formats.end()}, 32)));
  if (!analysis.passed_over.empty()) parts.push_back(counted(analysis.passed_over.size(), "unreadable file"));
  return listed(parts);
}

class Anonymizer final : public MergeFilter {
 public:
  Anonymizer(const Analysis& analysis, const anonymize::SecretKey& key, AnonymizedCapture& result)
      : analysis_(analysis),
        result_(result),
        aliases_(point_names(analysis), key),
        builder_(analysis, aliases_) {
    // A switch's LLDP or a flow rule may come before the frame that shows what it names.
    for (const Point& point : analysis.points) aliases_.host(point.host);
    for (const Stream& stream : analysis.streams) aliases_.address(stream.group);
  }

  std::string point_name(const std::string& name) override { return aliases_.host(name); }

  std::string interface_name(std::string_view name) override {
    constexpr std::string_view kTapped = wire::pcapng::kTappedSuffix;
    if (!name.ends_with(kTapped)) return aliases_.device(name);
    return aliases_.device(name.substr(0, name.size() - kTapped.size())) + std::string(kTapped);
  }

  wire::Frame frame(const wire::Frame& original, FrameRef at) override { return builder_.like(original, at); }

  Buffer last_record() override {
    const OptionTexts texts = anonymize::options_like(analysis_.options, analysis_.points, aliases_);
    Options options = texts.parse();
    options.timeline = false;
    const auto copy = analyze({fmt::format("/proc/self/fd/{}", result_.file.get())}, options);
    for (const std::string& clause : anonymize::differences(analysis_, *copy, aliases_))
      result_.differences += (result_.differences.empty() ? "" : "; ") + clause;
    result_.options = anonymize::options_text(texts);
    result_.left_out = left_out_text(analysis_);
    result_.table = aliases_.table();
    return wire::event_frame(wire::Anonymized{result_.options, result_.left_out, result_.differences});
  }

 private:
  const Analysis& analysis_;
  AnonymizedCapture& result_;
  anonymize::Aliases aliases_;
  anonymize::FrameBuilder builder_;
};

}  // namespace

void AnonymizedCapture::copy_to(const std::function<void(Bytes)>& write) const {
  Buffer chunk(1 << 20);
  for (off_t offset = 0;;) {
    const ssize_t size = pread(file.get(), chunk.data(), chunk.size(), offset);
    if (size < 0) throw os_error("a temporary file in " + temporary_folder());
    if (size == 0) return;
    write(Bytes(chunk).first(static_cast<size_t>(size)));
    offset += size;
  }
}

AnonymizedCapture anonymized(const std::shared_ptr<const Analysis>& analysis,
                             const anonymize::SecretKey& key) {
  for (const Input& input : analysis->inputs) {
    if (input.digest)
      throw Error(printable(input.path) + ": a digest cannot be anonymized; give the captures instead");
  }
  if (std::ranges::none_of(analysis->inputs, &Input::packets))
    throw Error("the inputs hold no frame, and text cannot be anonymized");
  const std::string what = "a temporary file in " + temporary_folder();
  AnonymizedCapture result{.file = nameless_file()};
  if (!result.file) throw os_error(what);
  Anonymizer anonymizer(*analysis, key, result);
  result.frames = merge(
      analysis, [&](Bytes bytes) { write_all(result.file, bytes, what); }, &anonymizer);
  return result;
}

}  // namespace mcscope::analyzer
