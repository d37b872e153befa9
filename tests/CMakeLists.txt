find_package(GTest REQUIRED)

mcscope_sources(support_sources support)
add_library(mcscope_test_support STATIC ${support_sources})
target_link_libraries(mcscope_test_support PUBLIC mcscope_wire)
target_compile_definitions(mcscope_test_support PUBLIC MCSCOPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# One GoogleTest program, NAME-test, from the current folder's sources, linked with the given libraries.
function(mcscope_unit_test name)
  mcscope_sources(sources .)
  add_executable(${name}-test ${sources})
  # The code under test is optimised; the assertions around it only cost build time.
  target_compile_options(${name}-test PRIVATE -O0)
  target_link_libraries(${name}-test PRIVATE mcscope_test_support GTest::gmock GTest::gtest_main ${ARGN})
  mcscope_compile_by_folder(${name}-test)
  add_test(NAME ${name} COMMAND ${name}-test --gtest_brief=1)
endfunction()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt unit/*/CMakeLists.txt bench/*/CMakeLists.txt lab/*/CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()
