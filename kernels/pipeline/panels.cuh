// How operands lie in shared memory.
#pragma once

#include "config.h"
#include "kernels/records.h"

namespace ziggs {

/// `rows` rows of `dim` elements, cut across into panels of `row_bytes`.
struct Panels {
  int offset;
  int rows;
  int dim;
  int row_bytes = panel_row_bytes;

  constexpr int count() const { return (dim * element_bytes + row_bytes - 1) / row_bytes; }
  constexpr int panel_bytes() const { return rows * row_bytes; }
  constexpr int bytes() const { return count() * panel_bytes(); }

  constexpr u32 swizzled(u32 row, u32 chunk) const { return ziggs::swizzled(row, chunk, row_bytes); }

  /// Moves the address of a chunk in the first panel along its row, by bytes whose bits are clear in the chunk's own
  /// offset. Panels are aligned to whole rows, so the swizzle need not be undone first.
  constexpr u32 along(u32 address, int bytes) const {
    return (address ^ bytes % row_bytes) + offset + bytes / row_bytes * panel_bytes();
  }
};

/// The token in a row or a column of the program.
__forceinline__ u32 token_at(const u32* order, u32 strip, u32 row) {
  return shape.gathers ? __ldg(order + (strip * 16 + row)) : strip * 16 + row;
}

constexpr u32 strip_bytes = 16 * panel_row_bytes;

constexpr Panels held_panels{0, shape.rows, shape.head_dim};
constexpr Panels held_value_panels{held_panels.bytes(), shape.rows, shape.backward() ? shape.value_dim : 0};
constexpr Panels key_panels{0, shape.keys, shape.head_dim};
constexpr Panels value_panels = shape.dense_transposed
                                    ? Panels{0, shape.value_dim, shape.keys, (shape.keys * element_bytes)}
                                    : Panels{shape.key_bytes(), shape.keys, shape.value_dim};

}  // namespace ziggs
