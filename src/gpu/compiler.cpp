#include "gpu/compiler.hpp"

#include <nvrtc.h>

#include <cstdlib>
#include <memory>
#include <optional>
#include <sstream>
#include <vector>

#include "gpu/driver.hpp"
#include "support/embedded.hpp"

namespace ziggs {
namespace {

namespace fs = std::filesystem;

constexpr int cuda_major = CUDA_VERSION / 1000;
constexpr int cuda_minor = CUDA_VERSION / 10 % 100;

/// Empty if the variable is not set.
std::string environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

SharedLibrary load_nvrtc() {
  const std::string file = concat("libnvrtc.so.", cuda_major);
  const fs::path chosen = environment("ZIGGS_NVRTC");
  const fs::path path = chosen.empty() ? fs::path(ZIGGS_CUDA_LIBRARY_DIR) / file : chosen;
  // NVRTC opens this by its bare name, which finds a library off the loader's path only if it is already loaded.
  dlopen((path.parent_path() / concat("libnvrtc-builtins.so.", cuda_major, ".", cuda_minor)).c_str(), RTLD_NOW);
  return {{path, chosen.empty() ? file : path.string()},
          "Compiling kernels needs NVRTC, which is part of the CUDA Toolkit."};
}

struct Nvrtc {
  SharedLibrary library = load_nvrtc();

  ZIGGS_IMPORT(nvrtcCompileProgram);
  ZIGGS_IMPORT(nvrtcCreateProgram);
  ZIGGS_IMPORT(nvrtcDestroyProgram);
  ZIGGS_IMPORT(nvrtcGetCUBIN);
  ZIGGS_IMPORT(nvrtcGetCUBINSize);
  ZIGGS_IMPORT(nvrtcGetErrorString);
  ZIGGS_IMPORT(nvrtcGetProgramLog);
  ZIGGS_IMPORT(nvrtcGetProgramLogSize);
  ZIGGS_IMPORT(nvrtcVersion);
};

const Nvrtc& nvrtc() {
  static const Nvrtc instance;
  return instance;
}

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail("NVRTC failed: ", nvrtc().nvrtcGetErrorString(result), ".");
}

/// The "config.h" that the kernels include.
std::string config_header(const KernelVariant& variant) {
  const KernelShape& shape = variant.shape;
  const auto [padding, soft_cap, alibi, sinks, dropout] = shape.features;
  const bool fp16 = variant.dtype == DataType::fp16;
  std::string header = "#pragma once\n#include \"kernels/shape.h\"\n";
  header +=
      concat("#define ZIGGS_ELEMENT \"", fp16 ? "f16" : "bf16", "\"\n#define ZIGGS_HOPPER ", variant.hopper, "\n");
  header += concat("namespace ziggs {\nconstexpr bool hopper = ZIGGS_HOPPER;\nconstexpr bool fp16 = ", fp16, ";\n");
  header += concat("constexpr int element_bytes = ", element_bytes(variant.dtype), ";\n");
  header += concat("#define ZIGGS_STEP ", static_cast<int>(shape.step), "\n");
  header += concat("constexpr KernelShape shape{StepKind{ZIGGS_STEP}, Cores{", static_cast<int>(shape.cores), "}");
  for (const int value : std::initializer_list<int>{
           shape.consumers, shape.warps, shape.rows, shape.keys, shape.slots, shape.head_dim, shape.value_dim,
           shape.width, shape.element_bytes, shape.sparse_transposed, shape.dense_transposed, shape.listed,
           shape.float_sums, shape.gathers, padding, soft_cap, alibi, sinks, dropout}) {
    header += concat(", ", value);
  }
  header += "};\n";
  header += variant.constants;
  return header + "}\n";
}

std::vector<std::string> compiler_options(const KernelVariant& variant) {
  return {concat("--gpu-architecture=sm_", variant.arch, variant.hopper ? "a" : ""), "--std=c++20",
          "--device-as-default-execution-space", "--generate-line-info", "--ptxas-options=--verbose"};
}

Cubin run_nvrtc(const KernelVariant& variant) {
  const std::string config = config_header(variant);
  std::vector<const char*> names{"config.h"};
  std::vector<const char*> contents{config.c_str()};
  for (const EmbeddedFile& file : kernel_files()) {
    names.push_back(file.path.data());
    contents.push_back(file.contents.data());
  }
  const std::string source = concat("#include \"kernels/", variant.file, "\"\n");
  nvrtcProgram program = nullptr;
  check(nvrtc().nvrtcCreateProgram(&program, source.c_str(), "ziggs.cu", static_cast<int>(names.size()),
                                   contents.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(Nvrtc::nvrtcDestroyProgram)> owner(&program,
                                                                                  nvrtc().nvrtcDestroyProgram);

  const std::vector<std::string> options = compiler_options(variant);
  // The driver's own cache would swallow the assembler's report.
  std::vector<const char*> arguments{"--no-source-include"};
  if (CUDA_VERSION >= 12090) arguments.push_back("--no-cache");
  for (const std::string& option : options) arguments.push_back(option.c_str());
  const nvrtcResult result = nvrtc().nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data());

  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  };
  std::string log = fetch(nvrtc().nvrtcGetProgramLogSize, nvrtc().nvrtcGetProgramLog);
  log.pop_back();
  if (result != NVRTC_SUCCESS) fail("NVRTC could not compile ", variant.file, " for sm_", variant.arch, ":\n", log);
  return {fetch(nvrtc().nvrtcGetCUBINSize, nvrtc().nvrtcGetCUBIN), std::move(log)};
}

std::optional<fs::path> cache_path(const KernelVariant& variant) {
  for (const auto& [variable, below] :
       {std::pair{"ZIGGS_CACHE", ""}, {"XDG_CACHE_HOME", "ziggs"}, {"HOME", ".cache/ziggs"}}) {
    const fs::path root = environment(variable);
    if (!root.empty()) return root / below / concat(variant_key(variant), ".", compiler_name(), kernel_extension);
  }
  return std::nullopt;
}

/// Any compiler's kernel will do here. Adds to `misses` a sentence for each directory that has none to use.
std::optional<Cubin> find_stored(const KernelVariant& variant, std::string& misses) {
  std::istringstream directories(environment("ZIGGS_KERNELS"));
  for (std::string directory; std::getline(directories, directory, ':');) {
    try {
      if (!directory.empty()) return read_kernel_file(stored_kernel_path(directory, variant));
    } catch (const Error& error) {
      misses += concat(error.what(), " ");
    }
  }
  return std::nullopt;
}

void require_nvrtc(const KernelVariant& variant, const std::string& misses) {
  try {
    nvrtc();
  } catch (const Error& error) {
    fail("the kernel ", variant.file, " for sm_", variant.arch, " is not stored, and cannot be compiled. ",
         misses.empty() ? "ZIGGS_KERNELS is not set. " : "In ZIGGS_KERNELS: " + misses, error.what(),
         " To run without it, give this release's ziggs-tune --kernels the same problem and GPU, and set ZIGGS_KERNELS "
         "to the kernels/ directory that it writes.");
  }
}

}  // namespace

const std::string& compiler_name() {
  static const std::string name = [] {
    int major = cuda_major;
    int minor = cuda_minor;
    try {
      check(nvrtc().nvrtcVersion(&major, &minor));
    } catch (const Error&) {
    }
    return concat("nvrtc-", major, ".", minor);
  }();
  return name;
}

Digest kernel_source_digest() {
  static const Digest sources = [] {
    Digest all;
    for (const EmbeddedFile& file : kernel_files()) all = digest(file.contents, digest(file.path, all));
    return all;
  }();
  return sources;
}

std::string variant_key(const KernelVariant& variant) {
  // A driver loads what any compiler of its own major version makes, but not what a later one does.
  Digest key = digest(concat(cuda_major, " ", variant.file), kernel_source_digest());
  key = digest(config_header(variant), key);
  for (const std::string& option : compiler_options(variant)) key = digest(option, key);
  return key.hex();
}

fs::path stored_kernel_path(const fs::path& directory, const KernelVariant& variant) {
  return directory / concat(variant_key(variant), kernel_extension);
}

Cubin compile_kernels(const KernelVariant& variant) {
  std::string misses;
  if (std::optional<Cubin> stored = find_stored(variant, misses)) return std::move(*stored);
  const std::optional<fs::path> cached = cache_path(variant);
  // The cache only saves time, so an entry that is missing or damaged, or cannot be written, is no error.
  try {
    if (cached) return read_kernel_file(*cached);
  } catch (const Error&) {
  }
  require_nvrtc(variant, misses);
  Cubin cubin = run_nvrtc(variant);
  try {
    if (cached) write_kernel_file(*cached, cubin);
  } catch (const Error&) {
  }
  return cubin;
}

}  // namespace ziggs
