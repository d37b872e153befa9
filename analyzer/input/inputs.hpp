// From the user's arguments to files, and the names of their points.
#pragma once

#include "analyzer/core/domain.hpp"
#include "wire/byte_stream.hpp"

namespace mcscope::analyzer {

struct InputFile {
  std::string path;
  std::string point;  // for another tool's file, or any that was named by hand
  bool named_by_hand = false;
  bool from_folder = false;             // so it is passed over if it cannot be analysed
  std::optional<uint32_t> part;         // its number among editcap's or dumpcap's parts
  uint64_t size = 0;                    // 0 for a pipe
  std::shared_ptr<const void> archive;  // as Input::archive
};

// Throws for an argument that names nothing. A file that is given twice is listed once.
std::vector<InputFile> find_inputs(const std::vector<std::string>& arguments);

// The point of a file with this path: its name less extensions and part number.
InputFile input_at(const std::string& path);

// The rest of the stream as lines; nothing if it is not text. Throws if it is longer than any tool's output.
std::optional<TextInput> read_text(wire::ByteStream& stream);

}  // namespace mcscope::analyzer
