#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "batch/output.hpp"
#include "batch/run.hpp"
#include "io/kernel_file.hpp"

namespace ziggs {

/// Merges output directories into one. The result does not depend on their order. Any thread may call `merge`.
class BatchMerger {
 public:
  /// Takes in the tables and the compiled kernels. Throws InputError before anything is written if a source cannot be
  /// used.
  BatchMerger(const std::vector<std::filesystem::path>& sources, const std::filesystem::path& output);

  /// One for each name that a source has a schedule for.
  [[nodiscard]] std::vector<Input> inputs() const;
  Outcome merge(const Input& input);
  /// Writes the table.
  void finish() { output_.write_table(); }

 private:
  struct Files {
    std::vector<std::filesystem::path> schedules;
    std::multimap<std::string, std::filesystem::path> records;  ///< By `record_label`.
  };

  /// Notes the files, and merges the table into `orders` and the compiled kernels into `kernels`, by file name.
  void add_source(const std::filesystem::path& source, OrderTable& orders, std::map<std::string, Cubin>& kernels);

  OutputDirectory output_;
  std::map<std::string, Files> files_;
};

}  // namespace ziggs
