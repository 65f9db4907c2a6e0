#pragma once

#include <cstdint>

#include "ziggs/mask.hpp"
#include "ziggs/program.hpp"

namespace ziggs {

/// A *pool* is `pooled_heads` neighbouring query heads of one batch item. This maps the pools of the tensors to those
/// of the mask, which `Program::sheet_of_pool` lists, and those to planes.
class Pools {
 public:
  Pools(const MaskShape& shape, int pooled_heads)
      : shape_(shape), pooled_heads_(pooled_heads), per_item_(shape.heads == 1 ? 1 : shape.heads / pooled_heads) {}

  [[nodiscard]] int64_t count() const { return shape_.batch * per_item_; }
  /// The mask's pool that serves a tensor's batch item and query head.
  [[nodiscard]] int64_t of(int64_t item, int64_t head) const {
    return (shape_.batch == 1 ? 0 : item) * per_item_ + (shape_.heads == 1 ? 0 : head / pooled_heads_);
  }
  /// The plane of a segment's `head`.
  [[nodiscard]] int64_t plane(int64_t pool, int64_t pooled_head) const {
    return shape_.heads == 1 ? pool : pool * pooled_heads_ + pooled_head;
  }

 private:
  MaskShape shape_;
  int64_t pooled_heads_;
  int64_t per_item_;
};

inline constexpr int max_pooled_heads = 128;
/// As many as a `Place` can name.
inline constexpr int max_streamed_heads = 256;

}  // namespace ziggs
