// An engine multiplies a warp's strips, which are in registers, by an operand in a slot. Each has:
//
//   read_held            takes the warp's rows from a held load
//   start_scoring        scores = held times the transpose of some panels
//   score_alone          the same with the keys, at once, for a warp that the rest of its consumer does not join
//   start_accumulating   sums += weights times some panels
//   finish               waits for all but the last `pending` products that were started, and names their results
//   output_column        the column of a lane's element of the outputs
//
// The scalar engine may skip the keys whose bit in `live_keys` is clear. For the warp engine, a bit stands for a piece.
#pragma once

#include "kernels/engines/scalar.cuh"
#include "kernels/engines/tile.cuh"
#include "kernels/engines/warp.cuh"

namespace ziggs {

using Engine = EngineOn<shape.cores>;

}  // namespace ziggs
