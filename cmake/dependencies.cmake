# Each library comes from the system if it is there, and otherwise from a pinned download.
include(FetchContent)

# Downloads a source tree and leaves its own build out.
macro(ziggs_download name url sha256)
  message(STATUS "${name} was not found, so it comes from ${url}")
  FetchContent_Declare(${name} URL ${url} URL_HASH SHA256=${sha256} SOURCE_SUBDIR unused ${ARGN})
  FetchContent_MakeAvailable(${name})
endmacro()

function(ziggs_header_library target name include_directory url sha256)
  if(NOT TARGET ${target})
    ziggs_download(${name} ${url} ${sha256})
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE ${${name}_SOURCE_DIR}/${include_directory})
  endif()
endfunction()

find_package(Threads REQUIRED)

# Each major version of Eigen refuses a request for another.
find_package(Eigen3 5 QUIET NO_MODULE)
if(NOT Eigen3_FOUND)
  find_package(Eigen3 3.4 QUIET NO_MODULE)
endif()
ziggs_header_library(Eigen3::Eigen eigen .
  https://gitlab.com/libeigen/eigen/-/archive/5.0.1/eigen-5.0.1.tar.gz
  e9c326dc8c05cd1e044c71f30f1b2e34a6161a3b6ecf445d56b53ff1669e3dec)

find_package(nlohmann_json 3.10 QUIET)
ziggs_header_library(nlohmann_json::nlohmann_json json include
  https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
  4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)

find_package(CLI11 2.1 QUIET)
ziggs_header_library(CLI11::CLI11 cli11 include
  https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
  46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)

find_package(spdlog 1.9 QUIET)
ziggs_header_library(spdlog::spdlog_header_only spdlog include
  https://github.com/gabime/spdlog/archive/v1.17.0.tar.gz
  d8862955c6d74e5846b3f580b1605d2428b11d97a410d86e2fb13e857cd3a744)

if(ZIGGS_TESTS)
  # The tests are written for version 2, which Debian 12 has.
  find_package(Catch2 2.13 QUIET)
  ziggs_header_library(Catch2::Catch2 catch2 single_include
    https://github.com/catchorg/Catch2/archive/refs/tags/v2.13.10.tar.gz
    d54a712b7b1d7708bc7a819a8e6e47b2fde9536f487b89ccbca295072a7d9943)
endif()

# XXH3's results have been fixed since 0.8.0. Distributions describe xxHash and libzip with pkg-config.
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(system_xxhash QUIET libxxhash>=0.8.0)
  pkg_check_modules(system_libzip QUIET IMPORTED_TARGET libzip>=1.7)
endif()

if(system_xxhash_FOUND)
  set(XXHASH_INCLUDE_DIR ${system_xxhash_INCLUDEDIR})
else()
  ziggs_download(xxhash
    https://github.com/Cyan4973/xxHash/archive/v0.8.3.tar.gz
    aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80)
  set(XXHASH_INCLUDE_DIR ${xxhash_SOURCE_DIR})
endif()

find_package(ZLIB QUIET)
if(NOT TARGET ZLIB::ZLIB)
  # The override sends libzip's own search for zlib here.
  ziggs_download(zlib
    https://gnupg.org/ftp/gcrypt/zlib/zlib-1.3.2.tar.gz
    bb329a0a2cd0274d05519d61c667c062e06990d72e125ee2dfa8de64f0119d16
    OVERRIDE_FIND_PACKAGE)
  file(GLOB zlib_sources ${zlib_SOURCE_DIR}/*.c)
  list(FILTER zlib_sources EXCLUDE REGEX "/gz[a-z]*\\.c$")
  add_library(ziggs_zlib STATIC ${zlib_sources})
  target_include_directories(ziggs_zlib SYSTEM PUBLIC ${zlib_SOURCE_DIR})
  add_library(ZLIB::ZLIB ALIAS ziggs_zlib)
endif()

# A function, so that libzip's options stay out of the rest of the build.
function(ziggs_build_libzip)
  ziggs_download(libzip
    https://libzip.org/download/libzip-1.12.1.tar.gz
    3b66fe92cbc768d8d4d16e1427bfb7399e15d9c2795c2fc482e7b30a6332a422)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  foreach(feature BUILD_SHARED_LIBS BUILD_TOOLS BUILD_REGRESS BUILD_OSSFUZZ BUILD_EXAMPLES BUILD_DOC LIBZIP_DO_INSTALL
                  ENABLE_COMMONCRYPTO ENABLE_GNUTLS ENABLE_MBEDTLS ENABLE_OPENSSL ENABLE_BZIP2 ENABLE_LZMA ENABLE_ZSTD)
    set(${feature} OFF)
  endforeach()
  add_subdirectory(${libzip_SOURCE_DIR} ${libzip_BINARY_DIR} EXCLUDE_FROM_ALL)
  target_include_directories(zip SYSTEM INTERFACE $<BUILD_INTERFACE:${libzip_SOURCE_DIR}/lib>)
endfunction()

if(system_libzip_FOUND)
  add_library(libzip::zip ALIAS PkgConfig::system_libzip)
else()
  ziggs_build_libzip()
endif()

find_program(Python_EXECUTABLE python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin NO_CACHE)

# Sets `variable` to the directory of a Python package, or to nothing.
function(ziggs_find_python_package variable package)
  set(find "import importlib.util; print(importlib.util.find_spec('${package}').submodule_search_locations[0])")
  execute_process(COMMAND ${Python_EXECUTABLE} -c "${find}" OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${variable} "${found}" PARENT_SCOPE)
endfunction()

# The driver and NVRTC are loaded at run time, so the GPU parts need only cuda.h and nvrtc.h to build.
set(ZIGGS_CUDA_ROOT "" CACHE PATH "CUDA's include/ and NVRTC's lib/, for a machine with no CUDA Toolkit")
unset(ZIGGS_CUDA_MISSING CACHE)
if(SKBUILD AND NOT ZIGGS_CUDA_ROOT)
  # A wheel holds the NVRTC that the kernels are tested with. PyTorch pins another, under which many of them spill.
  ziggs_find_python_package(nvidia nvidia.cu13)
  if(NOT nvidia)
    message(FATAL_ERROR "The build needs the packages that pyproject.toml requires, or ZIGGS_CUDA_ROOT")
  endif()
  set(CUDAToolkit_INCLUDE_DIRS ${nvidia}/include)
  set(CUDAToolkit_LIBRARY_DIR [[$ORIGIN/nvrtc]])
  file(GLOB licence ${nvidia}/../../nvidia_cuda_nvrtc-*/licenses/*)
  install(FILES ${nvidia}/lib/libnvrtc.so.13 ${nvidia}/lib/libnvrtc-builtins.so.13.0 ${licence} DESTINATION ziggs/nvrtc)
elseif(ZIGGS_CUDA AND ZIGGS_CUDA_ROOT)
  set(CUDAToolkit_INCLUDE_DIRS ${ZIGGS_CUDA_ROOT}/include)
  set(CUDAToolkit_LIBRARY_DIR ${ZIGGS_CUDA_ROOT}/lib)
elseif(ZIGGS_CUDA)
  find_package(CUDAToolkit 12.5 QUIET)
  if(NOT CUDAToolkit_FOUND)
    message(STATUS "No CUDA Toolkit 12.5 or later was found, so the GPU parts are left out")
    set(ZIGGS_CUDA OFF)
    set(ZIGGS_CUDA_MISSING ON CACHE INTERNAL "Tells tools/setup.sh to install NVRTC")
  endif()
endif()
