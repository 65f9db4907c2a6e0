cmake_minimum_required(VERSION 4.4)
project(ziggs VERSION 0.1.0 LANGUAGES C CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "${CMAKE_CXX_COMPILER} is GCC ${CMAKE_CXX_COMPILER_VERSION}, but Ziggs needs GCC 16 or later. "
                      "Name one in CC and CXX, and start with a new build directory.")
endif()

option(ZIGGS_CUDA "Build the GPU parts if the CUDA Toolkit is found" ON)
option(ZIGGS_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ZIGGS_UNITY "Compile each directory as one file, which halves the time of a clean build" ON)
option(ZIGGS_FUZZ "Build the fuzzer, and everything under ASan and UBSan (needs clang)" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(cmake/dependencies.cmake)

set(CMAKE_UNITY_BUILD ${ZIGGS_UNITY})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# GCC takes a source that a unity file includes for a header.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

# Fused multiply-adds would make schedules differ from one processor to another.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off -fno-semantic-interposition)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_compile_options(-mpopcnt)
endif()
if(ZIGGS_FUZZ)
  add_compile_options(-O1 -g1 -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# Each directory is one unity group.
function(ziggs_sources variable)
  set(all "")
  foreach(directory IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.cpp)
    string(MAKE_C_IDENTIFIER ${directory} group)
    set_property(SOURCE ${sources} PROPERTY UNITY_GROUP ${group})
    list(APPEND all ${sources})
  endforeach()
  set(${variable} ${all} PARENT_SCOPE)
endfunction()

function(ziggs_embed function pattern)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${pattern})
  list(JOIN files "," joined)
  set(output ${PROJECT_BINARY_DIR}/generated/${function}.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFILES=${joined} -DFUNCTION=${function} -DOUTPUT=${output}
            -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${files} cmake/embed.cmake
    VERBATIM)
  target_sources(ziggs PRIVATE ${output})
endfunction()

ziggs_sources(library src/support src/io src/target src/mask src/schedule src/reorder src/cpu src/select src/weights src/decode src/tune src/report src/batch)
add_library(ziggs STATIC ${library})
add_library(ziggs::ziggs ALIAS ziggs)
set_target_properties(ziggs PROPERTIES UNITY_BUILD_MODE GROUP)
target_include_directories(ziggs PUBLIC include PRIVATE src . ${XXHASH_INCLUDE_DIR})
target_compile_features(ziggs PUBLIC cxx_std_23)
target_compile_definitions(ziggs PRIVATE ZIGGS_VERSION="${PROJECT_VERSION}")
target_link_libraries(ziggs PRIVATE Threads::Threads ZLIB::ZLIB Eigen3::Eigen nlohmann_json::nlohmann_json libzip::zip)
ziggs_embed(table_files patterns/*.ztable)

if(ZIGGS_CUDA)
  ziggs_sources(gpu src/gpu src/ops src/tune/gpu)
  target_sources(ziggs PRIVATE ${gpu})
  ziggs_embed(kernel_files kernels/*)
  target_include_directories(ziggs SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(ziggs PRIVATE ZIGGS_CUDA)
  set_property(SOURCE src/gpu/compiler.cpp src/tune/gpu/dense.cpp
               PROPERTY COMPILE_DEFINITIONS ZIGGS_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
  target_link_libraries(ziggs PRIVATE ${CMAKE_DL_LIBS})
endif()

# What the project's own programs and tests link: the library with its private headers.
add_library(ziggs_internal INTERFACE)
target_include_directories(ziggs_internal INTERFACE src .)
target_compile_definitions(ziggs_internal INTERFACE ZIGGS_VERSION="${PROJECT_VERSION}")
target_link_libraries(ziggs_internal INTERFACE ziggs)

add_subdirectory(tools)
add_subdirectory(src/python)
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
if(ZIGGS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(ZIGGS_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
