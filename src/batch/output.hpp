#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "schedule/file.hpp"
#include "schedule/table.hpp"

namespace ziggs {

inline constexpr std::string_view schedule_extension = ".zsched";
inline constexpr std::string_view table_extension = ".ztable";
inline constexpr std::string_view record_suffix = ".tune.json";

/// Whether the file is a schedule, a table, a tuning record or a compiled kernel.
bool is_output_file(const std::filesystem::path& path);

/// The GPU, followed by the operation unless that is attention: "h100" or "h100_sddmm".
std::string record_label(const Program& program);

/// The text of NAME.LABEL.tune.json for each label: a JSON object whose "source" is "measured" or "modelled".
using TuneRecords = std::map<std::string, std::string>;

/// A file has one program in each place, and keeps them in this order, so its bytes do not depend on which came first.
inline constexpr auto place_of = [](const StoredProgram& stored) {
  const Program& program = stored.program;
  const Problem& problem = program.problem;
  return std::tuple(program.operation, program.gpu, problem.batch, problem.heads, problem.kv_heads, problem.head_dim,
                    problem.value_dim, problem.dtype, problem.streamed_heads);
};

/// The file's program for this operation, GPU and problem, or null.
const StoredProgram* find_program(const ScheduleFile& file, Operation operation, const std::string& gpu,
                                  const Problem& problem);

/// A directory of schedules, tuning records and one table. Threads and processes may share one: each file is read,
/// merged and replaced under a lock. A file that cannot be read is an InputError, and is never replaced.
class OutputDirectory {
 public:
  /// Reads the table, so that a damaged one stops a run before it starts. Creates nothing.
  explicit OutputDirectory(std::filesystem::path root);

  [[nodiscard]] std::filesystem::path schedule_path(const std::string& name) const;
  [[nodiscard]] std::filesystem::path record_path(const std::string& name, const std::string& label) const;
  [[nodiscard]] std::filesystem::path table_path() const;
  /// Where compiled kernels go. Removes what killed runs left there.
  std::filesystem::path kernel_directory();

  /// The table as it was when the directory was opened, if there was one.
  [[nodiscard]] const std::optional<OrderTable>& initial_table() const { return initial_table_; }
  [[nodiscard]] std::optional<ScheduleFile> read(const std::string& name) const;

  struct Stored {
    bool changed = false;    ///< Whether any file did.
    bool outranked = false;  ///< Whether a program was left out, because the one in its place has a better source.
    int dropped_tuned = 0;   ///< Tuned programs that were for another mask.
    [[nodiscard]] std::vector<std::string> warnings() const;
  };

  /// Merges programs into NAME.zsched, and writes the records. A program replaces the one for its operation, GPU and
  /// problem unless that has a better source, and likewise a record. Another mask's programs and records are dropped.
  Stored store(const std::string& name, ScheduleFile incoming, const TuneRecords& records = {});

  /// The same for one program from the tuner, with its record.
  Stored store(const std::string& name, const Mask& mask, int64_t cell_tokens, const Program& program,
               const std::string& record);

  /// Sets orders aside on disk, so that they outlive a kill though the table is not rewritten for each pattern. Call it
  /// before storing their program.
  void add_orders(const OrderTable& orders);
  /// Merges into orders.ztable all that any run has set aside.
  void write_table();

 private:
  void sweep_once(const std::filesystem::path& directory);

  std::filesystem::path root_;
  std::optional<OrderTable> initial_table_;
  std::mutex swept_mutex_;
  std::set<std::filesystem::path> swept_;
};

}  // namespace ziggs
