#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "support/hash.hpp"

namespace ziggs {

/// The values of one type that are in use, by digest, so that equal ones exist once. Threads may share it.
template <class Value>
class Interned {
 public:
  /// Null if none is in use.
  static std::shared_ptr<Value> find(const Digest& key) {
    const std::lock_guard lock(all().mutex_);
    const auto found = all().values_.find(key);
    return found == all().values_.end() ? nullptr : found->second.lock();
  }

  template <class Source>
  static std::shared_ptr<Value> find_or_make(const Digest& key, Source source) {
    if (auto known = find(key)) return known;
    // Making or dropping a value may take long, so neither happens under the lock that every call takes.
    std::shared_ptr<Value> made(new Value(std::move(source)), [key](const Value* value) {
      delete value;
      forget(key);
    });
    const std::lock_guard lock(all().mutex_);
    std::weak_ptr<Value>& entry = all().values_[key];
    if (auto rival = entry.lock()) return rival;
    entry = made;
    return made;
  }

 private:
  /// Never destroyed, since Python may drop handles after the statics are gone.
  static Interned& all() {
    static auto& instance = *new Interned;
    return instance;
  }

  static void forget(const Digest& key) {
    const std::lock_guard lock(all().mutex_);
    const auto found = all().values_.find(key);
    if (found != all().values_.end() && found->second.expired()) all().values_.erase(found);
  }

  std::mutex mutex_;
  std::map<Digest, std::weak_ptr<Value>> values_;
};

}  // namespace ziggs
