#include "select/topk.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>

#include "cpu/arguments.hpp"
#include "select/rank.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

// Scores are ranked and copied as bits, which keeps a NaN's payload and a zero's sign, and never flushes a subnormal.
template <class Word, Word infinity>
struct FloatFormat {
  using Bits = Word;
  static constexpr Bits lowest = infinity | Bits{1} << (8 * sizeof(Bits) - 1);
  static Rank rank(Bits bits) { return float_rank(bits, infinity); }
};

struct Int8Format {
  using Bits = int8_t;
  static constexpr Bits lowest = INT8_MIN;
  static Rank rank(Bits bits) { return bits - lowest; }
};

void check_aligned(const char* name, const void* data, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(data) % bytes != 0) refuse(name, " is not aligned to its ", bytes, "-byte elements.");
}

int64_t row_length(const TopkArguments& arguments, int64_t row) {
  const int64_t columns = arguments.scores.columns();
  return std::visit([&](auto* lengths) { return lengths ? std::clamp<int64_t>(lengths[row], 0, columns) : columns; },
                    arguments.lengths);
}

template <class Format>
struct ScoreRow {
  using Bits = typename Format::Bits;
  const TopkArguments& arguments;
  int64_t row;

  [[nodiscard]] Bits read(int64_t column) const {
    const auto& [data, dtype, shape, strides] = arguments.scores;
    const int64_t offset = row / shape[2] / shape[1] * strides[0] + row / shape[2] % shape[1] * strides[1] +
                           row % shape[2] * strides[2] + column * strides[3];
    // The caller's elements are not integers, so only memcpy may touch them.
    Bits bits;
    std::memcpy(&bits, static_cast<const Bits*>(data) + offset, sizeof bits);
    return bits;
  }
  [[nodiscard]] Rank rank(int64_t column) const { return Format::rank(read(column)); }

  /// The columns of the top k, in order, by all but so many low bits of their ranks.
  [[nodiscard]] std::vector<int64_t> best(int ignored) const {
    std::vector<Rank> ranks(row_length(arguments, row));
    for (int64_t column = 0; column < std::ssize(ranks); ++column) {
      const Rank own = rank(column);
      ranks[column] = own == nan_rank ? own : own >> ignored;
    }
    return best_indices(ranks, arguments.k, false);
  }
};

template <class Format>
void topk_row(const TopkArguments& arguments, int64_t row) {
  using Bits = typename Format::Bits;
  const ScoreRow<Format> scores{arguments, row};
  std::vector<int64_t> best = scores.best(ignored_bits(arguments));
  if (arguments.sorted) std::ranges::stable_sort(best, std::greater(), [&](int64_t at) { return scores.rank(at); });
  best.resize(arguments.k, -1);

  std::visit([&](auto* indices) { std::ranges::copy(best, indices + row * arguments.k); }, arguments.indices);
  if (arguments.values == nullptr) return;
  Bits* values = static_cast<Bits*>(arguments.values) + row * arguments.k;
  for (const int64_t column : best) {
    const Bits bits = column < 0 ? Format::lowest : scores.read(column);
    std::memcpy(values++, &bits, sizeof bits);
  }
}

/// Calls `work` with the scores' format.
template <class Work>
void with_format(ScoreType dtype, const Work& work) {
  switch (dtype) {
    case ScoreType::bf16:
      return work(FloatFormat<uint16_t, 0x7f80>{});
    case ScoreType::fp16:
      return work(FloatFormat<uint16_t, 0x7c00>{});
    case ScoreType::fp32:
      return work(FloatFormat<uint32_t, fp32_infinity>{});
    case ScoreType::int8:
      return work(Int8Format{});
  }
}

}  // namespace

int ignored_bits(const TopkArguments& arguments) {
  if (!arguments.steps || arguments.scores.columns() > most_approximate_columns) return 0;
  const ScoreType dtype = arguments.scores.dtype;
  const int fraction_bits = dtype == ScoreType::fp32   ? 23
                            : dtype == ScoreType::fp16 ? 10
                            : dtype == ScoreType::bf16 ? 7
                                                       : 8;
  return static_cast<int>(std::max<int64_t>(fraction_bits - *arguments.steps, 0));
}

void check_topk(const TopkArguments& arguments) {
  const ScoreRows& scores = arguments.scores;
  if (std::ranges::min(scores.shape) < 0) refuse("scores has the shape ", show(scores.shape), ", which is negative.");
  if (arguments.k < 0 || arguments.k > scores.columns()) {
    refuse("k is ", arguments.k, ", but it must be from 0 to the ", scores.columns(), " columns of scores.");
  }
  if (arguments.steps.value_or(0) < 0) refuse("steps is ", *arguments.steps, ", but it must be at least 0.");
  if (std::holds_alternative<int32_t*>(arguments.indices) && scores.columns() > INT32_MAX) {
    refuse("scores has ", scores.columns(), " columns, but 32-bit indices serve ", INT32_MAX, ". Use 64-bit ones.");
  }
  if (scores.rows() == 0 || arguments.k == 0) return;
  if (scores.data == nullptr) refuse("scores is null.");
  if (std::visit([](auto* data) { return data == nullptr; }, arguments.indices)) refuse("indices is null.");
  check_aligned("scores", scores.data, score_bytes(scores.dtype));
  check_aligned("values", arguments.values, score_bytes(scores.dtype));
  std::visit([](auto* data) { check_aligned("indices", data, sizeof *data); }, arguments.indices);
  std::visit([](auto* data) { check_aligned("lengths", data, sizeof *data); }, arguments.lengths);
}

void topk_on_cpu(const TopkArguments& arguments) {
  check_topk(arguments);
  if (arguments.k == 0) return;
  with_format(arguments.scores.dtype, [&]<class Format>(Format) {
    parallel_for(arguments.scores.rows(), [&](size_t row) { topk_row<Format>(arguments, row); });
  });
}

double topk_recall(const TopkArguments& arguments) {
  std::atomic<int64_t> wanted = 0;
  std::atomic<int64_t> found = 0;
  with_format(arguments.scores.dtype, [&]<class Format>(Format) {
    parallel_for(arguments.scores.rows(), [&](int64_t row) {
      const ScoreRow<Format> scores{arguments, row};
      const auto best_ranks = [&](int ignored) {
        std::vector<Rank> ranks;
        for (const int64_t column : scores.best(ignored)) ranks.push_back(scores.rank(column));
        std::ranges::sort(ranks);
        return ranks;
      };
      const std::vector<Rank> exact = best_ranks(0);
      std::vector<Rank> common;
      std::ranges::set_intersection(exact, best_ranks(ignored_bits(arguments)), std::back_inserter(common));
      wanted += std::ssize(exact);
      found += std::ssize(common);
    });
  });
  return wanted == 0 ? 1 : static_cast<double>(found) / static_cast<double>(wanted);
}

}  // namespace ziggs
