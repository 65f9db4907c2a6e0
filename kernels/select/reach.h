// The blocks of keys that a block row sees, scores and must keep. The host and the device both include this file.
#pragma once

#include "kernels/records.h"

namespace ziggs {

struct ReachRule {
  i64 block;
  i64 sink_blocks;
  i64 local_blocks;
  bool causal;
  bool pools_past = false;

  /// The queries that score for a block row's own. With `pools_past` they are as many as a block, up to its first.
  template <class Index>
  constexpr void pool(Index& begin, Index& end) const {
    if (!pools_past) return;
    end = begin + 1;
    begin = end > block ? end - block : 0;
  }
};

struct Reach {
  i64 visible = 0;  ///< Its queries see keys of this many blocks, from the first.
  i64 scored = 0;   ///< It may read this many, from the first. The other visible ones are local.
  i64 sinks = 0;
  i64 local_begin = 0;  ///< The local blocks start after the sinks.
  i64 local_end = 0;

  constexpr Reach() = default;
  /// For queries at the key positions from `begin` to before `end`, which may lie in several blocks, or outside the
  /// keys.
  constexpr Reach(const ReachRule& rule, i64 begin, i64 end, i64 blocks) {
    const auto block_of = [&](i64 position) {
      return (position < 0 ? position - rule.block + 1 : position) / rule.block;
    };
    const auto clamp = [](i64 value, i64 least, i64 most) {
      return value < least ? least : value > most ? most : value;
    };
    const i64 first = block_of(begin);
    const i64 last = block_of(end - 1);
    visible = rule.causal ? clamp(last + 1, 0, blocks) : blocks;
    scored = rule.causal ? clamp(first, 0, blocks) : blocks;
    sinks = clamp(rule.sink_blocks, 0, visible);
    if (rule.local_blocks == 0) return;
    local_begin = clamp(first + 1 - rule.local_blocks, sinks, visible);
    local_end = clamp(last + rule.local_blocks, sinks, visible);
  }

  [[nodiscard]] constexpr i64 forced() const { return sinks + local_end - local_begin; }
  [[nodiscard]] constexpr bool is_forced(i64 column) const {
    return column < sinks || (column >= local_begin && column < local_end);
  }
};

}  // namespace ziggs
