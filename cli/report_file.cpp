#include "cli/report_file.hpp"

#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/output.hpp"
#include "cli/analysis.hpp"

namespace mcscope::cli {

// After `--html *.txt`, the shell has made the first input the output.
void check_report_path(const std::string& path, analyzer::ReportKind kind, bool force) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (force || path == "-" || path == "/dev/stdout") return;
  // mktemp makes empty files for reports, but an empty capture is the evidence of one that failed.
  const bool unused = fs::is_empty(path, absent) && !fs::path(path).extension().string().starts_with(".pcap");
  if (!fs::is_block_file(path, absent) && (!fs::is_regular_file(path, absent) || unused)) return;
  Buffer start(1024);
  std::ifstream file(path, std::ios::binary);
  start.resize(file.read(reinterpret_cast<char*>(start.data()), std::ssize(start)).gcount());
  if (analyzer::report_kind(start) == kind) return;
  throw Error(path +
              ": will not write over a file that is no earlier report of this kind; --force overwrites it");
}

void write_report(const std::string& path, std::string_view text) {
  if (path == "-" || path == "/dev/stdout") return print(text);
  write_file(path, Holds::report, true, text);
}

}  // namespace mcscope::cli
