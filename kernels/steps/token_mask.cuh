// A lane's bits of a step's token mask.
#pragma once

#include "kernels/engines/fragments.cuh"

namespace ziggs {

class TokenMask {
 public:
  /// Starts to read the mask, if the step has one.
  __forceinline__ TokenMask(const u32* masks, Entry entry, u32 first_strip) {
    if (entry.token_mask() == 0) return;
    const u32* words = masks + (entry.token_mask() - 1) * token_mask_words(shape) +
                       first_strip * shape.mask_words() * 32 + ptx::lane();
#pragma unroll
    for (int word = 0; word < strips * shape.mask_words(); ++word) words_[word] = __ldg(words + word * 32);
  }

  __forceinline__ bool live(int strip, int element) const {
    return (words_[strip * shape.mask_words() + element / 32] >> element % 32 & 1) != 0;
  }

  /// Overwrites the scores of dead pairs, whatever they hold.
  __forceinline__ void fill_dead(Scores (&scores)[strips], float value) const {
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
#pragma unroll
      for (int element = 0; element < 8 * shape.key_pieces(); ++element) {
        if (!live(strip, element)) scores[strip][element] = value;
      }
    }
  }

  /// The same for a step of attention, which has no token mask if its live pieces are all full.
  __forceinline__ void fill_dead(Scores (&scores)[strips], float value, Entry entry, u32 first_strip) const {
    if (entry.token_mask() != 0) return fill_dead(scores, value);
    const u32 live_pieces = entry.payload >> 8 * first_strip;
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
#pragma unroll
      for (int element = 0; element < 8 * shape.key_pieces(); ++element) {
        if ((live_pieces >> (8 * strip + element / 8) & 1) == 0) scores[strip][element] = value;
      }
    }
  }

  /// A bit for each key that any of the warp's rows uses. Only the scalar engine gains by skipping the others, and only
  /// where blocks are small.
  __forceinline__ u32 live_keys() const {
    if constexpr (shape.cores != Cores::scalar || !shape.listed) return ~0U;
    u32 keys = 0;
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
#pragma unroll
      for (int eighth = 0; eighth < shape.keys / 8; ++eighth) {
        const u32 bits = words_[strip * shape.mask_words()] >> 4 * eighth;
        keys |= ((bits | bits >> 2) & 3) << 8 * eighth;
      }
    }
    return __reduce_or_sync(ptx::all_lanes, keys << fragment_column(ptx::lane(), 0));
  }

 private:
  u32 words_[strips * shape.mask_words()];
};

/// Attention's token mask. Reading it ahead hides the wait, but costs every step some instructions. That pays with
/// gathered tokens, where most steps have a mask, and in the long steps of the tile engine's backward pass.
class StepMask {
 public:
  __forceinline__ StepMask(const u32* masks, Entry entry, u32 first_strip)
      : masks_(masks),
        entry_(entry),
        first_strip_(first_strip),
        ahead_(masks, reads_ahead ? entry : Entry{}, first_strip) {}

  __forceinline__ void fill_dead(Scores (&scores)[strips], float value) const {
    if (!entry_.masked()) return;
    (reads_ahead ? ahead_ : TokenMask(masks_, entry_, first_strip_)).fill_dead(scores, value, entry_, first_strip_);
  }

 private:
  static constexpr bool reads_ahead = shape.gathers || shape.parks();
  const u32* masks_;
  Entry entry_;
  u32 first_strip_;
  TokenMask ahead_;
};

}  // namespace ziggs
