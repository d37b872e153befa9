#pragma once

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <string>

namespace mcscope {

// The job cannot be done. The text is for the user: it names the file or device, the place and the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// "`what`: No such file or directory"
inline Error os_error(const std::string& what, int code = errno) {
  return Error{what + ": " + std::strerror(code)};
}

}  // namespace mcscope
