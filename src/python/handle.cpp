#include "python/handle.hpp"

#include "python/interned.hpp"
#include "schedule/file.hpp"

namespace ziggs {
namespace {

constexpr int64_t handle_words = sizeof(Digest) / sizeof(int64_t);

/// The tensor keeps its allocator for as long as it lives.
struct HandleOwner {
  Digest key;
  std::shared_ptr<Planner> planner;

  void AllocData(DLTensor* tensor) const { tensor->data = new Digest(key); }  // NOLINT(readability-identifier-naming)
  static void FreeData(DLTensor* tensor) {                                    // NOLINT(readability-identifier-naming)
    delete static_cast<Digest*>(tensor->data);
  }
};

}  // namespace

ffi::Tensor make_handle(Schedule schedule) {
  const Digest key = digest(encode_schedule(schedule));
  return ffi::Tensor::FromNDAlloc(HandleOwner{key, Interned<Planner>::find_or_make(key, std::move(schedule))},
                                  ffi::Shape{handle_words}, dtype_of<int64_t>, DLDevice{kDLCPU, 0});
}

std::shared_ptr<Planner> planner_of(ffi::TensorView handle) {
  const auto words = host_elements<int64_t>("the schedule's handle", handle);
  if (std::ssize(words) == handle_words) {
    const Digest key{static_cast<uint64_t>(words[0]), static_cast<uint64_t>(words[1])};
    if (auto planner = Interned<Planner>::find(key)) return planner;
  }
  refuse("the schedule of this call is not in memory. Compile or load it, and keep it while the call may run.");
}

}  // namespace ziggs
