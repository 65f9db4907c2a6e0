#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ziggs/mask.hpp"
#include "ziggs/problem.hpp"

namespace ziggs {

// Schedule files store these enumerators by value.
enum class Engine : uint8_t { tile = 0, warp = 1, scalar = 2 };
enum class OrderKind : uint8_t { unshared = 0, row_major = 1, greedy = 2, learned = 3 };
enum class Source : uint8_t { compiled = 0, modelled = 1, measured = 2 };

/// The shape of a thread block. Each consumer holds `rows` queries, and each slot holds `keys` keys with their values.
struct KernelConfig {
  Engine engine = Engine::warp;
  int consumers = 0;
  int warps = 0;  ///< of one consumer
  int rows = 0;
  int keys = 0;
  int slots = 0;
  /// The most elements of the value dim, or of SDDMM's inner dim, that are in hand at once. Wider dims go in slices.
  int width = 256;
  bool operator==(const KernelConfig&) const = default;
};

/// What the compiler or the tuner chooses for a mask.
struct Recipe {
  KernelConfig kernel;
  int unit = 16;              ///< Tokens that are gathered together: 16, 32, 64 or 128.
  int pooled_heads = 1;       ///< Neighbouring query heads whose rows may share a task. It divides the head group.
  int group_jobs = 0;         ///< The most jobs in a task.
  int split_columns = 0;      ///< Rows with more columns than this are split.
  bool by_similarity = true;  ///< Otherwise neighbouring rows are grouped.

  /// Tokens in a row and in a column, as the scheduler counts them.
  [[nodiscard]] int row_tokens() const { return unit < kernel.rows ? unit : kernel.rows; }
  [[nodiscard]] int column_tokens() const { return unit < kernel.keys ? unit : kernel.keys; }
  [[nodiscard]] int rows_per_job() const { return kernel.rows / row_tokens(); }
  [[nodiscard]] int columns_per_load() const { return kernel.keys / column_tokens(); }
  bool operator==(const Recipe&) const = default;
};

inline constexpr int largest_unit = 128;
inline constexpr int max_task_jobs = 64;
inline constexpr uint32_t no_column = UINT32_MAX;

/// One row of one pooled head, within a range of columns. The segments of a split row have disjoint ranges.
struct Segment {
  uint32_t head = 0;
  uint32_t row = 0;
  uint32_t first_column = 0;
  uint32_t end_column = no_column;
  bool operator==(const Segment&) const = default;
};

/// The rows that a consumer holds at once. A consumer runs its jobs one after another.
struct Job {
  std::vector<Segment> segments;  ///< From 1 to `rows_per_job`.
  uint32_t consumer = 0;
  /// The job's rows enter the ring just before this load, which comes after every load of the consumer's job before.
  /// The job may also use earlier loads that are still resident.
  uint32_t start = 0;
  bool operator==(const Job&) const = default;
};

/// The work of one group. It names no batch item, thread block, slot or barrier. A job takes each of its columns from
/// the first of its loads that holds it.
struct Task {
  std::vector<Job> jobs;          ///< By ascending `start`.
  std::vector<uint32_t> columns;  ///< `columns_per_load` for each load, padded with `no_column`.
  std::vector<uint64_t> users;    ///< For each load, a bit for each job that uses it. One at least has started.
  bool operator==(const Task&) const = default;
};

/// The tasks that cover the planes of `pooled_heads` neighbouring heads. Every row is in a job, even an empty one.
struct Sheet {
  std::vector<Task> tasks;
  bool operator==(const Sheet&) const = default;
};

/// Some of a mask's pairs, with the tokens in orders of their own. The kernels gather and scatter by those, so tensors
/// stay as they are.
struct TokenPart {
  std::vector<uint32_t> queries;  ///< A permutation: row i is the query `queries[i]`.
  std::vector<uint32_t> keys;
  /// Of the pairs that earlier parts leave, the part takes those that lie here under its orders. The last part has no
  /// area, and takes them all.
  std::optional<Mask> area{};
  bool operator==(const TokenPart&) const = default;
};

/// How one operation runs under a mask, for one problem on one GPU.
struct Program {
  Operation operation = Operation::attention;
  Problem problem;
  std::string gpu;
  Recipe recipe;
  OrderKind order = OrderKind::greedy;
  Source source = Source::compiled;  ///< `modelled` and `measured` come from the tuner.
  double microseconds = 0;           ///< Measured on `gpu` if `source` says so, and otherwise modelled.

  std::vector<Sheet> sheets;  ///< Pools with equal planes share one.
  /// The sheet of each pool of the mask, in batch, head order. A mask with one head has one pool for each batch item.
  std::vector<uint32_t> sheet_of_pool;
  std::vector<TokenPart> parts{};  ///< None for the mask's own order. A linear layer has none.
  bool operator==(const Program&) const = default;
};

}  // namespace ziggs
