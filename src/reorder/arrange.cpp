#include "reorder/arrange.hpp"

#include <algorithm>
#include <numeric>

#include "reorder/pieces.hpp"
#include "ziggs/reorder.hpp"

namespace ziggs {
namespace {

constexpr double full_enough = 0.85;
/// Ratios of the tile fill under an order to that as given.
constexpr double least_fill_gain = 1.1;
constexpr double shuffled_gain = 4;

TokenOrder identity(int64_t tokens) {
  TokenOrder order(tokens);
  std::ranges::iota(order, 0);
  return order;
}

TokenOrder where(TokenOrder tokens, const std::vector<bool>& live, bool wanted = true) {
  std::erase_if(tokens, [&](int64_t token) { return live[token] != wanted; });
  return tokens;
}

/// Appends the tokens that have no pair.
TokenOrder completed(TokenOrder order, const std::vector<bool>& live) {
  order.append_range(where(identity(std::ssize(live)), live, false));
  return order;
}

/// A chain that leaves almost no piece dead has found no likeness between tokens, and pairing would find none either.
bool is_noise(const Mask& chained) {
  const MaskShape& shape = chained.shape();
  return 100 * count_pieces(chained) > 99 * shape.planes() * shape.strips() * shape.key_pieces();
}

/// Orders the keys for an order of the queries, and applies both. Gives up as `gather_queries` does.
std::optional<Arranged> with_keys(const Mask& mask, const TokenOrder& queries, Layout layout, bool shared) {
  std::optional<Mask> by_key = gather_queries(mask, queries);
  if (!by_key) return std::nullopt;
  by_key = by_key->transposed();
  std::vector<TokenOrder> orders{queries};
  if (!shared) {
    const std::vector<bool> live = live_queries(*by_key);
    TokenOrder keys = where(identity(mask.shape().keys), live);
    if (mask.shape().queries == mask.shape().keys) {
      std::vector<size_t> place(queries.size());
      for (size_t at = 0; at < queries.size(); ++at) place[queries[at]] = at;
      std::ranges::stable_sort(keys, {}, [&](int64_t key) { return place[key]; });
    }
    // The strips of queries are fixed by now, and keys that the same strips attend belong in one piece.
    orders = {completed(keys, live), completed(order_queries(*by_key, keys, layout, Grain::piece), live)};
  }
  // A chain is there to make some pieces dense. Two structures that are each half gathered could have the better fill.
  const auto merit = [&](const Mask& of) { return layout == Layout::chain ? usual_pairs(of) : tile_fill(of); };
  std::optional<Arranged> best;
  for (const TokenOrder& keys : orders) {
    const std::optional<Mask> gathered = gather_queries(*by_key, keys);
    if (gathered && (!best || merit(*gathered) > merit(best->mask))) best = {*gathered, queries, keys};
  }
  if (best) best->mask = best->mask.transposed();
  return best;
}

}  // namespace

Arranged as_given(const Mask& mask) { return {mask, identity(mask.shape().queries), identity(mask.shape().keys)}; }

bool is_full(const Mask& mask) { return tile_fill(mask) >= full_enough; }

Arrangements arrange(const Arranged& given, bool shared) {
  const Mask& mask = given.mask;
  if (is_full(mask)) return {};
  const std::vector<bool> live = live_queries(mask);
  const auto complete = [&](const TokenOrder& queries, Layout layout) -> std::optional<Arranged> {
    const std::optional<Arranged> found = with_keys(mask, completed(queries, live), layout, shared);
    if (!found) return std::nullopt;
    return Arranged{found->mask, compose(given.queries, found->queries), compose(given.keys, found->keys)};
  };
  const auto gain = [&](const std::optional<Arranged>& found) {
    return found ? tile_fill(found->mask) / tile_fill(mask) : 0;
  };

  const TokenOrder queries = where(identity(mask.shape().queries), live);
  const TokenOrder chain = order_queries(mask, queries, Layout::chain, Grain::token);
  Arrangements found{.chain = complete(chain, Layout::chain)};
  found.fullest = found.chain;
  if (!found.chain || !(is_full(found.chain->mask) || is_noise(found.chain->mask))) {
    // Pairing sweeps the tokens, so it needs an order with some locality. A shuffled mask has only the chain's.
    const TokenOrder& sweep = gain(found.chain) > shuffled_gain ? chain : queries;
    auto tiles = complete(order_queries(mask, sweep, Layout::tiles, Grain::token), Layout::tiles);
    if (gain(tiles) > gain(found.chain)) found.fullest = std::move(tiles);
  }
  if (gain(found.fullest) < least_fill_gain) found.fullest.reset();
  return found;
}

}  // namespace ziggs
