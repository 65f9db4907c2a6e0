// These need NVRTC, but no GPU. tests/cli/test_kernels.py takes NVRTC away.
#include <catch2/catch.hpp>
#include <cstdlib>

#include "ops/program.hpp"
#include "ops/softmax.hpp"
#include "schedule/select.hpp"
#include "tests/support/masks.hpp"
#include "tests/support/scratch_directory.hpp"
#include "tune/kernels.hpp"

using namespace ziggs;

namespace {

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    ::setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { ::setenv(name_, old_.c_str(), 1); }

 private:
  const char* name_;
  std::string old_;
};

}  // namespace

TEST_CASE("stored kernels are the ones that plans would compile") {
  // A block that is no multiple of 16 takes another kernel than the program's own shape says.
  constexpr int block = 8;
  const Target target = find_target("h100");
  const Mask mask =
      mask_from({.queries = 64, .keys = 64}, [](int64_t, int64_t query, int64_t key) { return key <= query; });
  const Problem problem{.head_dim = 16, .value_dim = 16};
  const Schedule schedule =
      compile(mask, problem, {.operation = Operation::sddmm, .order = OrderKind::greedy, .cell_tokens = block});
  Program for_another_gpu = schedule.programs.front();
  for_another_gpu.gpu = "a100";
  for_another_gpu.recipe.kernel.slots = 2;
  const ScratchDirectory directory;
  // An image's line table names the working directory, which may have been another for a cached one.
  const ScratchDirectory cache;
  const ScopedVariable own_cache("ZIGGS_CACHE", cache.path());
  store_kernels({.cell_tokens = block, .programs = {{schedule.programs.front()}, {for_another_gpu}}}, target,
                directory.path());

  std::set<std::string> wanted;
  KernelVariant variant;
  for (const DataType dtype : {DataType::bf16, DataType::fp16}) {
    const Workload workload(Operation::sddmm, mask, block, {.batch = 3, .head_dim = 16, .dtype = dtype}, target);
    const Records records = build_records(workload, *select_program(schedule, workload.goal));
    variant = program_variant(workload.goal, records.shape, target.arch);
    wanted.insert(stored_kernel_path("", variant));
    wanted.insert(stored_kernel_path("", softmax_variant(block, dtype, target.arch)));
  }
  CHECK(directory.names() == wanted);

  const ScopedVariable empty_cache("ZIGGS_CACHE", directory / "cache");
  const Cubin compiled = compile_kernels(variant);
  const ScopedVariable stored_kernels("ZIGGS_KERNELS",
                                      concat(":", (directory / "none").string(), ":", directory.path().string()));
  const Cubin stored = compile_kernels(variant);
  CHECK_FALSE(compiled.log.empty());
  CHECK(stored.log.empty());
  CHECK((stored.image == compiled.image));
}
