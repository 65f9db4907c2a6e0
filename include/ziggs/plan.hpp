// What the plans of all operations share. Planning may compile and allocate. A run only queues work on the caller's
// stream: it never compiles, allocates or synchronises, so a CUDA graph can capture it. A plan is immutable, so threads
// may share it, and it must outlive any graph that captured it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "ziggs/schedule.hpp"
#include "ziggs/tensor.hpp"

struct CUstream_st;

namespace ziggs {

/// A `cudaStream_t` or `CUstream`.
using Stream = CUstream_st*;

/// Device memory that a run may overwrite, aligned to 16 bytes. Runs that overlap in time each need their own.
struct Workspace {
  void* data = nullptr;
  size_t bytes = 0;
};

/// As a plan's device, the CPU. Its tensors lie in host memory. Its runs take no workspace and no stream, may allocate,
/// and return when they are done. It replays what an H100 would run, and is for tests and small inputs.
inline constexpr int cpu_device = -1;

struct PlanOptions {
  bool strict = false;          ///< Refuse an operation, a problem or a GPU that the schedule has no program for.
  std::optional<int> device;    ///< A GPU's ordinal or `cpu_device`. The calling thread's current GPU, if unset.
  std::filesystem::path table;  ///< A table to look in, besides the one that ships with the library.
};

/// Where a plan's orders came from. `table` means that every one of them was found there.
enum class PlanSource : uint8_t { schedule, table, heuristic };

class CpuProgram;
class GpuProgram;

/// An operation that follows a schedule, ready to run on one device. See ziggs/attention.hpp and ziggs/sparse.hpp.
template <class Arguments>
class Plan {
 public:
  Plan(const Schedule& schedule, const Problem& problem, const PlanOptions& options = {});

  [[nodiscard]] PlanSource source() const { return source_; }

  /// Often 0. Attention's backward pass needs some, as do split rows, and a dense tensor whose rows are not whole,
  /// aligned runs of 16 bytes.
  [[nodiscard]] size_t workspace_bytes(const Arguments& arguments) const;

  /// Throws InputError if a tensor does not fit the plan.
  void run(const Arguments& arguments, Workspace workspace, Stream stream) const;

 private:
  // One for each pass.
  std::vector<std::shared_ptr<const CpuProgram>> cpu_;
  std::vector<std::shared_ptr<const GpuProgram>> gpu_;
  PlanSource source_ = PlanSource::schedule;
};

}  // namespace ziggs
