#include "decode/launch.hpp"

#include <algorithm>
#include <array>

#include "support/math.hpp"

namespace ziggs {
namespace {

constexpr std::string_view entry_tag = "DECO";
constexpr std::array stage_counts{2, 3, 4};
constexpr int most_splits = 256;
/// The driver's share of each thread block's shared memory, and the kernel's own variables.
constexpr int block_overhead_bytes = 1024 + 128;
/// Where requests may differ much in their work, there are splits for so many times the warps that the GPU holds.
constexpr int uneven_waves = 4;

DecodeLaunch launch_of(int64_t splits, int stages, const DecodeWork& work, int64_t least_steps) {
  splits = std::clamp<int64_t>(std::min(splits, work.steps / least_steps), 1, most_splits);
  return {static_cast<int>(splits), stages, std::clamp(static_cast<int>(splits) / 4, 1, most_merge_warps)};
}

}  // namespace

DecodeWork decode_work(const DecodeArguments& arguments) {
  const auto [pages, kv_heads, page, dim] = arguments.k.shape;
  const Requests& requests = arguments.requests;
  const int64_t rows = ceil_div(arguments.q.shape[2], requests.count) * (arguments.q.shape[1] / kv_heads);
  const bool selected = arguments.selection != nullptr && arguments.dense == nullptr;
  return {requests.count * kv_heads * ceil_div(rows, decode_side),
          (selected ? arguments.selection_width : requests.table_width) * page / decode_side, selected};
}

std::string name_of(const DecodeLaunch& launch) {
  return concat(launch.splits, launch.splits == 1 ? " split, " : " splits, ", launch.stages, " stages");
}

KernelShape decode_shape(const DecodeProblem& problem, int stages) {
  return {.step = StepKind::attention,
          .cores = Cores::warp,
          .consumers = 1,
          .warps = 1,
          .rows = decode_side,
          .keys = decode_side,
          .slots = stages,
          .head_dim = problem.head_dim,
          .value_dim = problem.value_dim,
          .width = problem.value_dim,
          .element_bytes = 2};
}

/// It counts only as many as load a multiprocessor's four schedulers evenly.
int64_t DecodePlanner::resident_warps(int stages) const {
  const KernelShape shape = decode_shape(problem_, stages);
  const int64_t warps =
      std::min(target_.smem_bytes / (decode_smem_bytes(shape, problem_.fp8_pages) + block_overhead_bytes),
               most_decode_warps(shape));
  return (warps < 4 ? warps : warps / 4 * 4) * target_.multiprocessors;
}

DecodeLaunch DecodePlanner::choose(const DecodeWork& work, std::span<const TunedDecode> tuned) const {
  const TunedDecode* nearest = nullptr;
  const auto distance = [&](const TunedDecode& entry) { return std::abs(entry.work.steps - work.steps); };
  for (const TunedDecode& entry : tuned) {
    const bool alike = entry.work.tiles == work.tiles && entry.work.selected == work.selected &&
                       distance(entry) <= std::min(entry.work.steps, work.steps);
    if (alike && (nearest == nullptr || distance(entry) < distance(*nearest))) nearest = &entry;
  }
  if (nearest != nullptr) return nearest->launch;
  const int stages = DecodeLaunch().stages;
  const int64_t warps = resident_warps(stages);
  const int waves = work.selected && 2 * work.tiles <= warps ? 1 : uneven_waves;
  return launch_of(waves * warps / work.tiles, stages, work, least_split_steps);
}

std::vector<DecodeLaunch> DecodePlanner::choices(const DecodeWork& work) const {
  std::vector<DecodeLaunch> all{choose(work)};
  for (const int stages : stage_counts) {
    for (const int quarter_waves : {1, 2, 3, 4, 6, 8, 12, 16, 32}) {
      const DecodeLaunch launch = launch_of(quarter_waves * resident_warps(stages) / 4 / work.tiles, stages, work, 2);
      if (!std::ranges::contains(all, launch)) all.push_back(launch);
    }
  }
  return all;
}

/// bf16 and fp16 take equally long, so they share their entries.
std::string DecodePlanner::key() const {
  return choice_fields({target_.name}, {problem_.fp8_pages, problem_.head_dim, problem_.value_dim});
}

StoredChoice DecodePlanner::to_store(const TunedDecode& tuned) const {
  const auto& [work, launch] = tuned;
  return {entry_tag, key() + choice_fields({}, {work.tiles, work.steps, work.selected}),
          choice_fields({}, {launch.splits, launch.stages, launch.merge_warps})};
}

std::vector<TunedDecode> DecodePlanner::read_tuned(const std::filesystem::path& path) const {
  std::vector<TunedDecode> entries;
  read_choices(path, entry_tag, key(), [&](ByteReader& reader) {
    const auto number = [&] { return static_cast<int>(reader.get(INT32_MAX)); };
    const TunedDecode entry{{number(), number(), number() != 0}, {number(), number(), number()}};
    const auto [splits, stages, merge_warps] = entry.launch;
    if (splits >= 1 && splits <= most_splits && std::ranges::contains(stage_counts, stages) && merge_warps >= 1 &&
        merge_warps <= most_merge_warps) {
      entries.push_back(entry);
    }
  });
  return entries;
}

}  // namespace ziggs
