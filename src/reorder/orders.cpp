#include "reorder/orders.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "reorder/nearest.hpp"

namespace ziggs {
namespace {

/// The rows of a consumer of the tile engine.
constexpr size_t tile_tokens = 64;
constexpr size_t linking_hashes = 8;
constexpr size_t voter_count = 64;

/// Equal groups of tokens. `tokens` lists each group's in turn, and then those that are in none.
struct Groups {
  std::vector<Footprint> footprints;
  TokenOrder tokens;
  size_t size = 1;

  /// The lowest of its tokens.
  [[nodiscard]] int64_t lead(uint32_t group) const { return tokens[group * size]; }
  void append_tokens(uint32_t group, TokenOrder& order) const {
    order.append_range(std::span(tokens).subspan(group * size, size));
  }
  void append_ungrouped(TokenOrder& order) const {
    order.append_range(std::span(tokens).subspan(footprints.size() * size));
  }
};

/// Gives each group a partner that is like it.
class Pairing {
 public:
  explicit Pairing(const Groups& groups)
      : groups_(groups), left_(groups.footprints), partners_(groups.footprints.size()) {
    for (uint32_t group = 0; group < partners_.size(); ++group) by_lead_[groups_.lead(group)] = group;
  }

  /// An odd group is its own partner.
  std::vector<uint32_t> run() && {
    pair_at_one_step();
    // Sweeping in the order given leaves few holes behind.
    for (uint32_t group = 0; group < partners_.size(); ++group) {
      if (!left_.is_taken(group)) pair(group, left_.nearest(group).value_or(group));
    }
    return std::move(partners_);
  }

 private:
  void pair(uint32_t first, uint32_t second) {
    left_.take(first);
    if (second != first) left_.take(second);
    partners_[first] = second;
    partners_[second] = first;
  }

  /// The group whose lead is `step` tokens on, if it is free and within `reach`.
  std::optional<uint32_t> stepped(uint32_t group, int64_t step, int reach) {
    const auto found = by_lead_.find(groups_.lead(group) + step);
    if (found == by_lead_.end() || left_.is_taken(found->second) || left_.distance(group, found->second) > reach) {
      return std::nullopt;
    }
    return found->second;
  }

  /// Where groups choose for themselves, one odd choice at the edge of a grid shifts all that follow, and the tiles
  /// come out ragged. So a sample elects one step, and every group that finds a close partner there takes it.
  void pair_at_one_step() {
    if (partners_.size() < 2) return;
    std::mt19937_64 random;
    std::vector<uint32_t> voters;
    std::vector<int> distances;
    std::map<int64_t, int64_t> loss_of_step;
    while (voters.size() < voter_count) {
      const uint32_t voter = voters.emplace_back(random() % partners_.size());
      const uint32_t nearest = left_.nearest(voter).value();
      distances.push_back(left_.distance(voter, nearest));
      loss_of_step[std::abs(groups_.lead(nearest) - groups_.lead(voter))] = 0;
    }
    std::ranges::sort(distances);
    const int reach = distances[voter_count * 7 / 8] * 3 / 2;
    for (const uint32_t voter : voters) {
      for (auto& [step, loss] : loss_of_step) {
        const auto partner = stepped(voter, step, reach);
        loss += partner ? left_.distance(voter, *partner) : reach + 1;
      }
    }
    const int64_t step =
        std::ranges::min_element(loss_of_step, {}, [](const auto& each) { return each.second; })->first;
    for (const auto& [token, group] : by_lead_) {
      if (left_.is_taken(group)) continue;
      if (const auto partner = stepped(group, step, reach)) pair(group, *partner);
    }
  }

  const Groups& groups_;
  NearestFootprints left_;
  std::vector<uint32_t> partners_;
  std::map<int64_t, uint32_t> by_lead_;
};

/// An odd group goes last, so that the others stay aligned.
Groups paired(Groups groups) {
  const std::vector<uint32_t> partners = Pairing(groups).run();
  Groups pairs{.size = 2 * groups.size};
  TokenOrder odd;
  for (uint32_t group = 0; group < partners.size(); ++group) {
    const uint32_t partner = partners[group];
    if (partner == group) groups.append_tokens(group, odd);
    if (partner <= group) continue;
    const bool leads = groups.lead(group) < groups.lead(partner);
    groups.append_tokens(leads ? group : partner, pairs.tokens);
    groups.append_tokens(leads ? partner : group, pairs.tokens);
    pairs.footprints.push_back(unite(groups.footprints[group], groups.footprints[partner]));
    groups.footprints[group] = groups.footprints[partner] = {};
  }
  pairs.tokens.append_range(odd);
  groups.append_ungrouped(pairs.tokens);
  return pairs;
}

/// For each footprint, the first of those that it is linked to by shared columns. Equal hashes show such links.
std::vector<uint32_t> families_of(std::span<const Footprint> footprints) {
  std::vector<uint32_t> family(footprints.size());
  std::ranges::iota(family, 0);
  const auto root = [&](uint32_t item) {
    while (family[item] != item) item = family[item] = family[family[item]];
    return item;
  };
  for (size_t hash = 0; hash < linking_hashes; ++hash) {
    std::map<float, uint32_t> first_with;
    for (uint32_t item = 0; item < family.size(); ++item) {
      const auto [low, high] =
          std::minmax({root(item), root(first_with.try_emplace(footprints[item].hashes[hash], item).first->second)});
      family[high] = low;
    }
  }
  for (uint32_t item = 0; item < family.size(); ++item) family[item] = root(item);
  return family;
}

/// A chain sees only some of a token's neighbours, so it zigzags and leaves stragglers. This brings each family
/// together, in the order given where that runs more smoothly.
void smooth(std::vector<uint32_t>& chain, std::span<const Footprint> footprints, NearestFootprints& nearest) {
  const auto length = [&](std::span<const uint32_t> path) {
    int64_t sum = 0;
    for (size_t at = 1; at < path.size(); ++at) sum += nearest.distance(path[at - 1], path[at]);
    return sum;
  };
  const std::vector<uint32_t> family = families_of(footprints);
  std::map<uint32_t, std::vector<uint32_t>> members;
  for (const uint32_t item : chain) members[family[item]].push_back(item);
  chain.clear();
  for (const auto& [first, path] : members) {
    std::vector<uint32_t> sorted = path;
    std::ranges::sort(sorted);
    chain.append_range(length(sorted) < length(path) ? sorted : path);
  }
}

TokenOrder chained(const Groups& groups) {
  NearestFootprints left(groups.footprints);
  std::vector<uint32_t> chain;
  for (std::optional<uint32_t> group = 0; group && !groups.footprints.empty(); group = left.nearest(*group)) {
    left.take(chain.emplace_back(*group));
  }
  if (groups.size == 1) smooth(chain, groups.footprints, left);
  TokenOrder order;
  for (const uint32_t group : chain) groups.append_tokens(group, order);
  groups.append_ungrouped(order);
  return order;
}

}  // namespace

TokenOrder order_queries(const Mask& mask, std::span<const int64_t> queries, Layout layout, Grain grain) {
  Groups groups{footprints_of(mask, queries, grain), {queries.begin(), queries.end()}};
  while (layout == Layout::tiles && groups.size < tile_tokens) groups = paired(std::move(groups));
  return chained(groups);
}

TokenOrder compose(std::span<const int64_t> tokens, std::span<const int64_t> positions) {
  TokenOrder order;
  for (const int64_t position : positions) order.push_back(tokens[position]);
  return order;
}

}  // namespace ziggs
