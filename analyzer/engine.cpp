#include "analyzer/engine.hpp"

#include <fmt/core.h>

#include <malloc.h>
#include <algorithm>
#include <filesystem>
#include <set>

#include "analyzer/digest/read_ahead.hpp"
#include "analyzer/domains/domains.hpp"
#include "analyzer/input/opening.hpp"
#include "analyzer/stages.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {

// How long a copy of a message may come after the first in a pipe, and still be compared with it.
constexpr Duration kLongestLag = 30 * kSecond;

struct InputSource : OpenedInput {
  std::unique_ptr<FileDigester> digester;
  std::vector<wire::InterfaceInfo> given_interfaces;  // where the caller has the frames
  FlowCache given_flows;
  uint64_t reported_bytes = 0;
  uint64_t recent_frames = 0;  // since the watermark last moved
  bool finished = false;
};

struct Engine::State {
  // Stops after `most` frames. False if there was none.
  static bool read(InputSource& source, Progress& progress, bool following, uint64_t most) {
    if (!source.reader) source.reader.emplace(source.file.path);
    wire::CaptureReader& reader = *source.reader;
    const uint64_t count = digest_frames(reader, *source.digester, most, [&] {
      progress.done += reader.consumed() - std::exchange(source.reported_bytes, reader.consumed());
      if (progress.cancel) throw Cancelled();
    });
    source.recent_frames += count;
    if (count == most) return true;
    source.digester->note_end(reader, following);
    source.finished = !following;
    if (source.finished) source.reader.reset();
    return count != 0;
  }

  void add(OpenedInput input) {
    if (sources.size() == kMaxInputs)
      throw Error(fmt::format("more than the limit of {} input files", kMaxInputs));
    const auto id = static_cast<InputId>(sources.size());
    InputSource& source = sources.emplace_back(InputSource{std::move(input)});
    if (source.text) source.text->input = id;
    if (!source.text) source.digester = std::make_unique<FileDigester>(id, source.file, options, *spool);
  }

  // A file that was passed over is tried again, since its header may not have been written yet.
  bool add_new_files() {
    const size_t before = sources.size();
    for (const std::string& argument : arguments) {
      std::vector<InputFile> files;
      try {
        files = find_inputs({argument});
      } catch (const Error&) {
        continue;  // it has been deleted, or is empty for the moment
      }
      for (const InputFile& file : files) {
        if (!file.from_folder || file.size == 0 || is_open(file)) continue;
        OpenedInputs opened = open_input(file, text_format_of);
        std::erase_if(passed_over,
                      [&](const PassedOver& earlier) { return earlier.path == printable(file.path); });
        if (!opened.inputs.empty() || opened.passed_over.empty()) seen.insert(file.path);
        std::ranges::move(opened.passed_over, std::back_inserter(passed_over));
        for (OpenedInput& input : opened.inputs) add(std::move(input));
      }
    }
    return sources.size() != before;
  }

  // Also by another name, or as the archive that holds it.
  bool is_open(const InputFile& file) {
    if (seen.contains(file.path)) return true;
    const bool found = std::ranges::any_of(sources, [&](const InputSource& source) {
      std::error_code gone;
      return source.file.path == file.path || source.file.path.starts_with(file.path + '/') ||
             std::filesystem::equivalent(source.file.path, file.path, gone);
    });
    if (found) seen.insert(file.path);
    return found;
  }

  Stages align() const {
    Analysis analysis;
    analysis.options = options;
    analysis.passed_over = passed_over;
    std::vector<const FileDigester*> files;
    for (const InputSource& source : sources) {
      files.push_back(source.digester.get());
      analysis.inputs.push_back(source.digester ? source.digester->summary()
                                                : Input{source.file.path, source.text_format});
      analysis.inputs.back().archive = source.file.archive;
      if (source.digester)
        std::ranges::move(source.digester->warnings(), std::back_inserter(analysis.warnings));
    }
    return {std::move(analysis), files, spool, final};
  }

  std::vector<const TextInput*> texts() const {
    std::vector<const TextInput*> all;
    for (const InputSource& source : sources) {
      if (source.text) all.push_back(&*source.text);
    }
    return all;
  }

  std::shared_ptr<const Analysis> conclude(Stages& stages, const Progress& progress) const {
    if (progress.cancel) throw Cancelled();
    stages.track(texts());
    stages.count(kForever, progress);
    malloc_trim(0);  // what the other threads freed would not serve this one
    return stages.conclude();
  }

  // The watermark trails the slowest of the points that are still coming in.
  void move_watermark(const Progress& progress) {
    for (InputSource& source : sources) source.recent_frames = 0;
    Stages stages = align();
    std::map<const Digest*, const Clock*> clocks;
    std::map<PointId, Time> newest_at;
    for (const auto& [digest, point] : stages.digests())
      newest_at[point] = std::max(newest_at[point], digest->frames.to);
    Interval fresh{std::max(final.watermark(), stages.analysis().when.from), kForever};
    for (const auto& [digest, point] : stages.digests()) {
      const Clock* clock = clocks[digest] = &stages.analysis().points[point].clock;
      const bool grew = std::exchange(newest[digest], digest->frames.to) != digest->frames.to;
      // A ring's next file goes on from a closed one.
      const bool continued = digest->closed && digest->frames.to < newest_at[point];
      if (grew && !continued && !sources[digest->input].finished)
        fresh.to = std::min(fresh.to, clock->to_common(digest->frames.to));
    }
    if (fresh.to <= fresh.from || fresh.to == kForever) return;
    const Duration lag = std::min(kLongestLag, (fresh.to - fresh.from) / 16);
    stages.track(texts());
    stages.count(fresh.to - lag, progress);
    final = stages.make_final(fresh.to - lag);
    spool->turn_over();
    for (InputSource& source : sources) {
      if (!source.digester) continue;
      source.digester->change_digests([&](Digest& digest) {
        if (!clocks.contains(&digest)) return;
        for (StreamDigest& stream : digest.streams) final.forget(stream, *clocks[&digest], lag);
      });
    }
  }

  Options options;
  std::shared_ptr<Spool> spool = std::make_shared<Spool>();
  std::vector<std::string> arguments;
  std::set<std::string> seen;  // the folders' files that need no further look
  std::deque<InputSource> sources;
  std::vector<PassedOver> passed_over;
  bool followed = false;
  FinalResults final;
  std::map<const Digest*, Time> newest;  // when the watermark last moved
};

Engine::Engine(Options options) : state_(std::make_unique<State>(State{std::move(options)})) {}

Engine::~Engine() = default;

void Engine::open(const std::vector<std::string>& arguments) {
  OpenedInputs opened = open_inputs(arguments, text_format_of);
  for (OpenedInput& input : opened.inputs) state_->add(std::move(input));
  state_->passed_over = std::move(opened.passed_over);
  state_->arguments = arguments;
}

bool Engine::read(Progress& progress, bool following) {
  // The last reading takes the files that have come since, too.
  state_->followed |= following;
  std::atomic<bool> any = state_->followed && state_->add_new_files();
  std::vector<InputSource*> captures;
  uint64_t total = 0;
  for (InputSource& source : state_->sources) {
    if (!source.digester || source.finished) continue;
    captures.push_back(&source);
    total += source.file.size;
  }
  progress.total = total;

  const auto is_pipe = [&](const InputSource* source) { return source->file.size == 0 && !following; };
  while (true) {
    const uint64_t pipes = std::max<uint64_t>(std::ranges::count_if(captures, is_pipe), 1);
    const uint64_t share = std::max<uint64_t>(state_->options.frames_per_pass / pipes, 1);
    in_parallel(captures.size(), [&](size_t index) {
      InputSource* source = captures[index];
      // A deleted file is closed, or it would keep its room on the disk.
      std::error_code unknown;
      const bool grows =
          following && (source->file.size == 0 || std::filesystem::exists(source->file.path, unknown));
      if (State::read(*source, progress, grows, is_pipe(source) ? share : UINT64_MAX)) any = true;
    });
    std::erase_if(captures, [](const InputSource* source) { return source->finished; });
    if (following || captures.empty()) break;
    state_->move_watermark(progress);
  }
  uint64_t recent_frames = 0;
  for (const InputSource& source : state_->sources) recent_frames += source.recent_frames;
  if (following && recent_frames >= state_->options.frames_per_pass) state_->move_watermark(progress);
  return any;
}

InputId Engine::add_input(const std::string& path) {
  state_->add({InputFile{path}});
  state_->sources.back().finished = true;
  return static_cast<InputId>(state_->sources.size() - 1);
}

void Engine::add_frame(InputId input, uint64_t number, uint32_t interface, const wire::InterfaceInfo& info,
                       const wire::Frame& frame) {
  InputSource& source = state_->sources.at(input);
  std::vector<wire::InterfaceInfo>& interfaces = source.given_interfaces;
  if (interface >= wire::CaptureReader::kMaxInterfaces) return;
  constexpr auto kUnused = static_cast<wire::LinkType>(0xffff);
  if (interface >= interfaces.size())
    interfaces.resize(interface + 1, {.link = kUnused, .section = UINT32_MAX});
  if (interfaces[interface].link == kUnused) interfaces[interface] = info;
  const wire::ReadFrame numbered{frame, number, interface};
  source.digester->add({&numbered, 1}, source.digester->decode({&numbered, 1}, source.given_flows),
                       interfaces);
}

std::shared_ptr<const Analysis> Engine::conclude(Progress& progress) const& {
  Stages stages = state_->align();
  return state_->conclude(stages, progress);
}

std::shared_ptr<const Analysis> Engine::conclude(Progress& progress) && {
  Stages stages = state_->align();
  // The stages have their own copies of the logs by now.
  for (InputSource& source : state_->sources) {
    if (!source.digester) continue;
    source.digester->change_digests([](Digest& digest) {
      digest.streams.clear();
      digest.data_samples = {};
    });
  }
  malloc_trim(0);
  return state_->conclude(stages, progress);
}

std::shared_ptr<const Analysis> analyze(const std::vector<std::string>& arguments, const Options& options,
                                        Progress* progress) {
  Progress unwatched;
  Progress& used = progress != nullptr ? *progress : unwatched;
  Engine engine(options);
  engine.open(arguments);
  engine.read(used);
  return std::move(engine).conclude(used);
}

}  // namespace mcscope::analyzer
