// The tensor cores. Both instructions take A from registers in the same layout, and accumulate in the same layout.
#pragma once

#include "config.h"
#include "kernels/records.h"

namespace ziggs::ptx {

/// sums (16 x 8) += a (16 x 16) times b (16 x 8).
__forceinline__ void mma(float* sums, const u32* a, const u32* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32." ZIGGS_ELEMENT "." ZIGGS_ELEMENT
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/// Transposes an 8 x 8 matrix of which each lane has a pair.
__forceinline__ u32 transpose(u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// Describes an operand in swizzled panels to `wgmma`. Adding bytes / 16 to the result moves its start.
__forceinline__ u64 describe_panels(u32 address, u32 panel_bytes) {
  constexpr u64 swizzle_128 = u64{1} << 62;
  constexpr u64 eight_rows = u64{8 * panel_row_bytes / 16} << 32;
  return swizzle_128 | eight_rows | (panel_bytes / 16 << 16) | (address & 0x3ffff) / 16;
}

// clang-format off
#define ZIGGS_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define ZIGGS_NAMES_32 ZIGGS_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define ZIGGS_NAMES_48 ZIGGS_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define ZIGGS_NAMES_64 ZIGGS_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define ZIGGS_NAMES_128 ZIGGS_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
                                       ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define ZIGGS_SUMS_16(c, s) c((s)[0]), c((s)[1]), c((s)[2]), c((s)[3]), c((s)[4]), c((s)[5]), c((s)[6]), c((s)[7])
#define ZIGGS_SUMS_32(c, s) ZIGGS_SUMS_16(c, s), ZIGGS_SUMS_16(c, (s) + 8)
#define ZIGGS_SUMS_48(c, s) ZIGGS_SUMS_32(c, s), ZIGGS_SUMS_16(c, (s) + 16)
#define ZIGGS_SUMS_64(c, s) ZIGGS_SUMS_32(c, s), ZIGGS_SUMS_32(c, (s) + 16)
#define ZIGGS_SUMS_128(c, s) ZIGGS_SUMS_64(c, s), ZIGGS_SUMS_64(c, (s) + 32)
#define ZIGGS_WGMMA_AS(n, c, inputs, ...)                                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." ZIGGS_ELEMENT "." ZIGGS_ELEMENT   \
               " {" ZIGGS_NAMES_##n "}, " inputs ";"                                               \
               : ZIGGS_SUMS_##n(c, sums)                                                           \
               : __VA_ARGS__, "l"(b), "n"(int{add}), "n"(int{b_by_rows}))
#define ZIGGS_WGMMA_OF(n, inputs, ...)                                             \
  if constexpr (columns == n && add) ZIGGS_WGMMA_AS(n, "+f", inputs, __VA_ARGS__); \
  if constexpr (columns == n && !add) ZIGGS_WGMMA_AS(n, "=f", inputs, __VA_ARGS__)
#define ZIGGS_WGMMA(n, inputs) ZIGGS_WGMMA_OF(n, inputs, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))
// clang-format on

/// Starts sums (64 x columns) = or += a (64 x 16) times b (16 x columns), across a warpgroup. The panels of b hold its
/// rows if `b_by_rows`, and otherwise its columns.
template <int columns, bool add, bool b_by_rows>
__forceinline__ void wgmma(float* sums, const u32* a, u64 b) {
  static_assert(columns == 128 || (columns <= 64 && columns % 16 == 0));
  ZIGGS_WGMMA(16, "{%8, %9, %10, %11}, %12, %13, 1, 1, %14");
  ZIGGS_WGMMA(32, "{%16, %17, %18, %19}, %20, %21, 1, 1, %22");
  ZIGGS_WGMMA(48, "{%24, %25, %26, %27}, %28, %29, 1, 1, %30");
  ZIGGS_WGMMA(64, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38");
  ZIGGS_WGMMA(128, "{%64, %65, %66, %67}, %68, %69, 1, 1, %70");
}

/// The same, with the rows of a in panels.
template <int columns, bool add, bool b_by_rows>
__forceinline__ void wgmma(float* sums, u64 a, u64 b) {
  static_assert(columns == 32 || columns == 64 || columns == 128);
  ZIGGS_WGMMA_OF(32, "%16, %17, %18, 1, 1, 0, %19", "l"(a));
  ZIGGS_WGMMA_OF(64, "%32, %33, %34, 1, 1, 0, %35", "l"(a));
  ZIGGS_WGMMA_OF(128, "%64, %65, %66, 1, 1, 0, %67", "l"(a));
}

/// Keeps the compiler from moving accesses to these registers across a `wgmma` fence or wait.
template <int count>
__forceinline__ void pin(float (&registers)[count]) {
#pragma unroll
  for (int index = 0; index < count; ++index) asm volatile("" : "+f"(registers[index])::"memory");
}

template <int count>
__forceinline__ void pin(u32 (&registers)[count]) {
#pragma unroll
  for (int index = 0; index < count; ++index) asm volatile("" : "+r"(registers[index])::"memory");
}

__forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Waits for all committed groups but the latest few.
template <int pending = 0>
__forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

}  // namespace ziggs::ptx
