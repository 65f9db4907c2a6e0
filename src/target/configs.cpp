#include "target/configs.hpp"

#include <algorithm>
#include <array>

#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr int min_slots = 2;
constexpr int max_slots = 64;
constexpr int max_consumer_warps = 24;
constexpr int max_width = 256;

/// What a consumer's thread needs beyond its operands, for addresses, fragments in flight and its place in the ring.
int spare_registers_needed(const KernelShape& shape, bool hopper) {
  const KernelFeatures& features = shape.features;
  const int options = 4 * features.padding + 8 * (features.alibi || features.dropout) + 4 * features.dropout;
  // Only Hopper's compiler keeps the bookkeeping in uniform registers.
  const int bookkeeping = options + (hopper ? 20 : 28);
  if (shape.cores == Cores::scalar) return bookkeeping + 16 + (shape.head_dim > 0 ? 8 * shape.warp_strips() : 0);
  if (shape.cores == Cores::tile) return options + (shape.attends() ? 24 : 28);
  if (shape.step == StepKind::query_gradients) return bookkeeping + (hopper ? 4 : 8) * shape.key_pieces();
  if (shape.step == StepKind::key_gradients) return bookkeeping + (hopper ? 0 : 8 * shape.key_pieces());
  if (shape.step == StepKind::attention) return bookkeeping;
  return hopper ? (shape.step == StepKind::spmm ? 16 : 20) : 36;
}

bool would_spill(const KernelShape& shape, bool hopper) {
  return shape.operand_registers() + spare_registers_needed(shape, hopper) > shape.consumer_registers(hopper);
}

/// The kernel that needs the least of everything. It may spill, so that the widest heads still run.
KernelConfig last_resort(const Problem& problem) {
  return {problem.dtype == DataType::fp32 ? Engine::scalar : Engine::warp, 4, 1, 16, 16, min_slots, 64};
}

bool is_one_of(int value, std::initializer_list<int> choices) { return std::ranges::contains(choices, value); }

bool has_scalar_engine(Operation operation) { return !is_attention(operation) && operation != Operation::linear; }

bool engine_has_consumer(const KernelConfig& config) {
  if (config.engine == Engine::tile)
    return config.warps == 4 && config.rows == 64 && is_one_of(config.keys, {32, 64, 128});
  return is_one_of(config.warps, {1, 2, 4}) && is_one_of(config.rows, {16 * config.warps, 32 * config.warps}) &&
         config.rows <= 64 && is_one_of(config.keys, {16, 32, 64, 128});
}

constexpr KernelConfig tile(int consumers, int keys) { return {Engine::tile, consumers, 4, 64, keys}; }
constexpr KernelConfig warp(int consumers, int warps, int rows, int keys) {
  return {Engine::warp, consumers, warps, rows, keys};
}
constexpr KernelConfig scalar(int consumers, int rows, int keys) { return {Engine::scalar, consumers, 1, rows, keys}; }

/// Upper bounds: wide dims and small budgets get fewer consumers.
std::vector<KernelConfig> shapes_for(Operation operation, const Problem& problem, const Target& target) {
  if (problem.dtype == DataType::fp32) return {scalar(16, 16, 16), scalar(12, 32, 16), scalar(12, 32, 32)};
  if (is_backward(operation)) {
    return {target.is_hopper() ? tile(3, 64) : warp(3, 4, 64, 64), warp(16, 1, 16, 16), warp(12, 1, 16, 32)};
  }
  // Past dim 64, sixteen such warps of attention spill, though their operands alone would fit.
  const int pairs = operation == Operation::attention && problem.head_dim + problem.value_dim > 128 ? 6 : 8;
  std::vector shapes{tile(4, 64), warp(20, 1, 16, 16), warp(pairs, 2, 32, 32), warp(12, 1, 32, 32)};
  if (!target.is_hopper()) shapes.push_back(warp(4, 4, 64, 64));
  if (operation == Operation::attention) {
    // These options need registers for each key of a tile.
    const AttentionFeatures& features = problem.features;
    if (!features.soft_cap && !features.alibi && !features.dropout) shapes.push_back(tile(3, 128));
    shapes.push_back(warp(16, 1, 16, 16));
    if (problem.head_dim + problem.value_dim > max_width) shapes.push_back(tile(3, 32));
  } else {
    shapes.insert(shapes.end(), {tile(5, 64), warp(16, 1, 32, 32)});
    shapes.push_back(has_scalar_engine(operation) ? scalar(16, 16, 16) : warp(16, 1, 16, 64));
  }
  return shapes;
}

/// Slices repeat work, so attention and SDDMM take them only when they must. SpMM trades them against rows held.
std::vector<int> widths_for(Operation operation, const Problem& problem) {
  if (is_backward(operation)) {
    const int dim = std::max(problem.head_dim, problem.value_dim);
    if (dim > 128) return {max_width, 128, 64};
    if (dim > 64 && (problem.dtype == DataType::fp32 || problem.features.soft_cap)) return {max_width, 64};
    return {max_width};
  }
  if (operation == Operation::attention || operation == Operation::sddmm) {
    if (problem.dtype != DataType::fp32) return {max_width};
    if (problem.head_dim + problem.value_dim <= max_width) return {max_width};
    return {128, 64};
  }
  if (problem.value_dim <= 64) return {max_width};
  if (problem.value_dim <= 128) return {max_width, 64};
  return {max_width, 192, 128, 64};
}

}  // namespace

KernelShape kernel_shape(Operation operation, const KernelConfig& config, const Problem& problem, int64_t block) {
  constexpr std::array steps{StepKind::attention, StepKind::sddmm,           StepKind::spmm,         StepKind::spmm,
                             StepKind::spmm,      StepKind::query_gradients, StepKind::key_gradients};
  const StepKind step = steps.at(static_cast<size_t>(operation));
  const auto in_hand = [&](int dim, bool sliced) {
    if (is_backward(operation) && dim > config.width) return round_up(dim, config.width);
    return round_up(std::min(dim, sliced ? config.width : max_width), 16);
  };
  const bool is_scalar = config.engine == Engine::scalar;
  const bool fp32 = problem.dtype == DataType::fp32;
  const auto [padding, soft_cap, alibi, sinks, dropout] = problem.features;
  return {.step = step,
          .cores = is_scalar                       ? Cores::scalar
                   : config.engine == Engine::tile ? Cores::tile
                                                   : Cores::warp,
          .consumers = config.consumers,
          .warps = config.warps,
          .rows = config.rows,
          .keys = config.keys,
          .slots = config.slots,
          .head_dim = step == StepKind::spmm ? 0 : in_hand(problem.head_dim, step == StepKind::sddmm),
          .value_dim = step == StepKind::sddmm ? 0 : in_hand(problem.value_dim, true),
          .width = config.width,
          .element_bytes = element_bytes(problem.dtype),
          .sparse_transposed = operation == Operation::spmm_transposed,
          .dense_transposed = operation == Operation::linear && !is_scalar,
          .listed = !is_attention(operation) && (block % 16 != 0 || (is_scalar && !fp32)),
          .float_sums = step == StepKind::sddmm && (fp32 || problem.head_dim > config.width),
          .gathers = false,
          .features = {padding, soft_cap, alibi, sinks && step != StepKind::key_gradients, dropout}};
}

KernelShape kernel_shape(const Program& program, int64_t block, AttentionFeatures features) {
  Problem problem = program.problem;
  problem.features = features;
  // Gathered tokens break up a sparse operand's blocks.
  KernelShape shape =
      kernel_shape(program.operation, program.recipe.kernel, problem, program.parts.empty() ? block : 1);
  shape.gathers = !program.parts.empty();
  return shape;
}

int value_slices(Operation operation, const KernelConfig& config, const Problem& problem) {
  if (operation == Operation::sddmm) return 1;
  const int over_keys = is_backward(operation) ? problem.head_dim : 0;
  const int over_values = operation == Operation::backward_queries ? 0 : problem.value_dim;
  return ceil_div(std::max(over_keys, over_values), config.width);
}

std::optional<std::string> why_malformed(Operation operation, const KernelConfig& config, const Problem& problem) {
  if (!engine_has_consumer(config)) return "the engine has no such consumer";
  const bool is_scalar = config.engine == Engine::scalar;
  if (is_scalar != (problem.dtype == DataType::fp32) && !(is_scalar && has_scalar_engine(operation))) {
    return "fp32 runs on the scalar engine, and in the other dtypes only SDDMM and SpMM may";
  }
  if (config.consumers < 1 || config.consumers > max_consumer_warps / config.warps ||
      config.consumers * config.warps % 4 != 0) {
    return "the consumers do not make from 1 to 6 whole warpgroups";
  }
  if (config.slots < min_slots || config.slots > max_slots) return "the slots are not from 2 to 64";
  if (!is_one_of(config.width, {64, 128, 192, max_width})) return "the width is not 64, 128, 192 or 256";
  const KernelShape shape = kernel_shape(operation, config, problem);
  if (shape.jobs_per_slot() == 0) return "a job's rows do not fit in a slot";
  if ((!shape.attends() || is_scalar) && config.keys * (is_scalar ? 4 : 2) > panel_row_bytes) {
    return "a row of a tile is wider than a panel";
  }
  if (shape.dense_transposed && shape.cores == Cores::tile && config.keys != 64) {
    return "the tile engine takes a linear layer's inputs 64 at a time";
  }
  return std::nullopt;
}

std::optional<std::string> why_illegal(Operation operation, const KernelConfig& config, const Problem& problem,
                                       const Target& target) {
  if (auto reason = why_malformed(operation, config, problem)) return reason;
  if (config.engine == Engine::tile && !target.is_hopper()) return "the tile engine needs sm_90";
  const KernelShape shape = kernel_shape(operation, config, problem);
  if (shape.smem_bytes() > target.smem_bytes) return "the slots do not fit in shared memory";
  KernelConfig least = last_resort(problem);
  least.slots = config.slots;
  if (would_spill(shape, target.is_hopper()) && !(is_attention(operation) && config == least)) {
    return "the consumers' registers would spill";
  }
  return std::nullopt;
}

int least_unit(Operation operation, const KernelConfig& config) {
  return operation == Operation::linear ? config.keys : piece_tokens;
}

std::vector<KernelConfig> default_configs(Operation operation, const Problem& problem, const Target& target,
                                          const std::function<bool(const KernelConfig&)>& usable, int most_keys) {
  const auto largest_legal = [&](KernelConfig config) -> std::optional<KernelConfig> {
    for (int warps = config.consumers * config.warps; warps > 0; warps -= 4) {
      config.consumers = warps / config.warps;
      for (config.slots = max_slots; config.slots >= min_slots; --config.slots) {
        if (!why_illegal(operation, config, problem, target) && (!usable || usable(config))) return config;
      }
    }
    return std::nullopt;
  };
  std::vector<KernelConfig> configs;
  for (const int width : widths_for(operation, problem)) {
    for (KernelConfig shape : shapes_for(operation, problem, target)) {
      // Only `wgmma`, and steps that skip pieces, gain more from a wide slice of SpMM than they lose in rows held.
      const bool too_wide = std::min(width, problem.value_dim) > 128 && shape.engine != Engine::tile &&
                            !kernel_shape(operation, shape, problem).skips_pieces();
      if (too_wide && !is_attention(operation) && operation != Operation::sddmm) continue;
      shape.width = width;
      shape.keys = std::min(shape.keys, most_keys);
      const auto config = largest_legal(shape);
      if (config && !std::ranges::contains(configs, *config)) configs.push_back(*config);
    }
  }
  if (configs.empty()) {
    if (const auto least = largest_legal(last_resort(problem))) return {*least};
    refuse("the shared-memory budget is ", target.smem_bytes, " bytes, but this problem needs at least ",
           kernel_shape(operation, last_resort(problem), problem).smem_bytes(), ".");
  }
  // One warp for each scheduler cannot hide any latency, so that is a last resort.
  const auto starved = [](const KernelConfig& config) { return config.consumers * config.warps == 4; };
  if (!std::ranges::all_of(configs, starved)) std::erase_if(configs, starved);
  return configs;
}

std::string name_of(Engine engine) { return std::array{"tile", "warp", "scalar"}.at(static_cast<size_t>(engine)); }

std::string describe(const KernelConfig& config) {
  return concat(name_of(config.engine), " ", config.consumers, "x", config.rows, "x", config.keys,
                config.engine == Engine::warp ? concat(" w", config.warps) : "", " s", config.slots,
                config.width < max_width ? concat(" n", config.width) : "");
}

}  // namespace ziggs
