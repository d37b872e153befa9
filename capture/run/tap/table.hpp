// Containers for hooks, which may run at any moment of a process's life, on any thread.
#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>

namespace mcscope::tap {

// Guards a few instructions, as the providers' own spin locks do.
class SpinLock {
 public:
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) {
      for (int spins = 0; held_.load(std::memory_order_relaxed); ++spins)
        if (spins > 1000) sched_yield();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

// Maps handles to state without a lock for readers. Nodes are used again but never freed, so a thread that
// polls while another destroys a QP reads stale state at worst.
template <class Value>
class Table {
 public:
  static uint64_t key_of(const void* handle) { return reinterpret_cast<uintptr_t>(handle); }

  Value* find(const void* handle) const { return find(key_of(handle)); }
  Value* find(uint64_t key) const {
    Node* node = node_of(key, key);
    return node == nullptr ? nullptr : &node->value;
  }

  // `fill` gets a value that may have been another key's. `key` is not 0.
  template <class Fill>
  Value& set(uint64_t key, const Fill& fill) {
    const std::lock_guard guard(writing_);
    Node* node = node_of(key, key);
    if (node == nullptr) node = node_of(key, 0);
    if (node == nullptr) {
      auto& bucket = buckets_[bucket_of(key)];
      bucket = node = new Node{.next = bucket};
    }
    fill(node->value);
    node->key = key;
    return node->value;
  }

  void erase(const void* handle) { erase(key_of(handle)); }
  void erase(uint64_t key) {
    erase_if(key, [](const Value&) { return true; });
  }
  template <class Test>
  void erase_if(uint64_t key, const Test& test) {
    const std::lock_guard guard(writing_);
    Node* node = node_of(key, key);
    if (node != nullptr && test(node->value)) node->key = 0;
  }

  template <class Visit>
  void for_each(const Visit& visit) {
    for (const auto& bucket : buckets_) {
      for (Node* node = bucket; node != nullptr; node = node->next)
        if (node->key != 0) visit(node->value);
    }
  }

 private:
  static constexpr int kBits = 12;

  struct Node {
    std::atomic<uint64_t> key = 0;
    Node* next = nullptr;
    Value value{};
  };

  static size_t bucket_of(uint64_t key) { return key * 0x9e37'79b9'7f4a'7c15 >> (64 - kBits); }

  Node* node_of(uint64_t key, uint64_t wanted) const {
    Node* node = buckets_[bucket_of(key)].load(std::memory_order_acquire);
    while (node != nullptr && node->key.load(std::memory_order_acquire) != wanted) node = node->next;
    return node;
  }

  std::array<std::atomic<Node*>, size_t{1} << kBits> buckets_{};
  SpinLock writing_;
};

}  // namespace mcscope::tap
