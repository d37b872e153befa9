// Which recordings are one point, and which only repeat another.
#pragma once

#include "analyzer/digest/file_digester.hpp"

namespace mcscope::analyzer {

// No capture can be stopped and started again within this time.
constexpr Duration kQuickestStart = 10 * kMillisecond;

struct NamedDigest {
  const FileDigester* file = nullptr;
  const Digest* digest = nullptr;
  std::string point;
  const Digest* copy_of = nullptr;  // which has all its frames
  Time repeats_until = kAlways;     // an earlier part of the capture has its frames up to then
  std::string path;                 // whose name is a hint
};

// `files` is indexed by input, with null for the text inputs.
std::vector<NamedDigest> name_digests(const std::vector<const FileDigester*>& files, const Options& options);

// The times between consecutive parts of one capture, in which its tool missed nothing; by point.
std::vector<std::pair<std::string, Interval>> seams_between_parts(const std::vector<NamedDigest>& recordings);

}  // namespace mcscope::analyzer
