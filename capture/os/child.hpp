#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace mcscope::capture {

// Both ends close at an exec.
struct Pipe {
  Pipe();

  Descriptor read, write;
};

// A program with pipes for its standard streams. It runs in a session of its own, so that the terminal's
// Ctrl-C reaches only us, and we decide how it stops. It is killed if it outlives this object.
class Child {
 public:
  // What becomes of descriptors that are not marked to close at an exec, as a library's may not be.
  enum class Others : uint8_t { inherited, closed };

  // The first word is looked up in PATH. Throws if it cannot be started.
  explicit Child(const std::vector<std::string>& command, Others others = Others::inherited);
  Child(const Child&) = delete;
  ~Child();

  Descriptor& input() { return input_; }
  void close_input() { input_.reset(); }
  // Neither blocks.
  Descriptor& output() { return output_; }
  Descriptor& errors() { return errors_; }

  // Reaches what the program has started, too.
  void signal(int number);
  // Its exit status once it has ended, with 128 added to a signal's number.
  std::optional<int> status();

 private:
  pid_t pid_ = 0;
  std::optional<int> status_;
  Descriptor input_, output_, errors_;
};

// Appends some of what is waiting in a pipe, and says whether there was any. Closes the pipe at its end.
bool read_waiting(Descriptor& pipe, std::string& into);

// As exec takes them. They point into `words`.
std::vector<char*> exec_pointers(const std::vector<std::string>& words);

// The path of a program that PATH offers.
std::optional<std::string> find_program(const std::string& name);

}  // namespace mcscope::capture
