add_library(mcscope_fuzz_targets STATIC targets.cpp)
target_link_libraries(mcscope_fuzz_targets PUBLIC mcscope_analyzer)

if(MCSCOPE_SANITIZE MATCHES "fuzzer")
  add_executable(mcscope-fuzz main.cpp)
  target_link_libraries(mcscope-fuzz PRIVATE mcscope_fuzz_targets)
  target_link_options(mcscope-fuzz PRIVATE -fsanitize=fuzzer LINKER:--wrap=__sanitizer_cov_pcs_init)
  # The checks of pointers nearly double the analyzer's build time. wire/ keeps them, as the asan preset does.
  # Tracing comparisons finds magic numbers, which only wire/ looks for.
  foreach(target mcscope_analyzer mcscope_fuzz_targets)
    target_compile_options(${target} PRIVATE -fsanitize-address-outline-instrumentation
      -fno-sanitize-address-use-after-scope -fsanitize-address-use-after-return=never
      -fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth
      -fno-sanitize=vptr,null,alignment,object-size,pointer-overflow,function,nonnull-attribute)
  endforeach()
endif()
