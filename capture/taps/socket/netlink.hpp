// Asks the kernel for a table. The command itself may not depend on libmnl, which a laptop can lack.
#pragma once

#include <functional>
#include <string>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace mcscope::capture {

class Netlink {
 public:
  explicit Netlink(int protocol);

  // Visits the body of each answer. Returns 0, or the errno with which the dump ended.
  template <class Request>
  int dump(uint16_t type, const Request& request, const std::function<void(Bytes)>& visit) {
    return dump_bytes(type, {reinterpret_cast<const uint8_t*>(&request), sizeof request}, visit);
  }
  int dump_bytes(uint16_t type, Bytes request, const std::function<void(Bytes)>& visit) {
    return ask(type, true, request, visit);
  }
  // The same for a question that has one answer.
  template <class Request>
  int get(uint16_t type, const Request& request, const std::function<void(Bytes)>& visit) {
    return ask(type, false, {reinterpret_cast<const uint8_t*>(&request), sizeof request}, visit);
  }

 private:
  int ask(uint16_t type, bool dump, Bytes request, const std::function<void(Bytes)>& visit);

  Descriptor socket_;
  uint32_t sequence_ = 0;
  Buffer answer_;
};

// The attributes of a message or of a nested attribute. An absent one reads as empty.
class NetlinkAttributes {
 public:
  explicit NetlinkAttributes(Bytes bytes);

  Bytes operator[](int type) const;
  // Visits the value of each.
  void for_each(const std::function<void(Bytes)>& visit) const;
  std::string text(int type) const;
  // The element at `index` of an array of numbers; 0 if it is absent.
  template <class T>
  T number(int type, size_t index = 0) const {
    const Bytes value = (*this)[type];
    return value.size() < (index + 1) * sizeof(T) ? T{} : load<T>(&value[index * sizeof(T)]);
  }

 private:
  Bytes bytes_;
};

}  // namespace mcscope::capture
