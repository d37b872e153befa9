find_package(Qt6 6.4 REQUIRED COMPONENTS Core Widgets)

mcscope_sources(model_sources models)
qt_wrap_cpp(model_sources models/session.hpp)
add_library(mcscope_gui_models STATIC ${model_sources})
target_link_libraries(mcscope_gui_models PUBLIC mcscope_analyzer Qt6::Core PRIVATE mcscope_capture)
target_compile_definitions(mcscope_gui_models PUBLIC QT_NO_KEYWORDS)

mcscope_sources(view_sources views)
add_library(mcscope_gui_views STATIC ${view_sources})
target_link_libraries(mcscope_gui_views PUBLIC mcscope_gui_models Qt6::Widgets)
file(RELATIVE_PATH samples_from_bin "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_DATADIR}/mcscope/samples")
target_compile_definitions(mcscope_gui_views PRIVATE MCSCOPE_SAMPLES_FROM_BIN="${samples_from_bin}")
mcscope_compile_by_folder(mcscope_gui_models)
mcscope_compile_by_folder(mcscope_gui_views)

add_executable(mcscope-gui main.cpp)
target_link_libraries(mcscope-gui PRIVATE mcscope_gui_views)

# The time goes into Qt and the engine, so optimising these further only slows the build.
foreach(target mcscope_gui_models mcscope_gui_views mcscope-gui)
  target_compile_options(${target} PRIVATE -O1)
endforeach()

install(TARGETS mcscope-gui COMPONENT gui)
install(FILES mcscope-gui.desktop DESTINATION "${CMAKE_INSTALL_DATADIR}/applications" COMPONENT gui)
install(FILES mcscope.svg DESTINATION "${CMAKE_INSTALL_DATADIR}/icons/hicolor/scalable/apps" COMPONENT gui)
