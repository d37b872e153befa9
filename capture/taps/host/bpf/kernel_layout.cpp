#include "capture/taps/host/bpf/kernel_layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "capture/os/files.hpp"
#include "capture/taps/host/bpf/libbpf.hpp"

namespace mcscope::capture {
namespace {

struct WantedMember {
  std::string_view prefix;
  std::string_view module;
  std::string_view structure;
  std::string_view path;
};

#define WANTED_MEMBER(name, prefix, module, structure, path) {prefix, #module, #structure, #path},
constexpr WantedMember kWantedMembers[] = {KERNEL_MEMBERS(WANTED_MEMBER)};
#undef WANTED_MEMBER

struct FoundMember {
  uint32_t offset = 0;
  uint32_t type = 0;
};

// Also inside members without a name. A bit field is not found.
std::optional<FoundMember> find_member(const btf* types, uint32_t outer_id, std::string_view name) {
  const btf_type* outer = btf__type_by_id(types, btf__resolve_type(types, outer_id));
  if (outer == nullptr || !btf_is_composite(outer)) return std::nullopt;
  for (uint32_t index = 0; index < btf_vlen(outer); ++index) {
    const btf_member& member = btf_members(outer)[index];
    const std::string_view own_name = btf__name_by_offset(types, member.name_off);
    const uint32_t offset = btf_member_bit_offset(outer, index) / 8;
    if (own_name == name && btf_member_bitfield_size(outer, index) == 0)
      return FoundMember{offset, member.type};
    if (const auto inner = own_name.empty() ? find_member(types, member.type, name) : std::nullopt)
      return FoundMember{offset + inner->offset, inner->type};
  }
  return std::nullopt;
}

// The IDs of the structures that a BTF adds to its base, by name.
using Structures = std::multimap<std::string_view, uint32_t>;

Structures own_structures(const btf* types) {
  Structures structures;
  const btf* base = btf__base_btf(types);
  for (uint32_t id = base != nullptr ? btf__type_cnt(base) : 1; id < btf__type_cnt(types); ++id) {
    const btf_type* type = btf__type_by_id(types, id);
    if (btf_is_struct(type)) structures.emplace(btf__name_by_offset(types, type->name_off), id);
  }
  return structures;
}

class KernelTypes {
 public:
  explicit KernelTypes(std::filesystem::path sysfs)
      : sysfs_(std::move(sysfs)), kernel_(btf__parse_raw((sysfs_ / "kernel/btf/vmlinux").c_str())) {
    if (!kernel_)
      throw Error("the kernel has no BTF (CONFIG_DEBUG_INFO_BTF and CONFIG_DEBUG_INFO_BTF_MODULES)");
    kernel_structures_ = own_structures(kernel_.get());
  }

  member_place place_of(const WantedMember& wanted) {
    const Module& module = module_named(wanted.module);
    const btf* types = module.types ? module.types.get() : kernel_.get();
    // A module's BTF leaves out just those structures that are the same in the kernel's.
    const Structures& structures =
        module.structures.contains(wanted.structure) ? module.structures : kernel_structures_;
    const auto [first, end] = structures.equal_range(wanted.structure);
    if (first == end && !module.types)
      throw Error(
          fmt::format("the kernel module {} has no BTF (CONFIG_DEBUG_INFO_BTF_MODULES)", wanted.module));
    const auto place = first != end ? place_in(types, first->second, wanted.path) : std::nullopt;
    const auto agrees = [&](const auto& copy) {
      const auto other = place_in(types, copy.second, wanted.path);
      return other && other->offset == place->offset && other->size == place->size;
    };
    if (!place || !std::all_of(first, end, agrees))
      throw Error(fmt::format("the BTF of {} does not tell where {}.{} is", wanted.module, wanted.structure,
                              wanted.path));
    return *place;
  }

 private:
  struct Module {
    std::unique_ptr<btf, Release> types;  // none if it was built with the kernel, and has no BTF of its own
    Structures structures;
  };

  static std::optional<member_place> place_in(const btf* types, uint32_t structure, std::string_view path) {
    FoundMember found{.type = structure};
    for (const std::string_view name : split(path, '.')) {
      const auto inner = find_member(types, found.type, name);
      if (!inner) return std::nullopt;
      found = {found.offset + inner->offset, inner->type};
    }
    const int64_t size = btf__resolve_size(types, found.type);
    if (size < 0) return std::nullopt;
    return member_place{found.offset, static_cast<uint32_t>(size)};
  }

  const Module& module_named(std::string_view name) {
    if (const auto known = modules_.find(name); known != modules_.end()) return known->second;
    Module module;
    if (const auto file = sysfs_ / "kernel/btf" / name; std::filesystem::exists(file)) {
      module.types.reset(btf__parse_raw_split(file.c_str(), kernel_.get()));
      if (!module.types) throw os_error(file);
      module.structures = own_structures(module.types.get());
    } else if (!std::filesystem::exists(sysfs_ / "module" / name)) {
      throw Error(fmt::format("the kernel module {} is not loaded", name));
    } else if (read_text(sysfs_ / "module" / name / "taint").value_or("").find('O') != std::string::npos) {
      throw Error(
          fmt::format("the kernel module {} was built outside the kernel's tree and has no BTF", name));
    }
    return modules_[name] = std::move(module);
  }

  std::filesystem::path sysfs_;
  std::unique_ptr<btf, Release> kernel_;
  Structures kernel_structures_;
  std::map<std::string_view, Module> modules_;
};

}  // namespace

KernelLayout::KernelLayout(const std::filesystem::path& sysfs) {
  KernelTypes types(sysfs);
  for (size_t index = 0; index < MEMBER_COUNT; ++index) {
    try {
      places_[index] = types.place_of(kWantedMembers[index]);
    } catch (const Error& error) {
      failures_[index] = error.what();
    }
  }
}

KernelLayout::Places KernelLayout::places_for(std::string_view prefix) const {
  for (size_t index = 0; index < MEMBER_COUNT; ++index) {
    if (prefix.starts_with(kWantedMembers[index].prefix) && !failures_[index].empty())
      throw Error(failures_[index]);
  }
  return places_;
}

}  // namespace mcscope::capture
