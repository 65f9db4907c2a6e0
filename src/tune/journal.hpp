#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.hpp"

namespace ziggs {

/// What a search has done on the card, kept in a file so that the next run can go on from it. A candidate's turn is a
/// line when it begins and a line, with its times, when it ends. Each call throws Error if the file cannot be written.
class Journal {
 public:
  /// What earlier runs left of one candidate.
  struct History {
    std::vector<double> samples_us;
    int unfinished_turns = 0;
    std::string fault;  ///< The error with which it spoiled the card, if it did.
  };

  /// Waits for any other run that has this file.
  explicit Journal(std::filesystem::path path);
  /// Removes the file if nothing is in it.
  ~Journal();

  [[nodiscard]] History history(const std::string& candidate) const;
  [[nodiscard]] bool resumes() const { return !histories_.empty(); }

  void begin(const std::string& candidate);
  void end(const std::string& candidate, std::span<const double> samples_us);
  void fault(const std::string& candidate, std::string error);
  /// Removes the file. Call it once the result is stored.
  void discard();

 private:
  void read_line(const std::string& line);
  void append(std::string_view line);

  std::filesystem::path path_;
  FileLock lock_;
  Descriptor file_;
  std::map<std::string, History> histories_;
  size_t bytes_ = 0;
  size_t bytes_before_turn_ = 0;
};

}  // namespace ziggs
