#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>

#include "ziggs/plan.hpp"
#include "ziggs/tensor.hpp"

namespace ziggs {

enum class ScoreType : uint8_t { bf16, fp16, fp32, int8 };

/// Rows of scores in memory that the caller owns. The first three axes number the rows. Strides count elements, and may
/// have any value.
struct ScoreRows {
  const void* data = nullptr;
  ScoreType dtype = ScoreType::fp32;
  Axes shape{};
  Axes strides{};

  [[nodiscard]] static ScoreRows matrix(const void* data, ScoreType dtype, int64_t rows, int64_t columns) {
    return {data, dtype, {1, 1, rows, columns}, {0, 0, columns, 1}};
  }

  [[nodiscard]] int64_t rows() const { return shape[0] * shape[1] * shape[2]; }
  [[nodiscard]] int64_t columns() const { return shape[3]; }
};

/// NaN ranks highest, all NaNs are equal, -0.0 equals 0.0, and the lowest index wins a tie. A row that is shorter than
/// k is filled up with the index -1 and the type's lowest value: minus infinity, or -128. No output may overlap another
/// argument.
struct TopkArguments {
  ScoreRows scores;
  int64_t k = 0;       ///< From 0 to the columns.
  bool sorted = true;  ///< Best first. Otherwise the lowest index comes first.
  /// Contiguous [rows], or null for whole rows. Each is clamped to the columns and to 0. Scores past it are never read.
  std::variant<const int32_t*, const int64_t*> lengths;
  void* values = nullptr;                    ///< Contiguous [rows, k], with the scores' own bits. It may be null.
  std::variant<int32_t*, int64_t*> indices;  ///< Contiguous [rows, k]
  /// Makes the result approximate. The search finds the powers of two that the k-th score lies between, halves that
  /// range only so many times, and lets the scores left in it tie. In int8 the range is all 256 values. Rows of over
  /// 16,384 columns stay exact.
  std::optional<int64_t> steps;
};

/// The k highest scores of each row, in host memory. Throws InputError for a bad argument, but never for what it holds.
void topk_on_cpu(const TopkArguments& arguments);

/// Top-k for scores of one dtype and any shape, ready to run on one device. Every device gives the same results.
class TopkPlan {
 public:
  /// The device is a GPU's ordinal or `cpu_device`. It is the calling thread's current GPU, if unset.
  explicit TopkPlan(ScoreType dtype, std::optional<int> device = std::nullopt);

  /// It depends on the shape, k and `sorted`. Sorting needs some, as do a few long rows.
  [[nodiscard]] size_t workspace_bytes(const TopkArguments& arguments) const;

  /// Throws InputError for a bad argument, but never for what it holds.
  void run(const TopkArguments& arguments, Workspace workspace, Stream stream) const;

 private:
  ScoreType dtype_;
  std::shared_ptr<const class GpuTopk> gpu_;
};

}  // namespace ziggs
