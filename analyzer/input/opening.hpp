// Tells of each file whether it is a capture, a tool's text, evidence that cannot be read, or no evidence.
#pragma once

#include "analyzer/input/inputs.hpp"
#include "wire/capture_reader.hpp"

namespace mcscope::analyzer {

constexpr size_t kMaxInputs = 65'535;

// A text if it has one, else a capture.
struct OpenedInput {
  InputFile file;
  std::optional<TextInput> text;
  std::string text_format;
  // Open only for a pipe, since a folder may hold more files than can be open at once.
  std::optional<wire::CaptureReader> reader;
};

struct OpenedInputs {
  std::vector<OpenedInput> inputs;  // by InputId
  std::vector<PassedOver> passed_over;
};

// Throws for a named file that cannot be analysed, and if nothing can be.
// `format_of` names a text's format, or gives nothing.
OpenedInputs open_inputs(const std::vector<std::string>& arguments,
                         std::string (*format_of)(const TextInput&));

// The same for one file, which may give nothing.
OpenedInputs open_input(const InputFile& file, std::string (*format_of)(const TextInput&));

}  // namespace mcscope::analyzer
