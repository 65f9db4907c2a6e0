// The row softmax of a sparse operand, and its backward pass. config.h gives `block_tokens`.
//
// A team of 1 to 256 threads takes each query, and keeps its scores in registers between reading and writing them. A
// thread writes only what it has read itself, so the output may be the input. Teams are interleaved: a thread's number
// is [upper part of its rank | query | lower part of its rank], so that a warp touches neighbouring rows of few blocks.
#include "kernels/ptx/math.cuh"
#include "kernels/ptx/warp.cuh"
#include "kernels/softmax_records.h"

namespace ziggs {
namespace {

constexpr SoftmaxShape softmax_shape{block_tokens, element_bytes};
constexpr u32 block = block_tokens;
constexpr int width = softmax_shape.vector_elements();
constexpr u32 row_vectors = softmax_shape.row_vectors();
constexpr int held_vectors = softmax_shape.held_vectors();
constexpr bool fp32 = element_bytes == 4;

/// A team's threads stay side by side as far as its scores do. Tiny blocks have no neighbouring rows to speak of.
constexpr u32 most_lower_bits() {
  u32 bits = 0;
  while (bits < 5 && (block <= 2 || 1U << bits < row_vectors)) ++bits;
  return bits;
}

struct alignas(softmax_shape.vector_bytes() < 4 ? 4 : softmax_shape.vector_bytes()) Vector {
  static constexpr bool half_word = softmax_shape.vector_bytes() == 2;
  u32 words[(softmax_shape.vector_bytes() + 3) / 4];

  __forceinline__ static Vector load(const char* from) {
    if constexpr (half_word) return {*reinterpret_cast<const u16*>(from)};
    return *reinterpret_cast<const Vector*>(from);
  }
  __forceinline__ void store(char* to) const {
    if constexpr (half_word) {
      *reinterpret_cast<u16*>(to) = words[0];
    } else {
      *reinterpret_cast<Vector*>(to) = *this;
    }
  }

  /// Each call widens the element anew, since there are no registers to keep it in.
  __forceinline__ float operator[](int index) const {
    if constexpr (fp32) return __uint_as_float(words[index]);
    return ptx::widen(static_cast<u16>(ptx::here(words[index / 2]) >> index % 2 * 16));
  }
  /// Calls `visit(element, index)`.
  template <class Visit>
  __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int index = 0; index < width; ++index) visit((*this)[index], index);
  }
  template <class Function>
  __forceinline__ Vector map(Function function) const {
    float values[width + 1]{};
    for_each([&](float element, int index) { values[index] = function(element, index); });
    Vector result;
#pragma unroll
    for (int word = 0; word < sizeof(words) / 4; ++word) {
      result.words[word] = fp32 ? __float_as_uint(values[word]) : ptx::pack(values[2 * word], values[2 * word + 1]);
    }
    return result;
  }
};

struct Team {
  u32 size_log2;

  __forceinline__ u32 lower_bits() const { return min(size_log2, most_lower_bits()); }
  /// The distance between threads whose ranks differ by one in the upper part.
  __forceinline__ u32 period() const { return softmax_threads >> (size_log2 - lower_bits()); }
  __forceinline__ u32 query() const { return (threadIdx.x & (period() - 1)) >> lower_bits(); }
  __forceinline__ u32 rank() const {
    return threadIdx.x / period() << lower_bits() | (threadIdx.x & ((1U << lower_bits()) - 1));
  }

  /// The whole thread block calls this, with two `shared` arrays in turn, so one barrier a call is enough.
  template <class Combine>
  __forceinline__ float reduce(float value, float* shared, Combine combine) const {
#pragma unroll
    for (u32 bit = 0; bit < 5; ++bit) {
      if (bit < lower_bits() || 1U << bit >= period()) {
        value = combine(value, __shfl_xor_sync(ptx::all_lanes, value, 1 << bit));
      }
    }
    if (period() == softmax_threads) return value;
    shared[threadIdx.x] = value;
    __syncthreads();
    const u32 step = max(period(), 32U);
    u32 other = threadIdx.x & (step - 1);
    value = shared[other];
#pragma unroll 1
    while ((other += step) < softmax_threads) value = combine(value, shared[other]);
    return value;
  }
  __forceinline__ float sum(float value, float* shared) const {
    return reduce(value, shared, [](float left, float right) { return left + right; });
  }
};

using HeldVectors = Vector[held_vectors];

/// A thread's share of one query: of the query's `vectors`, it holds every team-size-th one from `first`.
struct Share {
  const SoftmaxParameters& parameters;
  Team team;
  u32 first;
  u32 vectors;
  u32 block_row;
  u32 first_mask_id;
  const char* in;
  const char* gradient;
  char* out;

  /// Calls `visit(slot, block, column)` for each held vector.
  template <class Visit>
  __forceinline__ void for_each(Visit visit) const {
    const u32 start = ptx::here(first);
#pragma unroll
    for (int slot = 0; slot < held_vectors; ++slot) {
      const u32 vector = start + (slot << team.size_log2);
      if (vector < vectors) visit(slot, vector / row_vectors, vector % row_vectors * width);
    }
  }

  __forceinline__ static u64 offset_bytes(u32 index, u32 column) {
    return u64{index} * (block * block * element_bytes) + column * element_bytes;
  }

  __forceinline__ void load(HeldVectors& held, const char* from) const {
    for (Vector& vector : held) vector = {};
    for_each([&](int slot, u32 index, u32 column) { held[slot] = Vector::load(from + offset_bytes(index, column)); });
  }

  /// Leaves minus infinity for dead pairs, and the scale's sign in the other scores.
  __forceinline__ void load_scores(HeldVectors& held) const {
    load(held, in);
    u32 ids[held_vectors]{};
    if (first_mask_id != no_mask_ids) {
      for_each([&](int slot, u32 index, u32) { ids[slot] = __ldg(parameters.mask_ids + (first_mask_id + index)); });
    } else if (parameters.sign == 1) {
      return;
    }
    for_each([&](int slot, u32, u32 column) {
      if (ids[slot] == 0 && parameters.sign == 1) return;
      const u32 dead = __ldg(parameters.masks + softmax_shape.mask_byte(ids[slot], block_row, column)) >> column % 8;
      held[slot] = held[slot].map([&](float score, int index) {
        const bool drop = (dead >> index & 1) != 0 || score == ptx::minus_infinity();
        return drop ? ptx::minus_infinity() : score * parameters.sign;
      });
    });
  }

  /// Moves along the query in as many passes as it takes. The last stays in registers.
  template <class Load, class Visit>
  __forceinline__ void read_passes(Load load_pass, Visit visit) {
    for (;; first += pass_vectors()) {
      load_pass();
      visit();
      if (first + pass_vectors() >= vectors) break;
    }
  }

  /// Stores each `result(slot)`. It goes backwards, since the latest passes are likeliest to be in the L2.
  template <class Load, class Result>
  __forceinline__ void write_passes(Load load_pass, Result result) {
    for (;;) {
      for_each([&](int slot, u32 index, u32 column) { result(slot).store(out + offset_bytes(index, column)); });
      if (first < pass_vectors()) break;
      first -= pass_vectors();
      load_pass();
    }
  }

  __forceinline__ u32 pass_vectors() const { return held_vectors << team.size_log2; }
};

template <class Visit>
__forceinline__ void for_each_share(const SoftmaxParameters& parameters, Visit visit) {
  for (u64 index = blockIdx.x; index < parameters.group_count * parameters.copies; index += gridDim.x) {
    const SoftmaxGroup group = parameters.groups[index / parameters.copies];
    const u64 copy = index % parameters.copies;
    const Team team{group.team_log2};
    const u32 query = group.first_query + team.query();
    const SoftmaxRow row =
        team.query() < group.queries ? parameters.rows[group.first_row + query / block] : SoftmaxRow{};
    const i64 item = row.item + copy / parameters.head_copies;
    const i64 origin =
        (row.first_block + copy % parameters.head_copies * row.head_blocks) * (block * block) + query % block * block;
    const auto start = [&](const SoftmaxTensor& of) {
      return of.data + (item * of.item_stride + origin) * element_bytes;
    };
    visit(Share{parameters, team, team.rank(), row.blocks * row_vectors, query % block, row.first_mask_id,
                start(parameters.in), start(parameters.gradient), start(parameters.out)});
  }
}

__forceinline__ void run_forward(Share share) {
  __shared__ float maxima[softmax_threads];
  __shared__ float sums[softmax_threads];

  // Halves cannot overflow when they are subtracted, and the maximum starts finite so that no infinities are.
  float maximum = -0x1.fffffep127F;
  const auto weight = [&](float score) {
    constexpr float twice_log2_e = 2.8853900817779268F;
    return ptx::exp2(fmaf(score, 0.5F, -0.5F * maximum) * share.parameters.magnitude * twice_log2_e);
  };
  float sum = 0;
  const auto raise_maximum = [&](float raised) {
    const float before = maximum;
    maximum = raised;
    sum *= weight(before);
  };

  HeldVectors scores;
  const auto load = [&] { share.load_scores(scores); };
  const auto for_each_score = [&](auto visit) {
    share.for_each([&](int slot, u32, u32) { scores[slot].for_each([&](float score, int) { visit(score); }); });
  };
  share.read_passes(load, [&] {
    float raised = maximum;
    for_each_score([&](float score) { raised = fmaxf(raised, score); });
    raise_maximum(raised);
    for_each_score([&](float score) { sum += weight(score); });
  });
  raise_maximum(share.team.reduce(maximum, maxima, [](float left, float right) { return fmaxf(left, right); }));
  const float inverse = ptx::reciprocal(share.team.sum(sum, sums));
  share.write_passes(load, [&](int slot) {
    return scores[slot].map([&](float score, int) {
      const float numerator = weight(score);
      return numerator == 0 ? 0 : numerator * inverse;
    });
  });
}

/// A dead pair's weight is 0, so skipping such weights does the work of the masks.
__forceinline__ void run_backward(Share share) {
  __shared__ float sums[softmax_threads];
  __syncthreads();  // The group before may still be reading `sums`.

  HeldVectors weights;
  HeldVectors gradients;
  const auto load = [&] {
    share.load(weights, share.in);
    share.load(gradients, share.gradient);
  };
  float mean = 0;
  share.read_passes(load, [&] {
    share.for_each([&](int slot, u32, u32) {
      weights[slot].for_each([&](float weight, int index) {
        if (weight != 0) mean += weight * gradients[slot][index];
      });
    });
  });
  mean = share.team.sum(mean, sums);
  const float scale = share.parameters.sign * share.parameters.magnitude;
  share.write_passes(load, [&](int slot) {
    return weights[slot].map(
        [&](float weight, int index) { return weight == 0 ? 0 : weight * (gradients[slot][index] - mean) * scale; });
  });
}

}  // namespace

extern "C" __global__ __launch_bounds__(softmax_threads,
                                        4) void softmax(const __grid_constant__ SoftmaxParameters parameters) {
  for_each_share(parameters, [](const Share& share) { run_forward(share); });
}

/// It holds twice as much, so half as many thread blocks keep as many bytes in flight.
extern "C" __global__ __launch_bounds__(softmax_threads,
                                        2) void softmax_backward(const __grid_constant__ SoftmaxParameters parameters) {
  for_each_share(parameters, [](const Share& share) { run_backward(share); });
}

}  // namespace ziggs
