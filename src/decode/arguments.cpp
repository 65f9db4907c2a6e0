#include "decode/arguments.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/arguments.hpp"
#include "select/grid.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

static_assert(static_cast<int>(DecodeFault::query_offsets) == bad_query_offsets &&
              static_cast<int>(DecodeFault::length) == bad_length &&
              static_cast<int>(DecodeFault::selection) == bad_selection &&
              static_cast<int>(DecodeFault::page_table) == bad_page_table);

constexpr int max_decode_dim = 256;
constexpr int64_t max_rows = int64_t{1} << 30;

void check_positive(const char* name, float value) {
  if (!(value > 0) || std::isinf(value)) refuse(name, " is ", value, ", but it must be positive and finite.");
}

void check_aligned_rows(const char* name, const void* data, const Axes& shape, const Axes& strides, int bytes) {
  if (std::ranges::min(shape) == 0) return;
  check_address(name, data, 16);
  for (size_t axis = 0; axis < 4; ++axis) {
    if (axis == 3 ? strides[axis] == 1 : shape[axis] == 1 || strides[axis] * bytes % 16 == 0) continue;
    refuse(name, " has the strides ", show(strides), ", but the last must be 1, and the others multiples of ",
           16 / bytes, ". Pass a contiguous copy.");
  }
}

void check_page(int64_t page) { check_size("the number of tokens in a page", page, 16, 1 << 16, 16); }

void check_cache_shape(const Axes& shape) {
  check_size("the number of pages", shape[0], 1, INT32_MAX);
  check_size("the number of key/value heads", shape[1], 1, 1 << 16);
  check_size("the dim of the cache", shape[3], 16, max_decode_dim, 16);
}

void check_pages(const char* name, const PagedTensor& pages, DataType dtype) {
  check_cache_shape(pages.shape);
  check_page(pages.shape[2]);
  check_aligned_rows(name, pages.data, pages.shape, pages.strides, pages.fp8 ? 1 : element_bytes(dtype));
}

void check_queries(const ConstTensor& q, const Axes& cache_shape, DataType dtype) {
  check_size("the number of query heads", q.shape[1], cache_shape[1], 1 << 16, static_cast<int>(cache_shape[1]));
  check_size("the number of query tokens", q.shape[2], 0, std::min(max_mask_tokens, max_rows / q.shape[1]));
  check_tensor("q", q, {1, q.shape[1], q.shape[2], cache_shape[3]}, dtype);
}

void check_summaries(const ConstTensor& summaries, const Axes& cache_shape, DataType dtype) {
  check_size("the number of parts in a summary", summaries.shape[2], 1, 2);
  const Axes shape{cache_shape[0], cache_shape[1], summaries.shape[2], cache_shape[3]};
  check_tensor("summaries", summaries, shape, dtype);
  check_address("summaries", summaries.data, 16);
  const Axes strides = ConstTensor::contiguous(nullptr, dtype, shape).strides;
  for (size_t axis = 0; axis < 4; ++axis) {
    if (shape[axis] == 1 || summaries.strides[axis] == strides[axis]) continue;
    refuse("summaries has the strides ", show(summaries.strides), ", but it must be contiguous.");
  }
}

RequestTables tables_of(const Requests& requests, int64_t cache_pages, int64_t page, int64_t tokens) {
  check_size("the number of requests", requests.count, tokens > 0 ? 1 : 0, 1 << 24);
  check_size("the width of the page table", requests.table_width, 1, max_mask_tokens / page);
  if (requests.count > 0) {
    check_address("page_table", requests.page_table, sizeof(int32_t));
    check_address("lengths", requests.lengths, sizeof(int32_t));
    if (requests.query_offsets != nullptr) {
      check_address("query_offsets", requests.query_offsets, sizeof(int32_t));
    } else if (tokens % requests.count != 0) {
      refuse("q has ", tokens, " tokens, which ", requests.count,
             " requests cannot share equally. Pass query_offsets.");
    }
  }
  return {requests.page_table,
          requests.lengths,
          requests.query_offsets,
          static_cast<u32>(requests.count),
          static_cast<u32>(requests.table_width),
          static_cast<u32>(cache_pages),
          static_cast<u32>(page),
          static_cast<u32>(tokens)};
}

}  // namespace

void check_decode_problem(const DecodeProblem& problem) {
  check_size("the head dim", problem.head_dim, 16, max_decode_dim, 16);
  check_size("the value dim", problem.value_dim, 16, max_decode_dim, 16);
}

RequestTables checked_tables(const DecodeArguments& arguments, const DecodeProblem& problem) {
  const auto [pages, kv_heads, page, dim] = arguments.k.shape;
  const auto check_half = [&](const char* name, const PagedTensor& half, const Axes& shape) {
    if (half.shape != shape) refuse(name, " has the shape ", show(half.shape), ", but it must be ", show(shape), ".");
    if (half.fp8 != problem.fp8_pages) refuse(name, half.fp8 ? " is" : " is not", " fp8, unlike the plan's pages.");
    check_pages(name, half, problem.dtype);
  };
  check_half("k", arguments.k, {pages, kv_heads, page, problem.head_dim});
  check_half("v", arguments.v, {pages, kv_heads, page, problem.value_dim});
  const ConstTensor& q = arguments.q;
  const Tensor& out = arguments.out;
  check_queries(q, arguments.k.shape, problem.dtype);
  check_aligned_rows("q", q.data, q.shape, q.strides, element_bytes(q.dtype));
  check_tensor("out", out, {1, q.shape[1], q.shape[2], problem.value_dim}, problem.dtype);
  check_aligned_rows("out", out.data, out.shape, out.strides, element_bytes(out.dtype));
  check_no_overlap("out", out);
  check_positive("scale", arguments.scale.value_or(1));
  check_positive("key_scale", arguments.key_scale);
  check_positive("value_scale", arguments.value_scale);
  if (arguments.selection != nullptr) {
    check_size("the width of the selection", arguments.selection_width, 1, max_mask_tokens / page);
    check_address("selection", arguments.selection, sizeof(int32_t));
  }
  if (arguments.log_sum_exp != nullptr) check_address("log_sum_exp", arguments.log_sum_exp, sizeof(float));
  if (arguments.faults != nullptr) check_address("faults", arguments.faults, sizeof(int32_t));
  return tables_of(arguments.requests, pages, page, q.shape[2]);
}

RequestTables checked_tables(const PageSummaryArguments& arguments, DataType dtype) {
  check_pages("k", arguments.k, dtype);
  check_summaries(arguments.summaries, arguments.k.shape, dtype);
  check_size("new_tokens", arguments.new_tokens.value_or(0), 0, max_mask_tokens);
  return tables_of(arguments.requests, arguments.k.shape[0], arguments.k.shape[2], 0);
}

RequestTables checked_tables(const PageSelectionArguments& arguments, DataType dtype) {
  const Axes& shape = arguments.summaries.shape;
  check_cache_shape(shape);
  check_summaries(arguments.summaries, shape, dtype);
  check_queries(arguments.q, shape, dtype);
  selection_width(arguments);
  if (arguments.requests.count > 0) check_address("selection", arguments.selection, sizeof(int32_t));
  return tables_of(arguments.requests, shape[0], arguments.page, arguments.q.shape[2]);
}

int64_t selection_width(const PageSelectionArguments& arguments) {
  check_page(arguments.page);
  const int64_t most = max_mask_tokens / arguments.page;
  check_size("sink_pages", arguments.sink_pages, 0, most);
  check_size("local_pages", arguments.local_pages, 1, most);
  check_size("top_k, which includes the sink and local pages,", arguments.top_k,
             arguments.sink_pages + arguments.local_pages, most);
  check_mass(arguments.mass);
  check_positive("scale", arguments.scale.value_or(1));
  const Requests& requests = arguments.requests;
  const int64_t run =
      arguments.q.shape[2] / (requests.query_offsets != nullptr ? 1 : std::max<int64_t>(requests.count, 1));
  const int64_t forced = arguments.sink_pages + arguments.local_pages + ceil_div(run - 1, arguments.page);
  return std::max(arguments.top_k, forced);
}

}  // namespace ziggs
