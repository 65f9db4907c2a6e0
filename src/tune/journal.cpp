#include "tune/journal.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iomanip>
#include <sstream>

#include "tune/samples.hpp"

namespace ziggs {

Journal::Journal(std::filesystem::path path)
    : path_(std::move(path)),
      lock_(path_),
      file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0666)) {
  if (file_.get() < 0) fail_to_write(path_);
  const std::string text = read_file(path_);
  // A crash may have left half a line.
  bytes_ = text.rfind('\n') + 1;
  if (::ftruncate(file_.get(), static_cast<off_t>(bytes_)) != 0) fail_to_write(path_);
  std::istringstream lines(text.substr(0, bytes_));
  for (std::string line; std::getline(lines, line);) read_line(line);
}

Journal::~Journal() {
  if (bytes_ == 0) discard();
}

void Journal::read_line(const std::string& line) {
  std::istringstream words(line);
  words.imbue(std::locale::classic());
  std::string event;
  std::string candidate;
  if (!(words >> event >> std::quoted(candidate))) return;
  if (event == "begin") ++histories_[candidate].unfinished_turns;
  if (event == "fault") words >> std::quoted(histories_[candidate].fault);
  if (event != "end") return;
  History& history = histories_[candidate];
  --history.unfinished_turns;
  for (double sample = 0; words >> sample && is_plausible_time(sample);) history.samples_us.push_back(sample);
}

Journal::History Journal::history(const std::string& candidate) const {
  const auto found = histories_.find(candidate);
  return found == histories_.end() ? History{} : found->second;
}

void Journal::begin(const std::string& candidate) {
  bytes_before_turn_ = bytes_;
  append(concat("begin ", std::quoted(candidate), "\n"));
}

void Journal::end(const std::string& candidate, std::span<const double> samples_us) {
  std::string line = concat("end ", std::quoted(candidate));
  for (const double sample : samples_us) line += concat(" ", std::fixed, std::setprecision(3), sample);
  append(line + "\n");
}

void Journal::fault(const std::string& candidate, std::string error) {
  std::ranges::replace(error, '\n', ' ');
  append(concat("fault ", std::quoted(candidate), " ", std::quoted(error), "\n"));
}

void Journal::discard() { ::unlink(path_.c_str()); }

// Nothing is synced. What was written outlives the process, and a loss of power only costs some timing.
void Journal::append(std::string_view line) {
  while (!line.empty()) {
    const ssize_t count = ::write(file_.get(), line.data(), line.size());
    if (count < 0 && errno != EINTR) {
      const std::string cause = last_error();
      // A full disk is not the candidate's fault, so its turn must not stay open.
      if (::ftruncate(file_.get(), static_cast<off_t>(bytes_before_turn_)) == 0) bytes_ = bytes_before_turn_;
      fail_to_write(path_, cause);
    }
    if (count <= 0) continue;
    line.remove_prefix(count);
    bytes_ += count;
  }
}

}  // namespace ziggs
