// These need NVRTC, but no GPU.
#include "gpu/compiler.hpp"

#include <catch2/catch.hpp>

#include "ops/dynamic_pass.hpp"
#include "support/names.hpp"
#include "support/parallel.hpp"
#include "target/configs.hpp"

using namespace ziggs;

TEST_CASE("every default kernel compiles with no spill and no serialised wgmma") {
  std::vector<std::pair<std::string, KernelVariant>> variants;
  const auto add = [&](const char* gpu, Operation operation, int head_dim, int value_dim, DataType dtype,
                       int block = 16) {
    const Goal goal{operation, {.head_dim = head_dim, .value_dim = value_dim, .dtype = dtype}, find_target(gpu)};
    for (const KernelConfig& config : default_configs(operation, goal.problem, goal.target)) {
      variants.emplace_back(
          concat(gpu, " ", name_of(operation), " ", name_of(dtype), ", dims ", head_dim, " and ", value_dim, ", block ",
                 block, ", ", describe(config)),
          program_variant(goal, kernel_shape(operation, config, goal.problem, block), goal.target.arch));
    }
  };
  // Registers depend on the dims in steps of 16, and are the same in both 16-bit dtypes.
  for (const char* gpu : {"h100", "a100"}) {
    for (const int dim : {32, 64, 80, 96, 128, 256}) add(gpu, Operation::attention, dim, dim, DataType::bf16);
    add(gpu, Operation::attention, 192, 128, DataType::fp16);
    for (const int dim : {64, 128}) {
      for (const Operation operation :
           {Operation::sddmm, Operation::spmm, Operation::backward_queries, Operation::backward_keys})
        add(gpu, operation, dim, dim, DataType::bf16);
      for (const Operation operation : {Operation::attention, Operation::sddmm, Operation::spmm}) {
        add(gpu, operation, dim, dim, DataType::fp32);
      }
    }
    for (const DataType dtype : {DataType::fp16, DataType::fp32}) {
      add(gpu, Operation::sddmm, 64, 64, dtype, 1);
      add(gpu, Operation::spmm, 64, 64, dtype, 1);
      add(gpu, Operation::spmm_transposed, 64, 64, dtype);
    }
    add(gpu, Operation::sddmm, 512, 512, DataType::bf16);
    for (const int tokens : {80, 4096}) add(gpu, Operation::linear, tokens, tokens, DataType::bf16);
    add(gpu, Operation::linear, 4096, 4096, DataType::bf16, 4);
  }
  add("a10", Operation::attention, 128, 128, DataType::fp16);

  std::vector<Cubin> cubins(variants.size());
  parallel_for(variants.size(), [&](size_t index) { cubins[index] = compile_kernels(variants[index].second); });
  for (size_t index = 0; index < variants.size(); ++index) {
    INFO(variants[index].first << "\n" << cubins[index].log);
    CHECK(cubins[index].log.find("bytes spill stores") != std::string::npos);
    CHECK_FALSE(cubins[index].degraded());
  }
}

TEST_CASE("each pass compiles with every option, on each engine") {
  std::vector<KernelVariant> variants;
  for (const Operation operation : {Operation::attention, Operation::backward_queries, Operation::backward_keys}) {
    for (const auto& [gpu, dtype] :
         {std::pair{"h100", DataType::fp16}, {"a10", DataType::bf16}, {"h100", DataType::fp32}}) {
      const Goal goal{operation, {.dtype = dtype, .features = {true, true, true, true, true}}, find_target(gpu)};
      const KernelConfig config = default_configs(operation, goal.problem, goal.target).front();
      variants.push_back(program_variant(goal, kernel_shape(operation, config, goal.problem), goal.target.arch));
    }
  }
  std::vector<Cubin> cubins(variants.size());
  parallel_for(variants.size(), [&](size_t index) { cubins[index] = compile_kernels(variants[index]); });
  for (const Cubin& cubin : cubins) CHECK(cubin.log.find("serializ") == std::string::npos);
}

TEST_CASE("the tile engine gathers with no spill") {
  for (const Operation operation : {Operation::attention, Operation::backward_queries, Operation::backward_keys,
                                    Operation::sddmm, Operation::spmm}) {
    const Goal goal{operation, {}, find_target("h100")};
    const Recipe recipe{default_configs(operation, {}, goal.target).front()};
    const KernelShape shape = kernel_shape({.operation = operation, .recipe = recipe, .parts = {{}}}, 1);
    CHECK_FALSE(compile_kernels(program_variant(goal, shape, goal.target.arch)).degraded());
  }
}

TEST_CASE("the planner compiles for each pass, with no spill") {
  for (const Operation operation : {Operation::attention, Operation::backward_queries, Operation::backward_keys}) {
    for (const auto& [gpu, block] : {std::pair{"h100", 16}, {"h100", 128}, {"a100", 32}}) {
      const Goal goal{operation, {}, find_target(gpu)};
      KernelVariant variant =
          program_variant(goal, kernel_shape(operation, dynamic_kernels(goal, block)[0], {}), goal.target.arch);
      variant.file = "plan.cu";
      const Cubin cubin = compile_kernels(variant);
      CAPTURE(cubin.log);
      CHECK_FALSE(cubin.degraded());
    }
  }
}

TEST_CASE("heads that share a dynamic mask of small blocks share a tile, with no spill") {
  for (const int dim : {64, 128, 256}) {
    CAPTURE(dim);
    const auto goal = [&](int heads) {
      return Goal{Operation::attention, {1, heads, 2, dim, dim}, find_target("h100")};
    };
    CHECK(dynamic_kernels(goal(8), 32, false)[0].rows == 32);
    CHECK(dynamic_kernels(goal(6), 32, true)[0].rows == 32);
    const KernelConfig kernel = dynamic_kernels(goal(8), 32, true)[0];
    CHECK(kernel.engine == Engine::tile);
    const KernelShape shape = kernel_shape(Operation::attention, kernel, goal(8).problem);
    CHECK_FALSE(compile_kernels(program_variant(goal(8), shape, 90)).degraded());
  }
}

TEST_CASE("every problem has a kernel for dynamic masks") {
  for (const Operation operation : {Operation::attention, Operation::backward_queries, Operation::backward_keys}) {
    for (int dim = 8; dim <= 256; dim += 8) {
      for (const DataType dtype : {DataType::bf16, DataType::fp32}) {
        for (const char* gpu : {"h100", "a100", "a10"}) {
          for (const AttentionFeatures features :
               {AttentionFeatures{}, {.alibi = true}, {.dropout = true}, {true, true, true, true, true}}) {
            const Problem problem{.head_dim = dim, .value_dim = dim, .dtype = dtype, .features = features};
            CAPTURE(operation, dim, dtype, gpu, features.alibi, features.dropout);
            CHECK(dynamic_kernels({operation, problem, find_target(gpu)}, 16)[0].keys == 16);
          }
        }
      }
    }
  }
}

TEST_CASE("a kernel with too few registers is noticed") {
  const KernelConfig crowded{.engine = Engine::warp, .consumers = 24, .warps = 1, .rows = 16, .keys = 16, .slots = 4};
  const KernelShape shape = kernel_shape(Operation::attention, crowded, {.head_dim = 256, .value_dim = 256});
  CHECK(compile_kernels({.file = "program.cu", .arch = 80, .shape = shape}).degraded());
}

TEST_CASE("the tuner's kernels compile, and the cache gives the same image") {
  const KernelVariant variant{.file = "tuning.cu", .arch = 90};
  const std::string image = compile_kernels(variant).image;
  CHECK(image.starts_with("\177ELF"));
  CHECK(compile_kernels(variant).image == image);
  CHECK(variant_key(variant) != variant_key({.file = "tuning.cu", .arch = 90, .dtype = DataType::fp16}));
}
