// How files are written, so that none harms evidence or shows payloads to other users.
#pragma once

#include <string>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace mcscope {

enum class Holds : uint8_t {
  report,   // the umask says who may read it
  packets,  // only its owner may
};

// A file, pipe or device that is open for writing. Under sudo, a file belongs to the user who called sudo.
struct Output {
  // Throws Error, also if a file is there and `replace` is false. Such a file stays as it is until clear().
  Output(std::string name, Holds kind, bool replace);
  Output() = default;

  // Empties a file that was there before, and gives it the owner and mode of a new one.
  void clear() const;
  // Throws what a file system reports only now.
  void close();

  std::string path;
  Holds holds = Holds::packets;
  Descriptor file;
  bool created = false;
  bool regular = false;
};

// Throws Error, which starts with `what`.
void write_all(const Descriptor& file, Bytes bytes, const std::string& what);

// A whole file at once. Throws as Output does.
void write_file(const std::string& path, Holds holds, bool replace, std::string_view contents);

// With its parents. Under sudo, the new ones belong to the user who called sudo. Throws Error.
void make_folder(const std::string& path);

// TMPDIR, else /var/tmp, else /tmp.
std::string temporary_folder();
// In that folder, and gone once it is closed. If that fails, it is closed already and errno says why.
Descriptor nameless_file();

}  // namespace mcscope
