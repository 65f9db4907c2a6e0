// Weights with at most 2N - 2 non-zeros in each group of 2N columns, rewritten without loss as 2:4. The method is
// SlideSparse's (arXiv 2603.05232). Everything here works on host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ziggs/tensor.hpp"

namespace ziggs {

/// fp8 is E4M3, which has no infinities and reaches 448.
enum class WeightType : uint8_t { bf16, fp16, fp32, int8, fp8 };

constexpr bool is_quantised(WeightType type) { return type == WeightType::int8 || type == WeightType::fp8; }
constexpr int weight_bytes(WeightType type) { return is_quantised(type) ? 1 : type == WeightType::fp32 ? 4 : 2; }

/// A group of 2N columns becomes N - 1 *windows* of 4 columns at a stride of 2, and each window holds two weights.
/// Zeros fill a row's last group.
struct WeightLayout {
  int64_t rows = 0;     ///< The layer's outputs.
  int64_t columns = 0;  ///< Its inputs.
  int group = 8;        ///< 2N: 4 for 2:4, 8 for 6:8, and so on to 16.
  WeightType type = WeightType::bf16;

  /// In one row.
  [[nodiscard]] int64_t windows() const { return (columns + group - 1) / group * (group / 2 - 1); }
  bool operator==(const WeightLayout&) const = default;
};

/// `PackedWeights` in memory that the caller owns.
struct PackedView {
  WeightLayout layout;
  std::span<const std::byte> values;
  std::span<const uint8_t> positions;
  std::span<const float> scales;
  std::span<const uint8_t> negative_zeros;
};

/// Each array goes row by row, and each row starts at a whole byte. Bits count from the lowest.
struct PackedWeights {
  WeightLayout layout;
  std::vector<std::byte> values;        ///< Two elements a window.
  std::vector<uint8_t> positions;       ///< Four bits a window: where in it each of the two lies, ascending.
  std::vector<float> scales;            ///< What each row is multiplied by, or empty for ones.
  std::vector<uint8_t> negative_zeros;  ///< One bit a column, or empty if there are none. Only unpacking needs it.

  operator PackedView() const { return {layout, values, positions, scales, negative_zeros}; }  // NOLINT(*-explicit-*)
  bool operator==(const PackedWeights&) const = default;
};

/// A contiguous matrix of [outputs, inputs], as `torch.nn.Linear` holds it.
struct DenseWeights {
  std::span<const std::byte> elements;
  int64_t rows = 0;
  int64_t columns = 0;
  WeightType type = WeightType::bf16;
};

struct PackOptions {
  int group = 8;
  bool prune = false;              ///< Drop an over-full group's smallest weights, instead of refusing it.
  std::optional<WeightType> type;  ///< Convert to this type. int8 and fp8 get a scale for each row.
};

/// What the options cost. An error is the Frobenius norm of the change, over that of the given weights.
struct PackLoss {
  int64_t pruned = 0;  ///< Non-zeros that were dropped.
  double pruning_error = 0;
  double rounding_error = 0;
};

struct PackResult {
  PackedWeights weights;
  PackLoss loss;
};

/// Throws InputError, with the row and columns, for a group that has too many non-zeros. -0.0 is a zero, and NaN is
/// not.
[[nodiscard]] PackResult pack_weights(const DenseWeights& dense, const PackOptions& options = {});

/// The bits that were packed, as a contiguous matrix of the layout's type. Scales are not applied.
[[nodiscard]] std::vector<std::byte> unpack_weights(const PackedView& weights);

/// The weights in the order that a GPU reads them, for `PackedLinearPlan`. The bytes suit every GPU, but only this
/// release, so do not store them. Throws InputError for fp32 weights.
[[nodiscard]] std::vector<std::byte> arrange_weights(const PackedView& weights);

struct PackedLinearArguments {
  ConstTensor x;     ///< [1, 1, tokens, columns], in the weights' type, or in any for int8 and fp8 weights.
  ConstTensor bias;  ///< [1, 1, 1, rows] in any dtype, or unset.
  Tensor out;        ///< [1, 1, tokens, rows] in any dtype.
};

/// out = x W^T + bias, on the CPU. For int8 and fp8 weights, each token is first quantised to their type.
void packed_linear_on_cpu(const PackedView& weights, const PackedLinearArguments& arguments);

struct StoredTensor {
  std::string name;
  std::string dtype;  ///< As safetensors names it, such as "BF16".
  std::vector<int64_t> shape;
  int group = 0;  ///< 0 for a tensor that is stored as it was given.
  bool has_scales = false;
};

/// A `.zweights` file, which is read one tensor at a time. Every call throws InputError, with the path and the cause,
/// for a damaged file.
class WeightsFile {
 public:
  /// Reads the whole file once, for its checksum.
  explicit WeightsFile(const std::filesystem::path& path);

  [[nodiscard]] const std::vector<StoredTensor>& tensors() const;
  [[nodiscard]] PackedWeights load_packed(const std::string& name) const;
  /// The elements of a tensor that is not packed, in C order.
  [[nodiscard]] std::vector<std::byte> load_plain(const std::string& name) const;

 private:
  std::shared_ptr<const class WeightsIndex> index_;
};

}  // namespace ziggs
