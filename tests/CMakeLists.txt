# Tests spend their time in the library, so optimising them would only slow the build.
add_compile_options(-O0)
# The library and the programs below share a precompiled header, so they need the same flags.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)

ziggs_sources(support support)
add_library(ziggs_test_support STATIC ${support})
target_include_directories(ziggs_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(ziggs_test_support PUBLIC ZIGGS_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(ziggs_test_support PUBLIC ziggs_internal Catch2::Catch2)
# Parsing these is over half of a test's compile.
target_precompile_headers(ziggs_test_support PRIVATE <catch2/catch.hpp> <filesystem> <functional> <ranges> <unordered_map>)
set_source_files_properties(support/main.cpp ops/skip.cpp
                            PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
# These visit every pair or element.
set_source_files_properties(support/dense_attention.cpp support/masks.cpp support/tensor.cpp
                            PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O1)

# One program for each directory here.
set(areas io target mask schedule reorder cpu select weights tune report batch)
if(ZIGGS_CUDA)
  list(APPEND areas gpu ops)
  target_include_directories(ziggs_test_support SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
endif()
foreach(area IN LISTS areas)
  ziggs_sources(sources ${area})
  if(sources)
    add_executable(test-${area} ${sources})
    target_link_libraries(test-${area} PRIVATE ziggs_test_support)
    target_precompile_headers(test-${area} REUSE_FROM ziggs_test_support)
    add_test(NAME ${area} COMMAND test-${area})
    set_tests_properties(${area} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT ZIGGS_CACHE=${PROJECT_BINARY_DIR}/kernel-cache)
  endif()
endforeach()

# Runs a directory of pytest's tests. They are skipped if Python lacks what tests/requirements.txt lists.
function(ziggs_pytest directory)
  add_test(NAME ${directory}
           COMMAND ${Python_EXECUTABLE} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/${directory})
  set_tests_properties(${directory} PROPERTIES
    ENVIRONMENT "ZIGGS_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};PYTHONPATH=${PROJECT_BINARY_DIR}/python"
    SKIP_REGULAR_EXPRESSION "No module named '?(pytest|numpy|scipy|torch)['\n]")
endfunction()

if(Python_EXECUTABLE)
  ziggs_pytest(cli)
endif()
if(TARGET ziggs_python)
  ziggs_pytest(python)
  ziggs_pytest(wheel)
endif()
