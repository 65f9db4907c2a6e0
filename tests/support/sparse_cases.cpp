#include <catch2/catch.hpp>

#include "support/names.hpp"
#include "tests/support/masks.hpp"
#include "tests/support/operation.hpp"

namespace ziggs {
namespace {

/// Scattered blocks under a causal mask, with ragged lengths.
Mask causal_blocks(int64_t block, int64_t heads = 1) {
  return mask_from({.heads = heads, .queries = 203, .keys = 261}, [&](int64_t head, int64_t query, int64_t key) {
    return key <= query + 58 && (query / block * 7 + key / block * 3 + head) % 4 != 0;
  });
}

Problem one_head(int dim, DataType dtype) {
  return {.heads = 1, .kv_heads = 1, .head_dim = dim, .value_dim = dim, .dtype = dtype};
}

}  // namespace

void for_each_sparse_operation(const std::function<void(Operation)>& check) {
  for (const Operation operation : {Operation::sddmm, Operation::spmm, Operation::spmm_transposed, Operation::linear}) {
    SECTION(name_of(operation)) { check(operation); }
  }
}

void check_sparse_cases(const Runner& runner, const Target& target, Operation operation) {
  SECTION("dims of any size") {
    const auto [dim, dtype] = GENERATE(std::pair{1, DataType::fp16}, std::pair{75, DataType::bf16},
                                       std::pair{600, DataType::bf16}, std::pair{301, DataType::fp32});
    CAPTURE(dim);
    OperationCase test(operation, causal_blocks(32), 32, one_head(dim, dtype));
    test.poison_unused();
    test.verify_kernels(runner, target);
  }
  SECTION("blocks of any size") {
    const int block = GENERATE(1, 4, 100, 256);
    const DataType dtype = GENERATE(DataType::bf16, DataType::fp32);
    CAPTURE(block);
    OperationCase test(operation, causal_blocks(block, 2), block,
                       {.batch = 2, .heads = 2, .kv_heads = 1, .dtype = dtype});
    test.poison_unused();
    test.verify_kernels(runner, target);
  }
  SECTION("scattered pieces, which some of a linear layer's kernels skip") {
    OperationCase test(operation, causal_blocks(16), 16, one_head(296, DataType::bf16));
    test.poison_unused();
    test.verify_kernels(runner, target, operation == Operation::linear);
  }
  SECTION("small blocks with a wide dim") {
    OperationCase(operation, causal_blocks(2), 2, one_head(600, DataType::bf16)).verify_kernels(runner, target);
  }
  SECTION("nothing live") {
    const Mask empty = mask_from({.queries = 40, .keys = 40}, [](auto...) { return false; });
    OperationCase(operation, empty, 16, one_head(64, DataType::bf16)).verify_kernels(runner, target);
  }
  SECTION("a scale, and a sparse operand that the batch shares") {
    OperationCase test(operation, causal_blocks(16), 16, {.batch = 3, .heads = 1, .kv_heads = 1});
    test.sparse.view.strides[0] = 0;
    test.scale = -0.37F;
    test.verify_kernels(runner, target);
  }
}

}  // namespace ziggs
