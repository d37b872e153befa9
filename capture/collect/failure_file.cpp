#include "capture/collect/failure_file.hpp"

#include "base/output.hpp"
#include "wire/events/recording.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::capture {

std::filesystem::path failure_file_of(const Host& host, const CollectPlan& plan) {
  return plan.folder / (host.name + ".failed.pcapng");
}

std::string failure_recording(const Host& host, const std::string& reason) {
  namespace pcapng = wire::pcapng;
  Buffer blocks;
  pcapng::append_section(blocks);
  pcapng::append_interface(blocks,
                           {.name = "mcscope events",
                            .description = std::string(pcapng::kRecordingPrefix) + host.name + " collect"});
  const Time now = wall_clock();
  for (const Buffer& record :
       {wire::event_frame(wire::CaptureStart{
            .point = host.name, .backend = "collect", .clock = "system", .version = MCSCOPE_VERSION}),
        wire::event_frame(wire::CaptureFailure{reason}),
        wire::event_frame(wire::CaptureProgress{.final = true})}) {
    pcapng::append_packet(blocks, 0, {.bytes = record, .time = now});
  }
  return {blocks.begin(), blocks.end()};
}

void write_failure_file(const Host& host, const CollectPlan& plan, const std::string& reason) {
  write_file(failure_file_of(host, plan), Holds::packets, plan.force, failure_recording(host, reason));
}

}  // namespace mcscope::capture
