#include "analyzer/input/opening.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

OpenedInput open_input(const InputFile& file, std::string (*format_of)(const TextInput&)) {
  OpenedInput input{file};
  auto stream = std::make_unique<wire::ByteStream>(file.path);
  if (!wire::CaptureReader::recognises(stream->peek(24))) {
    input.text = read_text(*stream);
    if (input.text) input.text_format = format_of(*input.text);
    if (!input.text_format.empty()) return input;
    if (input.text) {
      throw Error(fmt::format(
          "{}: not a pcap or pcapng capture: it is {}, and not the output of a tool that mcscope reads",
          stream->name(), wire::describe_content(stream->peek(512))));
    }
  }
  input.reader.emplace(std::move(stream));
  if (file.size != 0 && file.path != "-") input.reader.reset();
  return input;
}

}  // namespace

OpenedInputs open_inputs(const std::vector<std::string>& arguments,
                         std::string (*format_of)(const TextInput&)) {
  OpenedInputs opened;
  for (const InputFile& file : find_inputs(arguments)) {
    if (opened.inputs.size() == kMaxInputs)
      throw Error(fmt::format("more than the limit of {} input files", kMaxInputs));
    try {
      OpenedInput& input = opened.inputs.emplace_back(open_input(file, format_of));
      if (input.text) input.text->input = static_cast<InputId>(opened.inputs.size() - 1);
    } catch (const Error& error) {
      if (!file.from_folder) throw;
      std::string_view reason = error.what();
      if (reason.starts_with(file.path + ": ")) reason.remove_prefix(file.path.size() + 2);
      opened.passed_over.push_back({file.path, printable(reason)});
    }
  }
  if (!opened.inputs.empty()) return opened;
  std::string problem = fmt::format("{}: nothing to analyse", listed(arguments));
  for (size_t i = 0; i < std::min<size_t>(opened.passed_over.size(), 10); ++i)
    problem += "\n  " + opened.passed_over[i].text();
  throw Error(problem);
}

}  // namespace mcscope::analyzer
