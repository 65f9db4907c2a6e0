# The programs spend their time in the library, so optimising them would only slow the build.
add_compile_options(-O0)

ziggs_sources(common common)
add_library(ziggs_tools STATIC ${common})
target_link_libraries(ziggs_tools PUBLIC ziggs_internal PRIVATE CLI11::CLI11 spdlog::spdlog_header_only)
# A distribution's spdlog may use a shared fmt. The programs should run on machines that have neither.
target_compile_definitions(ziggs_tools PRIVATE FMT_HEADER_ONLY=1)
target_link_options(ziggs_tools INTERFACE LINKER:--as-needed)

add_executable(ziggs-tune ziggs_tune.cpp audit_command.cpp operation_tuning.cpp weights_tuning.cpp)
target_link_libraries(ziggs-tune PRIVATE ziggs_tools)

if(ZIGGS_CUDA)
  ziggs_sources(bench bench)
  add_library(ziggs-bench MODULE ${bench})
  target_link_libraries(ziggs-bench PRIVATE ziggs_internal)
endif()

add_executable(ziggs-sched ziggs_sched.cpp weights_commands.cpp)
target_link_libraries(ziggs-sched PRIVATE ziggs_tools)

ziggs_sources(ablation ablation)
add_executable(ziggs-ablate ${ablation})
target_link_libraries(ziggs-ablate PRIVATE ziggs_tools)
# The exact search is the one inner loop here.
set_source_files_properties(ablation/exact.cpp PROPERTIES COMPILE_OPTIONS -O2)

add_executable(ziggs-fit ziggs_fit.cpp)
target_link_libraries(ziggs-fit PRIVATE ziggs_tools)

add_executable(ziggs-train ziggs_train.cpp)
target_link_libraries(ziggs-train PRIVATE ziggs_internal)
add_custom_target(
  retrain
  COMMAND ziggs-train patterns src/schedule/weights.inc patterns/orders.ztable
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  USES_TERMINAL)
