// Attention of each request's newest tokens over a paged key/value cache, and the selection of its pages.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>

#include "ziggs/plan.hpp"
#include "ziggs/select.hpp"

namespace ziggs {

/// The keys or the values of a cache. Rows must be contiguous and aligned to 16 bytes.
struct PagedTensor {
  const void* data = nullptr;
  bool fp8 = false;  ///< Whether the elements are e4m3. Otherwise they have the plan's dtype.
  Axes shape{};      ///< [pages, key/value heads, tokens of a page, dim]. The last two are multiples of 16.
  Axes strides{};    ///< In elements.
};

/// Contiguous arrays on the plan's device. Only that device reads them, so they may change between a graph's replays.
struct Requests {
  int64_t count = 0;
  const int32_t* page_table = nullptr;  ///< [count, table width]: where the cache holds each of a request's pages.
  int64_t table_width = 0;
  const int32_t* lengths = nullptr;  ///< [count], in tokens. A request's queries are its last tokens.
  /// [count + 1], from 0: where each request's queries start among q's tokens. Tokens past the last offset are padding.
  /// If it is null, the requests share q's tokens equally.
  const int32_t* query_offsets = nullptr;
};

/// What a run can find out of range, as bits. It follows no such index, and the outputs that needed it are NaN.
enum class DecodeFault : uint8_t { query_offsets = 1, length = 2, selection = 4, page_table = 8 };

struct DecodeArguments {
  ConstTensor q;  ///< [1, heads, tokens, head dim]. Its rows must be contiguous and aligned to 16 bytes, as must out's.
  PagedTensor k;
  PagedTensor v;
  Requests requests;
  Tensor out;  ///< [1, heads, tokens, value dim]
  /// Contiguous [requests, key/value heads, selection width], or null for all pages. An entry numbers one of the
  /// request's own pages, or is -1 for none. A page that is named twice counts twice.
  const int32_t* selection = nullptr;
  int64_t selection_width = 0;
  const bool* dense = nullptr;  ///< Optional [requests]: which of them ignore the selection and attend all pages.
  std::optional<float> scale;   ///< Positive. One over the square root of the head dim, if unset.
  float key_scale = 1;          ///< Positive. What the stored keys are multiplied by.
  float value_scale = 1;
  float* log_sum_exp = nullptr;  ///< Optional, contiguous [tokens, heads].
  int32_t* faults = nullptr;     ///< Optional [requests]: each is set to its DecodeFault bits, or 0.
};

struct DecodeProblem {
  DataType dtype = DataType::bf16;  ///< Only the CPU takes fp32.
  bool fp8_pages = false;
  int head_dim = 128;
  int value_dim = head_dim;
  auto operator<=>(const DecodeProblem&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// Each query attends the selected keys up to its own position. One with no such key gives 0.
class DecodePlan {
 public:
  /// The device is a GPU's ordinal or `cpu_device`. It is the calling thread's current GPU, if unset.
  /// `tuning` is a `.ztiles` file from `ziggs-tune --decode`, or empty.
  explicit DecodePlan(const DecodeProblem& problem, std::optional<int> device = std::nullopt,
                      const std::filesystem::path& tuning = {});

  /// It depends on shapes alone.
  [[nodiscard]] size_t workspace_bytes(const DecodeArguments& arguments) const;

  /// Throws InputError for a bad argument, but never for what it holds.
  void run(const DecodeArguments& arguments, Workspace workspace, Stream stream) const;

 private:
  DecodeProblem problem_;
  std::shared_ptr<const class GpuDecode> gpu_;
};

/// A page's summary lies beside it, in contiguous [pages, key/value heads, parts, head dim] of the plan's dtype.
/// BlockScore::mean has one part, and BlockScore::min_max two: the maximum and then the minimum.
struct PageSummaryArguments {
  PagedTensor k;
  Requests requests;  ///< Its query offsets are ignored.
  Tensor summaries;
  /// Only the pages that so many of each request's last tokens have filled up. All full pages, if unset.
  std::optional<int64_t> new_tokens;
};

/// A request's queries are one block row of a causal selection with shared heads. See SelectionOptions.
struct PageSelectionArguments {
  ConstTensor q;  ///< [1, heads, tokens, head dim]
  ConstTensor summaries;
  int64_t page = 64;  ///< In tokens.
  Requests requests;
  int64_t top_k = 0;  ///< Forced pages count towards it, and are kept even if a run of queries has more.
  std::optional<double> mass;
  int64_t sink_pages = 1;
  int64_t local_pages = 1;
  std::optional<float> scale;  ///< For scaled keys, the attention's scale times theirs.
  /// Contiguous [requests, key/value heads, `selection_width`]. Pages come in order, and -1 fills each row up.
  int32_t* selection = nullptr;
};

/// `top_k`, unless the longest possible run of queries forces more. Throws InputError for a bad option.
int64_t selection_width(const PageSelectionArguments& arguments);

/// Neither call follows an index that is out of range. They leave it for `DecodePlan::run` to report.
class PageSelectionPlan {
 public:
  /// The device is a GPU's ordinal or `cpu_device`. It is the calling thread's current GPU, if unset.
  explicit PageSelectionPlan(DataType dtype, std::optional<int> device = std::nullopt);

  void summarise(const PageSummaryArguments& arguments, Stream stream) const;

  /// It depends on shapes alone.
  [[nodiscard]] size_t workspace_bytes(const PageSelectionArguments& arguments) const;
  void run(const PageSelectionArguments& arguments, Workspace workspace, Stream stream) const;

 private:
  DataType dtype_;
  std::shared_ptr<const class GpuSelection> gpu_;
};

}  // namespace ziggs
