#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <vector>

#include "cpu/reference.hpp"
#include "tests/support/tensor.hpp"

namespace ziggs {

/// Runs a program on host tensors, by whatever means a test is about.
using Runner = std::function<void(const std::shared_ptr<const Workload>&, const Program&, const Operands&)>;

void run_on_cpu(const std::shared_ptr<const Workload>& workload, const Program& program, const Operands& operands);

/// An operation with normal inputs, which a test may change before it runs. Tensors that it lacks are empty.
class OperationCase {
 public:
  /// Attention.
  OperationCase(const Mask& mask, const Problem& problem) : OperationCase(Operation::attention, mask, 1, problem) {}
  OperationCase(Operation operation, const Mask& mask, int64_t block, const Problem& problem);

  /// Puts NaN in the rows that no live pair uses, and in the dead pairs of a sparse input.
  void poison_unused();
  void shuffle_layouts(std::mt19937_64& random);
  void run(const Runner& runner, const Target& target, const Program& program);
  /// Requires the last run's results to match float64.
  void verify();
  /// Runs and verifies a program for each kernel that the target has, or one for each engine.
  void verify_kernels(const Runner& runner, const Target& target, bool every_kernel = false);

  [[nodiscard]] const Workload& workload() const { return workload_; }
  [[nodiscard]] Goal goal(const Target& target) const {
    return {workload_.goal.operation, workload_.goal.problem, target};
  }

 private:
  Operands operands();

  Workload workload_;
  Operands model_;
  std::vector<ReferenceRow> reference_;

 public:
  HostTensor q;
  HostTensor k;
  HostTensor v;
  HostTensor sparse;
  HostTensor bias;
  HostTensor out;
  std::vector<float> log_sum_exp;
  float scale;
};

/// Inputs that have broken other libraries. Each opens a Catch2 section for every case.
void check_attention_cases(const Runner& runner, const Target& target);
void check_sparse_cases(const Runner& runner, const Target& target, Operation operation);

/// Opens a Catch2 section for each operation but attention.
void for_each_sparse_operation(const std::function<void(Operation)>& check);

int pick(std::mt19937_64& random, const std::vector<int>& choices);

/// The draws of one random case. Each `run` of neighbouring seeds shares those that decide which kernels it compiles.
struct Dice {
  explicit Dice(uint64_t of_seed, uint64_t run = 1) : seed(of_seed), kernel(~(seed / run)), rest(seed) {}

  uint64_t seed;
  std::mt19937_64 kernel;
  std::mt19937_64 rest;
};

/// Now and then it is longer than usual.
Mask random_mask(Dice& dice);
Problem random_problem(Dice& dice, const MaskShape& shape, Operation operation);
AttentionFeatures random_features(Dice& dice);
/// It may also leave the workload's target fewer multiprocessors.
Program random_program(Dice& dice, Workload& workload);

/// A random mask, problem, recipe and layouts against float64.
void check_random_case(const Runner& runner, const Target& target, Operation operation, Dice dice);

/// Attention's three passes against float64, with random inputs, layouts and values of the problem's options.
/// `compile` gives each pass's program.
void check_gradients(const Runner& runner, const Target& target, const Mask& mask, const Problem& problem,
                     int64_t query_offset, Dice& dice, const std::function<Program(Workload&)>& compile);

/// The same with a random mask, problem and recipes.
void check_random_gradients(const Runner& runner, const Target& target, Dice dice);

}  // namespace ziggs
