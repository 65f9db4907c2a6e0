#include "schedule/validate.hpp"

#include <algorithm>
#include <bit>

#include "schedule/pools.hpp"
#include "support/math.hpp"
#include "support/text.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

void require(bool condition, const char* fault) {
  if (!condition) refuse("the program is malformed: ", fault, ".");
}

void validate_recipe(Operation operation, const Recipe& recipe, const Problem& problem) {
  if (const auto reason = why_malformed(operation, recipe.kernel, problem)) require(false, reason->c_str());
  require(recipe.unit >= piece_tokens && recipe.unit <= largest_unit &&
              std::has_single_bit(static_cast<unsigned>(recipe.unit)),
          "its unit is not 16, 32, 64 or 128 tokens");
  require(recipe.unit >= least_unit(operation, recipe.kernel), "its unit is too small for its kernel");
  require(recipe.pooled_heads >= 1 && recipe.pooled_heads <= max_pooled_heads &&
              problem.head_group() % recipe.pooled_heads == 0,
          "it pools heads that do not share a key/value head");
}

void validate_jobs(const Task& task, const Recipe& recipe, const MaskShape& shape) {
  const int64_t rows = ceil_div(shape.queries, recipe.row_tokens());
  require(!task.jobs.empty() && task.jobs.size() <= max_task_jobs, "a task has no jobs, or too many");
  require(std::ranges::is_sorted(task.jobs, {}, &Job::start) && task.jobs.back().start <= task.users.size(),
          "a task's jobs start out of order");
  for (const Job& job : task.jobs) {
    require(job.consumer < static_cast<uint32_t>(recipe.kernel.consumers), "a job names a consumer that is not there");
    require(!job.segments.empty() && std::ssize(job.segments) <= recipe.rows_per_job(),
            "a job has no rows, or too many");
    for (const Segment& segment : job.segments) {
      require(segment.head < static_cast<uint32_t>(recipe.pooled_heads) && segment.row < rows,
              "a job names a row outside the mask");
    }
  }
}

void validate_loads(const Task& task, const Recipe& recipe, const MaskShape& shape) {
  const int64_t columns = ceil_div(shape.keys, recipe.column_tokens());
  require(task.columns.size() == task.users.size() * recipe.columns_per_load(), "a task's loads are not whole");
  require(std::ranges::all_of(task.columns, [&](uint32_t column) { return column < columns || column == no_column; }),
          "a load names a column outside the mask");

  uint64_t started = 0;
  uint64_t replaced = 0;
  std::vector<uint64_t> job_of_consumer(recipe.kernel.consumers);
  size_t next_job = 0;
  for (size_t load = 0; load < task.users.size(); ++load) {
    for (; next_job < task.jobs.size() && task.jobs[next_job].start == load; ++next_job) {
      uint64_t& current = job_of_consumer[task.jobs[next_job].consumer];
      replaced |= current;
      current = uint64_t{1} << next_job;
      started |= current;
    }
    const uint64_t users = task.users[load];
    require(static_cast<size_t>(std::bit_width(users)) <= task.jobs.size(), "a load names a job that is not there");
    require((users & started) != 0, "a load has no user that has started");
    require((users & replaced) == 0, "a job uses a load after its consumer has moved on");
    for_each_bit(users & ~started, [&](int job) {
      require(task.jobs[job].start - load < static_cast<size_t>(recipe.kernel.slots),
              "a job uses a load that has left the ring");
    });
  }
}

}  // namespace

void validate_program(const Program& program, const MaskShape& shape) {
  check_problem(program.operation, program.problem, shape);
  require(program.problem.streamed_heads >= 1 &&
              (program.operation != Operation::backward_keys || program.problem.head_group() == 1),
          "its heads do not fit its operation");
  require(program.parts.empty() || program.operation != Operation::linear, "a linear layer cannot reorder its rows");
  const Recipe& recipe = program.recipe;
  validate_recipe(program.operation, recipe, program.problem);
  require(std::ssize(program.sheet_of_pool) == Pools(shape, recipe.pooled_heads).count(),
          "its pools are not those of the mask");

  std::vector<bool> used(program.sheets.size());
  for (const uint32_t sheet : program.sheet_of_pool) {
    require(sheet < used.size(), "a pool names a sheet that is not there");
    used[sheet] = true;
  }
  require(!std::ranges::contains(used, false), "a sheet serves no pool");

  for (const Sheet& sheet : program.sheets) {
    int64_t segments = 0;
    for (const Task& task : sheet.tasks) {
      validate_jobs(task, recipe, shape);
      validate_loads(task, recipe, shape);
      for (const Job& job : task.jobs) segments += std::ssize(job.segments);
    }
    require(segments >= ceil_div(shape.queries, recipe.row_tokens()) * recipe.pooled_heads, "a row is in no job");
  }
}

}  // namespace ziggs
