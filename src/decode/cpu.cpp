#include "decode/cpu.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/arguments.hpp"
#include "cpu/elements.hpp"
#include "decode/arguments.hpp"
#include "select/selector.hpp"
#include "support/math.hpp"
#include "support/parallel.hpp"
#include "weights/numbers.hpp"

namespace ziggs {
namespace {

void read_paged_row(const PagedTensor& pages, DataType dtype, int64_t place, int64_t head, int64_t token,
                    std::span<float> row) {
  const ConstTensor tensor{pages.data, dtype, pages.shape, pages.strides};
  if (!pages.fp8) return read_row(tensor, place, head, token, row);
  decode_row(WeightType::fp8, static_cast<const std::byte*>(pages.data) + tensor.offset(place, head, token), row);
}

/// The selected keys and values of one request and key/value head.
struct GatheredKeys {
  std::vector<int64_t> positions;
  std::vector<float> keys;
  std::vector<float> values;
  int faults = 0;
};

GatheredKeys gather(const DecodeArguments& arguments, const RequestTables& tables, u32 request, int64_t head) {
  if (!tables.has_good_length(request)) return {.faults = bad_length};
  const int64_t length = tables.length(request);
  const auto pages = ceil_div<int64_t>(length, tables.page);
  std::vector<int32_t> numbers(pages);
  std::ranges::iota(numbers, 0);
  if (arguments.selection != nullptr && (arguments.dense == nullptr || !arguments.dense[request])) {
    const int32_t* first = arguments.selection + (request * arguments.k.shape[1] + head) * arguments.selection_width;
    numbers.assign(first, first + arguments.selection_width);
  }

  GatheredKeys gathered;
  for (const int64_t number : numbers) {
    const bool held = number >= 0 && number < pages;
    const int place = held ? tables.place(request, number) : -1;
    if (place < 0 && number != -1) gathered.faults |= held ? bad_page_table : bad_selection;
    for (int64_t token = 0; place >= 0 && token < tables.page && number * tables.page + token < length; ++token) {
      const auto append = [&](const PagedTensor& from, std::vector<float>& to) {
        to.resize(to.size() + from.shape[3]);
        read_paged_row(from, arguments.q.dtype, place, head, token, std::span(to).last(from.shape[3]));
      };
      gathered.positions.push_back(number * tables.page + token);
      append(arguments.k, gathered.keys);
      append(arguments.v, gathered.values);
    }
  }
  return gathered;
}

void write_result(const DecodeArguments& arguments, int64_t head, int64_t token, std::span<const float> row,
                  double log_sum) {
  write_row(arguments.out, 0, head, token, row);
  if (arguments.log_sum_exp != nullptr) {
    arguments.log_sum_exp[token * arguments.q.shape[1] + head] = static_cast<float>(log_sum);
  }
}

void write_empty(const DecodeArguments& arguments, int64_t head, int64_t token, bool faulty) {
  write_result(arguments, head, token, std::vector<float>(arguments.out.shape[3], faulty ? NAN : 0),
               faulty ? NAN : -INFINITY);
}

void attend(const DecodeArguments& arguments, const GatheredKeys& gathered, int64_t head, int64_t token,
            int64_t position) {
  if (gathered.faults != 0) return write_empty(arguments, head, token, true);
  std::vector<float> query(arguments.q.shape[3]);
  read_row(arguments.q, 0, head, token, query);
  const double scale = double{arguments.scale.value_or(default_scale(std::ssize(query)))} * arguments.key_scale;
  std::vector<double> scores(gathered.positions.size(), -INFINITY);
  double highest = std::numeric_limits<double>::lowest();
  for (size_t key = 0; key < scores.size(); ++key) {
    if (gathered.positions[key] > position) continue;
    scores[key] = scale * std::inner_product(query.begin(), query.end(), &gathered.keys[key * query.size()], 0.0,
                                             std::plus(), [](double left, double right) { return left * right; });
    highest = std::max(highest, scores[key]);
  }

  std::vector<double> sums(arguments.out.shape[3]);
  double total = 0;
  for (size_t key = 0; key < scores.size(); ++key) {
    if (gathered.positions[key] > position) continue;
    const double weight = std::exp(scores[key] - highest);
    total += weight;
    for (size_t dim = 0; dim < sums.size(); ++dim) sums[dim] += weight * gathered.values[key * sums.size() + dim];
  }
  if (total == 0) return write_empty(arguments, head, token, false);
  for (double& sum : sums) sum *= arguments.value_scale / total;
  write_result(arguments, head, token, std::vector<float>(sums.begin(), sums.end()), highest + std::log(total));
}

/// [key/value heads, pages]. A page that the table cannot place has NaN, so it is kept and decode reports it.
std::vector<BlockSummary> request_summaries(const ConstTensor& summaries, const RequestTables& tables, u32 request,
                                            int64_t pages, int64_t scored) {
  const auto [places, heads, parts, dim] = summaries.shape;
  std::vector<BlockSummary> all(heads * pages);
  for (int64_t at = 0; at < heads * scored; ++at) {
    BlockSummary& summary = all[at / scored * pages + at % scored];
    summary.assign(parts * dim, NAN);
    const int place = tables.place(request, at % scored);
    for (int64_t part = 0; part < parts && place >= 0; ++part) {
      read_row(summaries, place, at / scored, part, std::span(summary).subspan(part * dim, dim));
    }
  }
  return all;
}

void select_for_request(const PageSelectionArguments& arguments, const RequestTables& tables, u32 request) {
  const int64_t kv_heads = arguments.summaries.shape[1];
  const int64_t width = selection_width(arguments);
  int32_t* selection = arguments.selection + request * kv_heads * width;
  std::fill_n(selection, kv_heads * width, -1);
  const QueryRun run = tables.queries(request);
  const int64_t length = tables.length(request);
  if (run.count == 0 || length == 0) return;

  ConstTensor q = arguments.q;
  q.data = static_cast<const char*>(q.data) + q.offset(0, 0, run.first) * element_bytes(q.dtype);
  q.shape[2] = run.count;
  const int64_t pages = ceil_div(length, arguments.page);
  const Reach reach({arguments.page, arguments.sink_pages, arguments.local_pages, true}, length - run.count, length,
                    pages);
  const SelectionGrid grid(q.shape, {1, kv_heads, length, q.shape[3]},
                           {.block = arguments.page,
                            .score = score_of_summaries(arguments.summaries),
                            .top_k = std::max<int64_t>(arguments.top_k, reach.forced()),
                            .mass = arguments.mass,
                            .sink_blocks = arguments.sink_pages,
                            .local_blocks = arguments.local_pages,
                            .causal = true,
                            .query_offset = length - run.count,
                            .share_heads = true,
                            .scale = arguments.scale,
                            .look_ahead = true});
  const BlockSelector selector(grid, q, kv_heads,
                               request_summaries(arguments.summaries, tables, request, pages, reach.scored));
  for (int64_t head = 0; head < kv_heads; ++head) {
    const std::vector<bool> kept = selector.choose(grid.row(head * grid.shape()[2], {0, run.count}));
    int32_t* next = selection + head * width;
    for (int32_t number = 0; number < pages; ++number) {
      if (kept[number]) *next++ = number;
    }
  }
}

}  // namespace

void decode_on_cpu(const DecodeArguments& arguments, const DecodeProblem& problem) {
  const RequestTables tables = checked_tables(arguments, problem);
  const int64_t kv_heads = arguments.k.shape[1];
  const int64_t group = arguments.q.shape[1] / kv_heads;
  bool good = true;
  for (u32 request = 0; request < tables.count; ++request) good = good && tables.has_good_offsets(request);
  for (int64_t token = 0; token < tables.tokens; ++token) {
    for (int64_t head = 0; head < kv_heads * group; ++head) write_empty(arguments, head, token, !good);
  }
  const bool runs = good || tables.tokens == 0;
  if (arguments.faults != nullptr) std::fill_n(arguments.faults, tables.count, runs ? 0 : bad_query_offsets);
  if (!good) return;

  std::vector<int> faults(tables.count * kv_heads);
  parallel_for(faults.size(), [&](int64_t plane) {
    const QueryRun run = tables.queries(plane / kv_heads);
    if (run.count == 0) return;
    const GatheredKeys gathered = gather(arguments, tables, plane / kv_heads, plane % kv_heads);
    faults[plane] = gathered.faults;
    const int64_t first_position = int64_t{tables.length(plane / kv_heads)} - run.count;
    for (int64_t row = 0; row < run.count * group; ++row) {
      attend(arguments, gathered, plane % kv_heads * group + row % group, run.first + row / group,
             first_position + row / group);
    }
  });
  for (int64_t plane = 0; plane < std::ssize(faults) && arguments.faults != nullptr; ++plane) {
    arguments.faults[plane / kv_heads] |= faults[plane];
  }
}

void summarise_pages_on_cpu(const PageSummaryArguments& arguments, DataType dtype) {
  const RequestTables tables = checked_tables(arguments, dtype);
  const int64_t dim = arguments.k.shape[3];
  // Requests may share pages, so threads take heads.
  parallel_for(arguments.k.shape[1], [&](int64_t head) {
    std::vector<float> keys(tables.page * dim);
    const TokenBlock block{
        ConstTensor::contiguous(keys.data(), DataType::fp32, {1, 1, tables.page, dim}), 0, 0, {0, tables.page}};
    for (u32 request = 0; request < tables.count; ++request) {
      const int64_t length = tables.length(request);
      const int64_t first = std::max<int64_t>(length - arguments.new_tokens.value_or(length), 0) / tables.page;
      for (int64_t number = first; number < length / tables.page; ++number) {
        const int place = tables.place(request, number);
        if (place < 0) continue;
        for (int64_t token = 0; token < tables.page; ++token) {
          read_paged_row(arguments.k, dtype, place, head, token, std::span(keys).subspan(token * dim, dim));
        }
        const BlockSummary summary = summarise_keys(block, score_of_summaries(arguments.summaries));
        for (int64_t part = 0; part < arguments.summaries.shape[2]; ++part) {
          write_row(arguments.summaries, place, head, part, std::span(summary).subspan(part * dim, dim));
        }
      }
    }
  });
}

void select_pages_on_cpu(const PageSelectionArguments& arguments, DataType dtype) {
  const RequestTables tables = checked_tables(arguments, dtype);
  parallel_for(tables.count, [&](size_t request) { select_for_request(arguments, tables, request); });
}

}  // namespace ziggs
