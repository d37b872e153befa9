// What the readers of the InfiniBand tools' output share. Each reader passes over the whole text and takes
// the lines that are its own, so one file may hold several outputs between prompts and prose.
#pragma once

#include "analyzer/core/pasted.hpp"
#include "analyzer/core/scanner.hpp"
#include "analyzer/domains/subnet/text/facts.hpp"

namespace mcscope::analyzer::fabric_text {

constexpr size_t kGuidDigits = 16;
constexpr const char* kDamagedCable = "the ends of this cable cannot be read: the line is cut or damaged";

using Line = PastedLine;

class Reading {
 public:
  explicit Reading(const TextInput& text);

  const std::vector<Line>& lines() const { return lines_; }
  void recognise(std::string_view format);
  void warn(uint64_t line, const std::string& cause);

  const std::vector<std::string>& formats() const { return formats_; }
  FabricFacts take_facts();

  FabricFacts facts;

 private:
  std::string path_;
  std::vector<Line> lines_;
  std::vector<std::string> formats_;
  std::vector<std::pair<uint64_t, std::string>> warnings_;
};

// A lane's speed as the SA counts it, from "QDR" or from Gb/s such as "14.0625". 0 if it is unknown.
uint32_t lane_mbps_of(std::string_view speed);

void read_topology(Reading& reading);
void read_iblinkinfo(Reading& reading);
void read_ibstat(Reading& reading);
void read_ibdiagnet(Reading& reading);
void read_kernel_log(Reading& reading);
void read_sa_records(Reading& reading);
void read_sa_dump(Reading& reading);
void read_ipoib_groups(Reading& reading);
void read_tables(Reading& reading);
void read_log(Reading& reading);

}  // namespace mcscope::analyzer::fabric_text
