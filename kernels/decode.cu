// Attention over a paged cache. A thread block is one warp, which holds 16 rows of one request and key/value head, and
// streams one split of their keys through a ring of `shape.slots` stages of its own. So it needs no barrier, and the
// GPU's own scheduler evens out requests of different lengths. A second launch merges the splits in a fixed order.
#include "kernels/decode/pages.cuh"
#include "kernels/engines/warp.cuh"
#include "kernels/steps/running_softmax.cuh"

namespace ziggs {
namespace {

struct Tile {
  u32 request;
  u32 first_row;
  bool good_offsets;
};

/// Every warp checks all the offsets, since one bad one leaves no request's queries certain.
__forceinline__ Tile find_tile(const DecodeParameters& parameters, u32 tile) {
  const RequestTables& requests = parameters.requests;
  if (requests.query_offsets == nullptr) {
    return {tile / parameters.even_tiles(), tile % parameters.even_tiles() * decode_side, true};
  }
  u32 begun = 0;
  bool good = true;
#pragma unroll 2
  for (u32 request = threadIdx.x; request < requests.count; request += 32) {
    good &= requests.has_good_offsets(request);
    begun += parameters.first_tile(request, requests.query_offsets[request]) <= tile;
  }
  if (!__all_sync(ptx::all_lanes, good)) return {};
  const u32 request = __reduce_add_sync(ptx::all_lanes, begun) - 1;
  return {request,
          static_cast<u32>(tile - parameters.first_tile(request, requests.query_offsets[request])) * decode_side, true};
}

__forceinline__ void report_offsets(const DecodeParameters& parameters, bool good) {
  const RequestTables& requests = parameters.requests;
  const bool ragged = requests.query_offsets != nullptr;
  *parameters.real_tokens = !good    ? -1
                            : ragged ? requests.query_offsets[requests.count]
                                     : static_cast<int>(requests.tokens);
  if (good || parameters.faults == nullptr) return;
  for (u32 request = threadIdx.x; request < requests.count; request += 32)
    parameters.faults[request] = bad_query_offsets;
}

/// One of a lane's two rows. A row past the request's last repeats that one, and is not `real`.
struct QueryRow {
  u32 token;
  u32 head;
  bool real;
};

struct TileRows {
  u32 request;
  QueryRun run;
  u32 first_row;
  u32 kv_head;

  __forceinline__ QueryRow row(u32 group, int half) const {
    const u32 wanted = first_row + fragment_row(ptx::lane(), 2 * half);
    const u32 own = min(wanted, run.count * group - 1);
    return {run.first + own / group, kv_head * group + own % group, own == wanted};
  }
};

class Attender {
 public:
  __forceinline__ Attender(const DecodeParameters& parameters, const TileRows& rows, u32 length)
      : parameters_(parameters) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const QueryRow row = rows.row(parameters.group, half);
      positions_[half] = length - (rows.run.first + rows.run.count - row.token);
      const auto* pairs = reinterpret_cast<const u32*>(parameters.q.at(0, row.head, row.token));
#pragma unroll
      for (int eight = 0; eight < shape.head_dim / 8; ++eight) {
        queries_[0][2 * eight + half] = pairs[4 * eight + threadIdx.x % 4];
      }
    }
  }

  __forceinline__ int horizon() const { return __shfl_sync(ptx::all_lanes, positions_[1], 31) + 1; }

  __forceinline__ void step(u32 slot, int position) {
    Scores scores[strips];
    engine_.score_alone(scores, queries_, slot);
#pragma unroll
    for (int element = 0; element < 8; ++element) {
      if (position + fragment_column(threadIdx.x, element) > positions_[element / 2 % 2]) {
        scores[0][element] = ptx::minus_infinity();
      }
    }
    StepWeights step;
    Weights weights;
    step.raise_references(softmax_, outputs_[0], scores[0], parameters_.scale_log2, false);
    step.exponentiate(weights[0], scores[0], parameters_.scale_log2, [](int) { return true; });
    step.add_to(softmax_);
    engine_.start_accumulating<value_panels>(outputs_, weights, slot, ~0U);
  }

  __forceinline__ void store(const TileRows& rows, u32 split, bool faulty) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float sum = ptx::quad_sum(softmax_.sum[half]);
      if (faulty) sum = __int_as_float(0x7fffffff);
      const QueryRow row = rows.row(parameters_.group, half);
      if (!row.real) continue;
      const u64 at =
          (u64{row.token} * parameters_.kv_heads * parameters_.group + row.head) * parameters_.splits + split;
      reinterpret_cast<float2*>(parameters_.statistics)[at] = {softmax_.reference[half], sum};
      if (sum == 0) continue;
      auto* pairs = reinterpret_cast<float2*>(parameters_.outputs + at * shape.value_dim) + threadIdx.x % 4;
#pragma unroll
      for (int eight = 0; eight < shape.value_dim / 8; ++eight) {
        pairs[4 * eight] = {outputs_[0][4 * eight + 2 * half], outputs_[0][4 * eight + 2 * half + 1]};
      }
    }
  }

 private:
  const DecodeParameters& parameters_;
  EngineOn<Cores::warp> engine_;
  int positions_[2];
  Held<key_panels> queries_;
  RunningSoftmax softmax_;
  Outputs outputs_[strips]{};
};

__forceinline__ void stream_keys(PageWalk& walk, Attender& attender, u32 memory) {
  constexpr u32 stages = shape.slots;
  const u32 ring = memory + (fp8_pages ? shape.slot_bytes() : 0);
  const auto address = [&](u32 stage) { return ring + stage * stage_bytes(shape, fp8_pages); };
  constexpr int not_yet = no_step - 1;
  int positions[stages];
#pragma unroll
  for (int& position : positions) position = not_yet;
  for (u32 stage = 1; positions[0] != no_step; stage = stage + 1 == stages ? 0 : stage + 1) {
    __syncwarp();  // All lanes have read the last step.
    positions[stages - 1] = walk.fetch(address((stage == 0 ? stages : stage) - 1));
    if (positions[0] != not_yet) {
      ptx::wait_for_groups<stages - 1>();
      if constexpr (fp8_pages) PageWalk::widen(address(stage), memory);
      __syncwarp();
      attender.step(fp8_pages ? memory : address(stage), positions[0]);
    }
#pragma unroll
    for (u32 ahead = 0; ahead + 1 < stages; ++ahead) positions[ahead] = positions[ahead + 1];
  }
}

}  // namespace

extern "C" __global__ __launch_bounds__(32, most_decode_warps(shape)) void decode_splits(
    const __grid_constant__ DecodeParameters parameters) {
  extern __shared__ __align__(128) char memory[];
  const u32 split = blockIdx.x % parameters.splits;
  const u32 kv_head = blockIdx.x / parameters.splits % parameters.kv_heads;
  ptx::follow_prior_launch();
  const Tile tile = find_tile(parameters, blockIdx.x / parameters.splits / parameters.kv_heads);
  if (blockIdx.x == 0) report_offsets(parameters, tile.good_offsets);
  const QueryRun run = parameters.requests.queries(tile.request);
  if (!tile.good_offsets || tile.first_row >= run.count * parameters.group) return;

  // The widest dims leave no registers to keep these in until the end.
  __shared__ TileRows rows;
  if (threadIdx.x == 0) rows = {tile.request, run, tile.first_row, kv_head};
  __syncwarp();
  Attender attender(parameters, rows, parameters.requests.length(tile.request));
  PageWalk walk(parameters, tile.request, kv_head, split, attender.horizon());
  stream_keys(walk, attender, __cvta_generic_to_shared(memory));
  const int faults = walk.faults();
  if (faults != 0 && parameters.faults != nullptr) atomicOr(parameters.faults + rows.request, faults);
  attender.store(rows, split, faults != 0);
}

/// A thread block takes one head of one token. Its warps share the splits, and a lane has four outputs in each 128.
extern "C" __global__ __launch_bounds__(32 * most_merge_warps) void decode_merge(
    const __grid_constant__ DecodeParameters parameters) {
  constexpr u32 dim = shape.value_dim;
  constexpr u32 fours = (dim + 127) / 128;
  __shared__ float4 of_warps[most_merge_warps][dim / 4];
  const u32 heads = parameters.kv_heads * parameters.group;
  const u32 lane = threadIdx.x % 32;
  const u32 warps = blockDim.x / 32;
  const float2* statistics =
      reinterpret_cast<const float2*>(parameters.statistics) + u64{blockIdx.x} * parameters.splits;
  const auto* outputs = reinterpret_cast<const float4*>(parameters.outputs + u64{blockIdx.x} * parameters.splits * dim);
  ptx::wait_for_prior_launch();
  const int real_tokens = *parameters.real_tokens;
  const u32 splits = static_cast<int>(blockIdx.x / heads) < real_tokens ? parameters.splits : 0;

  float reference = RunningSoftmax::no_reference;
  for (u32 split = lane; split < splits; split += 32) reference = fmaxf(reference, statistics[split].x);
  reference = ptx::warp_maximum(reference);
  const auto weight = [&](float2 of) { return ptx::exp2((of.x - reference) * parameters.scale_log2); };
  float sum = real_tokens < 0 ? __int_as_float(0x7fffffff) : 0;
  for (u32 split = lane; split < splits; split += 32) sum += weight(statistics[split]) * statistics[split].y;
  sum = ptx::warp_sum(sum);

#pragma unroll
  for (u32 four = lane; four < 32 * fours; four += 32) {
    if (four >= dim / 4) break;
    float4 total{};
#pragma unroll 4
    for (u32 split = threadIdx.x / 32; split < splits; split += warps) {
      const float2 own = statistics[split];
      const float4 part = own.y != 0 ? outputs[split * (dim / 4) + four] : float4{};
      const float share = weight(own);
      total = {total.x + share * part.x, total.y + share * part.y, total.z + share * part.z, total.w + share * part.w};
    }
    of_warps[threadIdx.x / 32][four] = total;
  }
  __syncthreads();

  const float factor = sum == 0 ? 0 : parameters.value_scale / sum;
  auto* out = reinterpret_cast<u32*>(parameters.out.at(0, blockIdx.x % heads, blockIdx.x / heads));
  for (u32 pair = threadIdx.x; pair < dim / 2; pair += blockDim.x) {
    float2 total{};
    for (u32 warp = 0; warp < warps; ++warp) {
      const float2 part = reinterpret_cast<const float2*>(of_warps[warp])[pair];
      total = {total.x + part.x, total.y + part.y};
    }
    out[pair] = ptx::pack(total.x * factor, total.y * factor);
  }
  if (threadIdx.x == 0 && parameters.log_sum_exp != nullptr) {
    parameters.log_sum_exp[blockIdx.x] =
        sum == 0 ? ptx::minus_infinity() : fmaf(reference, parameters.scale_log2, ptx::log2(sum)) / ptx::log2_e;
  }
}

}  // namespace ziggs
