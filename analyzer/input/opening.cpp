#include "analyzer/input/opening.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/input/bystanders.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "wire/archive.hpp"

namespace mcscope::analyzer {
namespace {

// Passing this limit ends the analysis, also inside a folder.
class TooManyInputs : public Error {
 public:
  TooManyInputs() : Error(fmt::format("more than the limit of {} input files", kMaxInputs)) {}
};

bool is_hidden(const std::string& member) {
  return member.starts_with('.') || member.find("/.") != std::string::npos;
}

class Opener {
 public:
  explicit Opener(std::string (*format_of)(const TextInput&)) : format_of_(format_of) {}

  void add(const InputFile& file, int depth = 0) {
    try {
      open(file, depth);
    } catch (const TooManyInputs&) {
      throw;
    } catch (const Error& error) {
      if (!file.from_folder) throw;
      std::string_view reason = error.what();
      if (reason.starts_with(file.path + ": ")) reason.remove_prefix(file.path.size() + 2);
      opened.passed_over.push_back({printable(file.path), printable(reason)});
    }
  }

  OpenedInputs opened;

 private:
  void open(const InputFile& file, int depth) {
    auto stream = std::make_unique<wire::ByteStream>(file.path);
    OpenedInput input{file};
    if (!file.member.empty() && !wire::Archive::recognises(stream->peek(512)))
      throw os_error(file.path + "/" + file.member, ENOTDIR);
    if (!wire::CaptureReader::recognises(stream->peek(24))) {
      if (wire::Archive::recognises(stream->peek(512))) return add_members(file, *stream, depth);
      const bool bystander = file.from_folder && is_bystander(file.path, stream->peek(1024));
      if (bystander && report_kind(stream->peek(1024))) return;
      input.text = read_text(*stream);
      if (input.text) input.text_format = format_of_(*input.text);
      if (input.text_format.empty() && bystander) return;
    }
    if (!input.text) {
      input.reader.emplace(std::move(stream));  // says what it is, if it is no capture
      if (file.size != 0 && file.path != "-") input.reader.reset();
    } else if (input.text_format.empty()) {
      throw Error(fmt::format(
          "{}: not a pcap or pcapng capture: it is {}, and not the output of a tool that mcscope reads",
          stream->name(), wire::describe_content(stream->peek(512))));
    }
    if (opened.inputs.size() == kMaxInputs) throw TooManyInputs();
    opened.inputs.push_back(std::move(input));
  }

  // An archive is a folder.
  void add_members(const InputFile& file, wire::ByteStream& stream, int depth) {
    constexpr int kMostNested = 2;
    if (depth > kMostNested)
      throw Error(fmt::format("{}: it lies inside more than {} archives", file.path, kMostNested));
    const std::string kind = wire::describe_content(stream.peek(512));
    const auto archive = wire::Archive::open(stream);
    const std::string& fault = archive->fault();
    if (archive->members().empty() && !fault.empty())
      throw Error(fmt::format("{}: it is {}, but {}", stream.name(), kind, fault));
    bool found = file.member.empty();
    for (const auto& [name, member] : archive->members()) {
      const bool asked_for =
          file.member.empty() || name == file.member || name.starts_with(file.member + "/");
      if (is_hidden(name) || !asked_for) continue;
      found = true;
      add({.path = stream.name() + "/" + name,
           .given_name = file.given_name,
           .from_folder = name != file.member,
           .size = member.size,
           .archive = archive},
          depth + 1);
    }
    if (!found) throw Error(fmt::format("{}: it has no member {}", file.path, file.member));
    if (!fault.empty()) opened.passed_over.push_back({printable(stream.name()), fault});
  }

  std::string (*format_of_)(const TextInput&);
};

}  // namespace

OpenedInputs open_input(const InputFile& file, std::string (*format_of)(const TextInput&)) {
  Opener opener(format_of);
  opener.add(file);
  return std::move(opener.opened);
}

OpenedInputs open_inputs(const std::vector<std::string>& arguments,
                         std::string (*format_of)(const TextInput&)) {
  Opener opener(format_of);
  for (const InputFile& file : find_inputs(arguments)) opener.add(file);
  if (!opener.opened.inputs.empty()) return std::move(opener.opened);
  const std::vector<PassedOver>& passed_over = opener.opened.passed_over;
  std::string problem = fmt::format("{}: nothing to analyse", listed(arguments));
  for (size_t i = 0; i < std::min<size_t>(passed_over.size(), 10); ++i)
    problem += "\n  " + passed_over[i].text();
  throw Error(problem);
}

}  // namespace mcscope::analyzer
