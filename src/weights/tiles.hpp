// The ways to cut a GPU's product into tiles, and a model of how long each takes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/weights/parameters.h"
#include "target/target.hpp"
#include "ziggs/weights.hpp"

namespace ziggs {

/// A plan compiles one kernel for each.
std::span<const packed::TileShape> tile_shapes(const Target& target);

struct TileChoice {
  packed::TileShape tile{};
  int pieces = 1;  ///< Of each tile in the last wave.
  bool operator==(const TileChoice&) const = default;
};

/// Such as "256 x 192 in pairs, 3 pieces".
std::string name_of(const TileChoice& choice);

/// For weights of one layout on one GPU. There must be at least one token.
class TilePlanner {
 public:
  TilePlanner(const WeightLayout& layout, Target target);

  /// Any number of pieces will do: it is cut to what the product has room for.
  [[nodiscard]] packed::TileOrder order(const TileChoice& choice, int64_t tokens) const;
  [[nodiscard]] double modelled_us(const TileChoice& choice, int64_t tokens) const;
  /// All that differ in effect.
  [[nodiscard]] std::vector<TileChoice> choices(int64_t tokens) const;
  /// By the model. It allocates nothing.
  [[nodiscard]] TileChoice best_choice(int64_t tokens) const;

 private:
  template <class Visit>
  void for_each_choice(int64_t tokens, Visit visit) const;

  WeightLayout layout_;
  Target target_;
  int64_t slots_;
};

}  // namespace ziggs
