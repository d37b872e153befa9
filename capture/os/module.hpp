// Code that needs DPDK, verbs, BPF or libpcap lives in modules, which load only when they are used.
#pragma once

#include <string>
#include <string_view>

// Marks a module's entry point. It may take C++ types and throw Error.
#define MCSCOPE_EXPORT extern "C" __attribute__((visibility("default")))

namespace mcscope::capture {

// The file of the module that mcscope_module(NAME) builds: lib/mcscope/NAME.so beside the program's bin/, or
// for the portable program a file in this process's memory. Throws Error if this build lacks it.
std::string module_path(std::string_view module);

// The same for other processes to load, also after this one has ended. The portable program keeps a copy in
// the user's cache folder.
std::string lasting_module_path(std::string_view module);

// Loads the module for good. Throws Error, naming what is missing.
void* module_symbol(std::string_view module, const char* symbol);

template <class Function>
Function& module_function(std::string_view module, const char* symbol) {
  return *reinterpret_cast<Function*>(module_symbol(module, symbol));
}

}  // namespace mcscope::capture
