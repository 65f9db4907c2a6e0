#include "tools/common/selection.hpp"

#include <array>

namespace ziggs {

void add_score(Command& command, BlockScore& score) {
  static constexpr std::array<std::string_view, 2> names{"mean", "min-max"};
  command.option("--score", "mean|min-max",
                 concat("How selection scores (default: ", names.at(static_cast<size_t>(score)), ")"),
                 [&](const std::string& text) { score = parse_choice<BlockScore>(text, names); });
}

void add_selection_options(Command& command, SelectionOptions& options) {
  add_size(command, "--block", "Tokens in a block (default: 64)", options.block);
  add_size(command, "-k,--keep", "The most blocks to keep in a block row", options.top_k);
  command.option("--mass", "SHARE", "Stop at this share of the softmax of the scores",
                 [&](const std::string& text) { options.mass = parse_positive(text); });
  add_score(command, options.score);
  add_size(command, "--sink-blocks", "Force the first so many blocks (default: 1)", options.sink_blocks, 0);
  add_size(command, "--local-blocks", "Force the queries' own blocks, and more on either side (default: 1)",
           options.local_blocks, 0);
  add_size(command, "--shortlist", "Score in 8 bits first, and rank so many blocks in full", options.shortlist);
  command.flag("--causal", "Score only the keys before each block of queries", [&] { options.causal = true; });
  command.flag("--look-ahead", "Score a causal block row by its own queries, as suits a prompt",
               [&] { options.look_ahead = true; });
  command.flag("--share-heads", "One selection for each key/value head", [&] { options.share_heads = true; });
}

void check_budget(std::string_view flag, const SelectionOptions& options) {
  if (!options.top_k && !options.mass) refuse(flag, " needs --keep or --mass.");
}

}  // namespace ziggs
