// The tensor cores' 2:4 products, for the weights' type in the configuration. A step takes 32 bytes of each row of a
// and 64 of each column of b. Sums are int32 for int8 and otherwise fp32, and are passed as their bits.
#pragma once

#include "kernels/ptx/tensor_core.cuh"

#if ZIGGS_WEIGHT == 0
#define ZIGGS_SPARSE_DEPTH "k32"
#define ZIGGS_SPARSE_SUM ".f32"
#define ZIGGS_SPARSE_TYPE ".bf16"
#define ZIGGS_SPARSE_MODES ", 1, 1, 0, 0"
#elif ZIGGS_WEIGHT == 1
#define ZIGGS_SPARSE_DEPTH "k32"
#define ZIGGS_SPARSE_SUM ".f32"
#define ZIGGS_SPARSE_TYPE ".f16"
#define ZIGGS_SPARSE_MODES ", 1, 1, 0, 0"
#elif ZIGGS_WEIGHT == 3
#define ZIGGS_SPARSE_DEPTH "k64"
#define ZIGGS_SPARSE_SUM ".s32"
#define ZIGGS_SPARSE_TYPE ".s8"
#define ZIGGS_SPARSE_MODES ""
#else
#define ZIGGS_SPARSE_DEPTH "k64"
#define ZIGGS_SPARSE_SUM ".f32"
#define ZIGGS_SPARSE_TYPE ".e4m3"
#define ZIGGS_SPARSE_MODES ", 1, 1"
#endif
#define ZIGGS_SPARSE_TYPES ZIGGS_SPARSE_SUM ZIGGS_SPARSE_TYPE ZIGGS_SPARSE_TYPE

namespace ziggs::ptx {

/// sums (16 x 8) += a times b. In 16 bits, `pair` says which two lanes of each quad hold the step's positions.
template <int pair>
__forceinline__ void sparse_mma(u32* sums, const u32* a, const u32* b, u32 positions) {
  asm("mma.sp::ordered_metadata.sync.aligned.m16n8" ZIGGS_SPARSE_DEPTH ".row.col" ZIGGS_SPARSE_TYPES ZIGGS_SPARSE_SUM
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, %13;"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(positions),
        "n"(pair));
}

/// Like `describe_panels`, for swizzled rows of 64 bytes.
__forceinline__ u64 describe_half_panels(u32 address) {
  constexpr u64 swizzle_64 = u64{2} << 62;
  constexpr u64 eight_rows = u64{8 * 64 / 16} << 32;
  return swizzle_64 | eight_rows | (address & 0x3ffff) / 16;
}

// clang-format off
#define ZIGGS_NAMES_176 ZIGGS_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
                                        ", %80, %81, %82, %83, %84, %85, %86, %87"
#define ZIGGS_NAMES_192 ZIGGS_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define ZIGGS_SUMS_176(c, s) ZIGGS_SUMS_128(c, s), ZIGGS_SUMS_48(c, (s) + 64)
#define ZIGGS_SUMS_192(c, s) ZIGGS_SUMS_128(c, s), ZIGGS_SUMS_64(c, (s) + 64)
#define ZIGGS_SPARSE_WGMMA(width, adds, inputs)                                                                  \
  if constexpr (columns == width)                                                                                \
    asm volatile("{.reg .pred p; setp.ne.u32 p, " adds ", 0; wgmma.mma_async.sp.sync.aligned.m64n" #width        \
                 ZIGGS_SPARSE_DEPTH ZIGGS_SPARSE_TYPES " {" ZIGGS_NAMES_##width "}, " inputs ", p"               \
                 ZIGGS_SPARSE_MODES ";}"                                                                         \
                 : ZIGGS_SUMS_##width("+r", sums)                                                                \
                 : "r"(u32{add}), "l"(a), "l"(b), "r"(positions), "n"(pair))
// clang-format on

/// Starts sums (64 x columns) = or += a times b, across a warpgroup. Positions lie as for `sparse_mma`.
template <int columns, int pair>
__forceinline__ void sparse_wgmma(u32* sums, u64 a, u64 b, u32 positions, bool add) {
  ZIGGS_SPARSE_WGMMA(16, "%8", "%9, %10, %11, %12");
  else ZIGGS_SPARSE_WGMMA(64, "%32", "%33, %34, %35, %36");
  else ZIGGS_SPARSE_WGMMA(128, "%64", "%65, %66, %67, %68");
  else ZIGGS_SPARSE_WGMMA(176, "%88", "%89, %90, %91, %92");
  else ZIGGS_SPARSE_WGMMA(192, "%96", "%97, %98, %99, %100");
  else static_assert(!hopper || columns == 0, "There is no wrapper for this width.");
}

}  // namespace ziggs::ptx
