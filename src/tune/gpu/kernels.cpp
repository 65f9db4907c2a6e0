#include "tune/kernels.hpp"

#include <map>

#include "ops/program.hpp"
#include "ops/softmax.hpp"
#include "support/parallel.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

std::vector<KernelVariant> loaded_variants(const Program& program, int64_t block, const Target& target) {
  const KernelShape shape = kernel_shape(program, block);
  const bool feeds_softmax = !is_attention(program.operation) && program.operation != Operation::linear;
  std::vector<KernelVariant> variants;
  for (const DataType dtype : {DataType::bf16, DataType::fp16, DataType::fp32}) {
    // One program serves both 16-bit dtypes.
    if (element_bytes(dtype) != element_bytes(program.problem.dtype)) continue;
    Goal goal{program.operation, program.problem, target};
    goal.problem.dtype = dtype;
    variants.push_back(program_variant(goal, shape, target.arch));
    if (feeds_softmax) variants.push_back(softmax_variant(static_cast<int>(block), dtype, target.arch));
  }
  return variants;
}

}  // namespace

std::vector<std::filesystem::path> store_kernels(const ScheduleFile& file, const Target& target,
                                                 const std::filesystem::path& directory) {
  std::map<std::filesystem::path, KernelVariant> variants;
  for (const StoredProgram& stored : file.programs) {
    if (stored.program.gpu != target.name) continue;
    for (const KernelVariant& variant : loaded_variants(stored.program, file.cell_tokens, target)) {
      variants.emplace(stored_kernel_path(directory, variant), variant);
    }
  }
  std::vector<std::filesystem::path> paths;
  paths.reserve(variants.size());
  for (const auto& [path, variant] : variants) paths.push_back(path);
  parallel_for(paths.size(), [&](size_t at) {
    // The assembler's report says how long it took, so two runs' files would differ by it.
    write_kernel_file(paths[at], {.image = compile_kernels(variants.at(paths[at])).image});
  });
  return paths;
}

}  // namespace ziggs
