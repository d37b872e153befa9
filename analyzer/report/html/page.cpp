#include "analyzer/report/report.hpp"
#include "wire/error.hpp"

namespace mcscope::analyzer {

std::string html_report(const Analysis& /*analysis*/) { throw Error("the HTML report is not built yet"); }

}  // namespace mcscope::analyzer
