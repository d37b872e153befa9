#include "analyzer/engine.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/align/clocks.hpp"
#include "analyzer/align/naming.hpp"
#include "analyzer/align/replay.hpp"
#include "analyzer/attribute/verdict.hpp"
#include "analyzer/domains/domains.hpp"
#include "analyzer/ledger/ledger.hpp"
#include "base/parallel.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {

constexpr size_t kMaxInputs = 65'535;

namespace {

template <class T>
void append(std::vector<T>& list, std::vector<T>& more) {
  if (list.empty()) return list.swap(more);
  std::ranges::move(more, std::back_inserter(list));
}

// What the user or the recording says comes first.
void add(Analysis& analysis, const std::vector<AddressClaim>& claims) {
  for (const auto& [point, address] : claims) {
    if (!analysis.owner_of(address)) analysis.points[point].addresses.push_back(address);
  }
}

void add(Analysis& analysis, DomainFacts facts) {
  analysis.states.push_back(facts.state);
  if (facts.fabric) analysis.fabric = facts.fabric;
  append(analysis.groups, facts.groups);
  append(analysis.joins, facts.joins);
  append(analysis.timeline, facts.timeline);
  append(analysis.warnings, facts.warnings);
  append(analysis.checked, facts.checked);
}

void add(Analysis& analysis, Conclusions conclusions) {
  for (Corroboration& more : conclusions.corroborations) {
    Finding& finding = analysis.findings[more.finding];
    append(finding.evidence, more.evidence);
    append(finding.details, more.details);
    if (!more.clause.empty()) finding.summary += "; " + more.clause;
    if (!more.fix.empty()) finding.fix = more.fix;
  }
  append(analysis.findings, conclusions.findings);
  append(analysis.open_questions, conclusions.open_questions);
}

// Each row goes behind the others of its stream and point.
void add(Analysis& analysis, std::vector<CountedPlace> counted) {
  const auto of_ledger = std::ssize(analysis.rows);
  for (auto& [place, rows] : counted) {
    for (Row& row : rows) row.place = static_cast<PlaceId>(analysis.places.size());
    analysis.places.push_back(std::move(place));
    append(analysis.rows, rows);
  }
  const auto order = [&](const Row& row) { return std::pair(row.stream, analysis.places[row.place].point); };
  std::ranges::stable_sort(analysis.rows.begin() + of_ledger, analysis.rows.end(), {}, order);
  std::ranges::inplace_merge(analysis.rows, analysis.rows.begin() + of_ledger, {}, order);
}

}  // namespace

// One input: a capture, a text, or a file in a folder that is neither.
struct InputSource {
  InputFile file;
  std::unique_ptr<FileDigester> digester;
  std::optional<wire::CaptureReader> reader;
  std::vector<wire::InterfaceInfo> given_interfaces;  // where the caller has the frames
  std::optional<TextInput> text;
  std::string text_format;
  uint64_t reported_bytes = 0;
  bool finished = false;
};

struct Engine::State {
  // Throws if it is neither a capture nor a known text. With `keep_open`, the reader stays for reading on.
  void open(InputSource& source, bool keep_open) const {
    auto stream = std::make_unique<wire::ByteStream>(source.file.path);
    if (!wire::CaptureReader::recognises(stream->peek(24))) {
      source.text = read_text(*stream);
      if (source.text) source.text_format = text_format_of(*source.text);
      if (!source.text_format.empty()) return;
      if (source.text) {
        throw Error(fmt::format(
            "{}: not a pcap or pcapng capture: it is {}, and not the output of a tool that mcscope reads",
            stream->name(), wire::describe_content(stream->peek(512))));
      }
    }
    source.reader.emplace(std::move(stream));
    if (!keep_open) source.reader.reset();
  }

  bool read(InputSource& source, Progress& progress, bool following) const {
    if (!source.reader) open(source, true);
    wire::CaptureReader& reader = *source.reader;
    const std::vector<wire::InterfaceInfo>& interfaces = reader.interfaces();
    const auto report = [&] {
      progress.done += reader.consumed() - std::exchange(source.reported_bytes, reader.consumed());
    };
    uint64_t batches = 0;
    for (auto frames = reader.next_batch(); !frames.empty(); frames = reader.next_batch()) {
      source.digester->add(frames, interfaces);
      if (++batches % 512 != 0) continue;
      report();
      if (progress.cancel) throw Cancelled();
    }
    report();
    source.digester->note_end(reader, following);
    return batches != 0;
  }

  InputSource& add(InputFile file) {
    if (sources.size() == kMaxInputs)
      throw Error(fmt::format("more than the limit of {} input files", kMaxInputs));
    return sources.emplace_back(InputSource{std::move(file)});
  }

  void start_digester(InputSource& source) {
    source.digester = std::make_unique<FileDigester>(static_cast<InputId>(sources.size() - 1), source.file,
                                                     options, *spool);
  }

  Options options;
  std::shared_ptr<Spool> spool = std::make_shared<Spool>();
  std::deque<InputSource> sources;
  std::vector<std::string> warnings;
};

Engine::Engine(Options options) : state_(std::make_unique<State>(State{std::move(options)})) {}

Engine::~Engine() = default;

void Engine::open(const std::vector<std::string>& arguments) {
  std::vector<std::string> other_files;
  for (InputFile& file : find_inputs(arguments)) {
    InputSource& source = state_->add(std::move(file));
    try {
      // A folder may hold more files than can be open at once.
      state_->open(source, source.file.size == 0 || source.file.path == "-");
    } catch (const Error& error) {
      const InputSource refused = std::move(source);
      state_->sources.pop_back();
      if (!refused.file.from_folder) throw;
      if (refused.text) {
        other_files.push_back(printable(refused.file.path.substr(refused.file.path.rfind('/') + 1)));
      } else {
        state_->warnings.push_back("passed over " + printable(error.what()));
      }
      continue;
    }
    if (source.text) {
      source.text->input = static_cast<InputId>(state_->sources.size() - 1);
    } else {
      state_->start_digester(source);
    }
  }
  if (!other_files.empty()) {
    state_->warnings.push_back(fmt::format(
        "passed over {}: text that is not the output of a tool that mcscope reads", listed(other_files, 20)));
  }
  if (!state_->sources.empty()) return;
  std::string problem = fmt::format("{}: nothing to analyse", listed(arguments));
  for (size_t i = 0; i < std::min<size_t>(state_->warnings.size(), 10); ++i)
    problem += "\n  " + state_->warnings[i];
  throw Error(problem);
}

bool Engine::read(Progress& progress, bool following) {
  std::vector<InputSource*> captures;
  uint64_t total = 0;
  for (InputSource& source : state_->sources) {
    if (!source.digester || source.finished) continue;
    source.finished = !following;
    captures.push_back(&source);
    total += source.file.size;
  }
  progress.total = total;
  std::atomic<bool> any = false;
  in_parallel(captures.size(), [&](size_t index) {
    if (state_->read(*captures[index], progress, following)) any = true;
    if (!following) captures[index]->reader.reset();
  });
  return any;
}

InputId Engine::add_input(const std::string& path) {
  state_->start_digester(state_->add(input_at(path)));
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
  source.digester->add({&numbered, 1}, interfaces);
}

std::shared_ptr<const Analysis> Engine::conclude(Progress& progress) const {
  const auto result = std::make_shared<Analysis>();
  Analysis& analysis = *result;
  analysis.options = state_->options;
  analysis.warnings = state_->warnings;
  std::vector<const FileDigester*> files;
  for (const InputSource& source : state_->sources) {
    files.push_back(source.digester.get());
    analysis.inputs.push_back(source.digester ? source.digester->summary()
                                              : Input{source.file.path, source.text_format});
    if (!source.digester) continue;
    for (std::string& warning : source.digester->warnings()) analysis.warnings.push_back(std::move(warning));
  }

  Alignment alignment(analysis, files, *state_->spool);
  align_clocks(analysis, alignment);
  alignment.describe_streams();
  if (progress.cancel) throw Cancelled();

  const auto logs = std::make_shared<MessageLogs>(MessageLogs{.spool = state_->spool});
  analysis.domains = make_domains(analysis);
  for (const InputSource& source : state_->sources) {
    for (const auto& domain : analysis.domains) {
      if (source.text) domain->read(*source.text);
    }
  }
  replay(analysis, alignment.digests, analysis.domains);
  for (const auto& domain : analysis.domains) add(analysis, domain->identify());
  find_senders(analysis);
  MembershipTable members(analysis, alignment);
  for (const auto& domain : analysis.domains) add(analysis, domain->settle(members));
  members.add_expectations();
  std::ranges::stable_sort(analysis.groups, {}, &Group::mgid);
  std::ranges::stable_sort(analysis.timeline, {}, &TimelineEvent::time);

  for (const auto& domain : analysis.domains) domain->prepare_causes();
  make_ledger(analysis, alignment, members, *logs, progress.cancel);
  analysis.logs = logs;
  std::vector<CountedPlace> counted_places;
  for (const auto& domain : analysis.domains)
    std::ranges::move(domain->count(), std::back_inserter(counted_places));
  for (const auto& domain : analysis.domains) add(analysis, domain->diagnose());
  add(analysis, std::move(counted_places));
  std::ranges::stable_sort(analysis.findings, std::greater{}, &Finding::severity);
  give_verdict(analysis);
  return result;
}

std::shared_ptr<const Analysis> analyze(const std::vector<std::string>& arguments, const Options& options,
                                        Progress* progress) {
  Progress unwatched;
  Progress& used = progress != nullptr ? *progress : unwatched;
  Engine engine(options);
  engine.open(arguments);
  engine.read(used);
  return engine.conclude(used);
}

}  // namespace mcscope::analyzer
