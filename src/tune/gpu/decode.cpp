// Tunes decode, and times the selection of its pages.
#include "ops/decode.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/elements.hpp"
#include "decode/cpu.hpp"
#include "support/math.hpp"
#include "tune/gpu/inputs.hpp"
#include "tune/gpu/timer.hpp"
#include "tune/operations.hpp"

namespace ziggs {
namespace {

// In pages. Few of a request's summaries may be equal, or one near tie would change much of its selection.
constexpr int64_t cache_period = 37;
constexpr int64_t summary_period = 4099;
/// Over the norm of a row of outputs.
constexpr double output_tolerance = 0.02;
/// With the cache repeating, it is the log-sum-exp that shows a split left out.
constexpr double log_sum_tolerance = 1e-3;

/// Shuffled pages, for a cache on the card and for one period of it on the host.
class RandomRequests {
 public:
  RandomRequests(const Device& device, const DecodeSizes& sizes, int64_t period)
      : lengths_(sizes.lengths()), width_(ceil_div(sizes.tokens, sizes.page)), table_(lengths_.size() * width_) {
    std::ranges::iota(table_, 0);
    std::ranges::shuffle(table_, std::mt19937());
    device_table_ = DeviceBuffer::holding(device, table_);
    device_lengths_ = DeviceBuffer::holding(device, lengths_);
    for (int32_t& place : table_) place = static_cast<int32_t>(place % period);
  }

  [[nodiscard]] Requests on_card() const {
    return {std::ssize(lengths_), device_table_.data<int32_t>(), width_, device_lengths_.data<int32_t>()};
  }
  [[nodiscard]] Requests on_host(int64_t first, int64_t count) const {
    return {count, &table_[first * width_], width_, &lengths_[first]};
  }

 private:
  std::vector<int32_t> lengths_;
  int64_t width_;
  std::vector<int32_t> table_;
  DeviceBuffer device_table_;
  DeviceBuffer device_lengths_;
};

/// [requests, key/value heads, width], as `select_pages` orders it.
std::vector<int32_t> random_selection(const DecodeSizes& sizes, int64_t width) {
  std::vector<int32_t> selection(sizes.requests * sizes.kv_heads * width, -1);
  auto row = selection.begin();
  std::mt19937 random;
  for (const int32_t length : sizes.lengths()) {
    std::vector<int32_t> pages(ceil_div<int64_t>(length, sizes.page));
    std::ranges::iota(pages, 0);
    for (int64_t head = 0; head < sizes.kv_heads; ++head, row += width) std::ranges::sample(pages, row, width, random);
  }
  return selection;
}

/// A decode's outputs on the host: [heads, tokens, dim] and [tokens, heads].
struct Outputs {
  std::vector<std::byte> out;
  std::vector<float> log_sums;
};

class RandomCache {
 public:
  RandomCache(const Device& device, const DecodeSizes& sizes) : arguments_(sizes.arguments()) {
    const WeightType dtype = number_type_of(sizes.problem.dtype);
    const WeightType stored = sizes.problem.fp8_pages ? WeightType::fp8 : dtype;
    const auto q = normal_elements(dtype, arguments_.q.elements(), 1);
    const auto k = normal_elements(stored, cache_period * arguments_.k.strides[0], 2);
    const auto v = normal_elements(stored, cache_period * arguments_.v.strides[0], 3);
    const auto selection = random_selection(sizes, arguments_.selection_width);
    const RandomRequests& requests = requests_.emplace(device, sizes, cache_period);

    // The CPU works out the first key/value head of the last request.
    const int64_t last = sizes.requests - 1;
    DecodeArguments host = arguments_;
    first_token_ = last * sizes.queries;
    expected_ = {std::vector<std::byte>(host.out.elements() * weight_bytes(dtype)),
                 std::vector<float>(sizes.queries * sizes.heads / sizes.kv_heads)};
    host.q.data = &q[host.q.offset(0, 0, first_token_) * weight_bytes(dtype)];
    host.q.shape[1] = host.out.shape[1] = sizes.heads / sizes.kv_heads;
    host.q.shape[2] = host.out.shape[2] = sizes.queries;
    host.k = {k.data(), host.k.fp8, {cache_period, 1, sizes.page, host.k.shape[3]}, host.k.strides};
    host.v = {v.data(), host.v.fp8, {cache_period, 1, sizes.page, host.v.shape[3]}, host.v.strides};
    host.requests = requests.on_host(last, 1);
    host.out.data = expected_.out.data();
    host.log_sum_exp = expected_.log_sums.data();
    if (sizes.kept_pages) host.selection = &selection[last * sizes.kv_heads * host.selection_width];
    decode_on_cpu(host, sizes.problem);
    expected_shape_ = host.out.shape;

    const auto keep = [&](DeviceBuffer buffer) { return inputs_.emplace_back(std::move(buffer)).data(); };
    arguments_.q.data = keep(DeviceBuffer::holding(device, q));
    arguments_.k.data = keep(periodic_buffer(device, k, cache_period, arguments_.k.shape[0]));
    arguments_.v.data = keep(periodic_buffer(device, v, cache_period, arguments_.v.shape[0]));
    if (sizes.kept_pages) arguments_.selection = static_cast<int32_t*>(keep(DeviceBuffer::holding(device, selection)));
    arguments_.requests = requests.on_card();
    out_ = DeviceBuffer(device, expected_.out.size());
    log_sums_ = DeviceBuffer(device, sizes.requests * sizes.queries * sizes.heads * sizeof(float));
    arguments_.out.data = out_.data();
    arguments_.log_sum_exp = log_sums_.data<float>();
  }

  [[nodiscard]] const DecodeArguments& arguments() const { return arguments_; }

  /// Compares some rows with the CPU's, and every row with the first output that passed.
  void check(const std::function<void()>& run) {
    out_.fill(poison);
    log_sums_.fill(poison);
    run();
    Outputs found{downloaded(out_), downloaded<float>(log_sums_)};
    compare(found, expected_, expected_shape_, first_token_);
    compare(found, accepted_ ? *accepted_ : found, arguments_.out.shape, 0);
    if (!accepted_) accepted_ = std::move(found);
  }

 private:
  /// `right` has the heads and the tokens of `shape`, which start at `first_token`.
  void compare(const Outputs& found, const Outputs& right, const Axes& shape, int64_t first_token) const {
    const Tensor& out = arguments_.out;
    std::vector<float> row(shape[3]);
    std::vector<float> right_row(shape[3]);
    for (int64_t at = 0; at < shape[1] * shape[2]; ++at) {
      const int64_t head = at % shape[1];
      const int64_t token = first_token + at / shape[1];
      read_row({found.out.data(), out.dtype, out.shape, out.strides}, 0, head, token, row);
      read_row({right.out.data(), out.dtype, shape, out.strides}, 0, head, at / shape[1], right_row);
      double error = 0;
      double norm = 0;
      for (size_t dim = 0; dim < row.size(); ++dim) {
        error += (row[dim] - right_row[dim]) * (row[dim] - right_row[dim]);
        norm += right_row[dim] * right_row[dim];
      }
      const float log_sum = found.log_sums[token * out.shape[1] + head];
      if (!(error <= output_tolerance * output_tolerance * norm) ||
          !(log_sum == right.log_sums[at] || std::abs(log_sum - right.log_sums[at]) <= log_sum_tolerance)) {
        fail("head ", head, " of query ", token, " is off by ", std::sqrt(error / norm), ", and its log-sum-exp by ",
             log_sum - right.log_sums[at], ".");
      }
    }
  }

  DecodeArguments arguments_;
  std::optional<RandomRequests> requests_;
  std::vector<DeviceBuffer> inputs_;
  DeviceBuffer out_;
  DeviceBuffer log_sums_;
  Outputs expected_;
  Axes expected_shape_{};
  int64_t first_token_ = 0;
  std::optional<Outputs> accepted_;
};

/// Of all requests and key/value heads.
int64_t count_tokens(const DecodeSizes& sizes, int64_t most_of_one) {
  int64_t tokens = 0;
  for (const int32_t length : sizes.lengths()) tokens += std::min<int64_t>(length, most_of_one);
  return tokens * sizes.kv_heads;
}

}  // namespace

Measurement tune_decode(const DecodeSizes& sizes, const Progress& progress) {
  const Device& device = open_device();
  progress("making a random cache");
  RandomCache cache(device, sizes);
  const DecodeArguments& arguments = cache.arguments();
  const DecodeProblem& problem = sizes.problem;
  const DecodePlanner planner(problem, device.target);
  const DecodeWork work = decode_work(arguments);
  const std::vector<DecodeLaunch> launches = planner.choices(work);
  const ColdTimer timer(device);
  std::vector<Candidate> candidates;
  for (const DecodeLaunch& launch : launches) {
    const auto prepare = [&, launch] {
      const auto run = runner(device, GpuDecode(device, device.target, problem, {{work, launch}}), arguments);
      return timer.trial(run, [&, run] { cache.check(run); });
    };
    candidates.push_back({name_of(launch), prepare});
  }
  const Verdict verdict = race_against_default(candidates, progress);
  const int64_t token_bytes = int64_t{problem.head_dim + problem.value_dim} * (problem.fp8_pages ? 1 : 2);
  return {"decode", verdict, memory_floor_us(device, count_tokens(sizes, work.steps * decode_side) * token_bytes),
          planner.to_store({work, launches[verdict.winner]})};
}

Measurement time_page_selection(const DecodeSizes& sizes, const Progress& progress) {
  const Device& device = open_device();
  PageSelectionArguments arguments = sizes.selection_arguments();
  PageSelectionArguments host = arguments;
  const DataType dtype = sizes.problem.dtype;
  const int64_t period = std::min(summary_period, arguments.summaries.shape[0]);
  const auto q = normal_elements(number_type_of(dtype), arguments.q.elements(), 1);
  const auto summaries = normal_elements(number_type_of(dtype), period * arguments.summaries.strides[0], 2);
  const RandomRequests requests(device, sizes, period);
  const int64_t width = selection_width(arguments);
  std::vector<int32_t> expected(sizes.requests * sizes.kv_heads * width);
  host.q.data = q.data();
  host.summaries.data = summaries.data();
  host.summaries.shape[0] = period;
  host.requests = requests.on_host(0, sizes.requests);
  host.selection = expected.data();
  select_pages_on_cpu(host, dtype);

  const DeviceBuffer device_q = DeviceBuffer::holding(device, q);
  const DeviceBuffer device_summaries = periodic_buffer(device, summaries, period, arguments.summaries.shape[0]);
  const DeviceBuffer selection(device, expected.size() * sizeof(int32_t));
  arguments.q.data = device_q.data();
  arguments.summaries.data = device_summaries.data();
  arguments.requests = requests.on_card();
  arguments.selection = selection.data<int32_t>();
  const auto run = runner(device, PageSelectionPlan(dtype), arguments);
  const auto check = [&] {
    selection.fill(poison);
    run();
    std::vector<int32_t> found = downloaded<int32_t>(selection);
    std::vector<int32_t> unlike;
    for (size_t first = 0; first < found.size(); first += width) {
      const auto sorted_row = [&](std::vector<int32_t>& all) {
        const auto row = std::span(all).subspan(first, width);
        std::ranges::sort(row);
        return row;
      };
      std::ranges::set_symmetric_difference(sorted_row(found), sorted_row(expected), std::back_inserter(unlike));
    }
    check_selections_agree(unlike.size(), expected.size());
  };
  const int64_t summary_bytes = arguments.summaries.strides[1] * element_bytes(dtype);
  return {"select-pages", time_alone(device, run, check, progress),
          memory_floor_us(device, ceil_div(count_tokens(sizes, sizes.tokens), sizes.page) * summary_bytes)};
}

}  // namespace ziggs
