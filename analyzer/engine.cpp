#include "analyzer/engine.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/align/clocks.hpp"
#include "analyzer/align/naming.hpp"
#include "analyzer/align/replay.hpp"
#include "analyzer/attribute/verdict.hpp"
#include "analyzer/domains/domains.hpp"
#include "analyzer/input/opening.hpp"
#include "analyzer/ledger/ledger.hpp"
#include "base/parallel.hpp"

namespace mcscope::analyzer {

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

struct InputSource : OpenedInput {
  std::unique_ptr<FileDigester> digester;
  std::vector<wire::InterfaceInfo> given_interfaces;  // where the caller has the frames
  uint64_t reported_bytes = 0;
  bool finished = false;
};

struct Engine::State {
  static bool read(InputSource& source, Progress& progress, bool following) {
    if (!source.reader) source.reader.emplace(source.file.path);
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

  void add(OpenedInput input) {
    if (sources.size() == kMaxInputs)
      throw Error(fmt::format("more than the limit of {} input files", kMaxInputs));
    const auto id = static_cast<InputId>(sources.size());
    InputSource& source = sources.emplace_back(InputSource{std::move(input)});
    if (!source.text) source.digester = std::make_unique<FileDigester>(id, source.file, options, *spool);
  }

  Options options;
  std::shared_ptr<Spool> spool = std::make_shared<Spool>();
  std::deque<InputSource> sources;
  std::vector<PassedOver> passed_over;
};

Engine::Engine(Options options) : state_(std::make_unique<State>(State{std::move(options)})) {}

Engine::~Engine() = default;

void Engine::open(const std::vector<std::string>& arguments) {
  OpenedInputs opened = open_inputs(arguments, text_format_of);
  for (OpenedInput& input : opened.inputs) state_->add(std::move(input));
  state_->passed_over = std::move(opened.passed_over);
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
    if (State::read(*captures[index], progress, following)) any = true;
    if (!following) captures[index]->reader.reset();
  });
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
  source.digester->add({&numbered, 1}, interfaces);
}

std::shared_ptr<const Analysis> Engine::conclude(Progress& progress) const {
  const auto result = std::make_shared<Analysis>();
  Analysis& analysis = *result;
  analysis.options = state_->options;
  analysis.passed_over = state_->passed_over;
  std::vector<const FileDigester*> files;
  for (const InputSource& source : state_->sources) {
    files.push_back(source.digester.get());
    analysis.inputs.push_back(source.digester ? source.digester->summary()
                                              : Input{source.file.path, source.text_format});
    analysis.inputs.back().archive = source.file.archive;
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
  replay(analysis, alignment, analysis.domains);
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
