// From the user's arguments to files.
#pragma once

#include "analyzer/core/domain.hpp"
#include "wire/byte_stream.hpp"

namespace mcscope::analyzer {

struct InputFile {
  std::string path;
  std::string given_name;               // of its point, from NAME=FILE
  std::string member;                   // where the user's path goes on inside this archive
  bool from_folder = false;             // so it is passed over if it cannot be analysed
  uint64_t size = 0;                    // 0 for a pipe
  std::shared_ptr<const void> archive;  // as Input::archive
};

// Throws for an argument that names nothing. A file that is given twice is listed once.
std::vector<InputFile> find_inputs(const std::vector<std::string>& arguments);

// The rest of the stream as lines; nothing if it is not text. Throws if it is longer than any tool's output.
std::optional<TextInput> read_text(wire::ByteStream& stream);

}  // namespace mcscope::analyzer
