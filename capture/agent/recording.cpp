#include "capture/agent/recording.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "capture/agent/file_writer.hpp"

namespace mcscope::capture {

Recording::Recording(const OutputOptions& output) : writer_(std::make_unique<FileWriter>(output)) {}

Recording::~Recording() = default;

void Recording::start(wire::CaptureStart start, Time time) { writer_->start(std::move(start), time, {}); }

void Recording::record_frame(Time time, Bytes frame) { writer_->record_frame(time, frame); }

void Recording::record_mad(const TappedMad& mad) { writer_->record_mad(mad); }

void Recording::drops(Time from, Time until, std::optional<uint64_t> count, const std::string& reason) {
  writer_->record_drops(until,
                        {.age = std::max<Duration>(until - from, 0), .count = count, .reason = reason});
}

void Recording::progress(Time time) { writer_->hand_over(0, {}, time); }

void Recording::finish(const std::string& reason, Time time) {
  progress(time);
  writer_->finish(reason);
  if (const std::string failure = writer_->failure(); !failure.empty()) throw Error(failure);
}

const std::string& Recording::path() const { return writer_->name(); }

}  // namespace mcscope::capture
