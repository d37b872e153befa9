add_library(clock-step MODULE capture/clock_step.c)
set_target_properties(clock-step PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
target_link_libraries(clock-step PRIVATE ${CMAKE_DL_LIBS})
