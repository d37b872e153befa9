#include "capture/sources/verbs/handles.hpp"

#include <fmt/core.h>

#include "capture/os/privileges.hpp"

namespace mcscope::capture::verbs {

int destroy_flow(ibv_flow* flow) { return ibv_destroy_flow(flow); }
int destroy_work_queue(ibv_wq* queue) { return ibv_destroy_wq(queue); }
int destroy_queue_table(ibv_rwq_ind_table* table) { return ibv_destroy_rwq_ind_table(table); }

Error verbs_error(const char* action, int code) {
  std::string remedy;
  if (code == ENOMEM && lockable_bytes()) {
    remedy = fmt::format("; only {} KiB may be locked: raise `ulimit -l`", *lockable_bytes() / 1024);
  } else if (code == EPERM) {
    remedy = "; it needs CAP_NET_RAW: run as root";
  }
  return Error{fmt::format("cannot {}: {}{}", action, std::strerror(code), remedy)};
}

}  // namespace mcscope::capture::verbs
