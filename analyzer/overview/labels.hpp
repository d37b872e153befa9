// Short forms of long host and switch names, for nodes, lanes and headings.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace mcscope::analyzer {

class Labels {
 public:
  Labels() = default;
  // Names longer than `room` lose their domain, and then the words that most of them share, until they fit:
  // "prod-gateway-rack1-n7.example.com" becomes "rack1-n7". Different names keep different labels.
  Labels(const std::vector<std::string>& names, size_t room);

  // A name that it does not know is its own label.
  std::string of(const std::string& name) const;
  std::vector<std::string> of_each(std::vector<std::string> names) const;

 private:
  std::map<std::string, std::string> labels_;
};

}  // namespace mcscope::analyzer
