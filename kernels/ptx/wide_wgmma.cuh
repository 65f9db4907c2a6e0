// The widest `wgmma`, with both operands in shared memory.
#pragma once

#include "kernels/ptx/tensor_core.cuh"

namespace ziggs::ptx {

/// Starts sums (64 x 256) = or += a (64 x 16) times b (16 x 256), across a warpgroup. The panels hold the rows of a and
/// the columns of b, or the reverse for one that is transposed.
template <bool a_transposed, bool b_transposed>
__forceinline__ void wide_wgmma(float* sums, u64 a, u64 b, bool add) {
  // clang-format off
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %130, 0;"
      " wgmma.mma_async.sync.aligned.m64n256k16.f32." ZIGGS_ELEMENT "." ZIGGS_ELEMENT " {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
      "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
      "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
      "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
      "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127},"
      " %128, %129, p, 1, 1, %131, %132;}"
      : ZIGGS_SUMS_128("+f", sums), ZIGGS_SUMS_128("+f", sums + 64)
      : "l"(a), "l"(b), "r"(u32{add}), "n"(int{a_transposed}), "n"(int{b_transposed}));
  // clang-format on
}

}  // namespace ziggs::ptx
