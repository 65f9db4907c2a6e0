#pragma once

#include "gpu/monitor.hpp"
#include "tune/search.hpp"

namespace ziggs {

/// What every trial on a GPU can tell of the card.
class CardTrial : public Trial {
 public:
  CardTrial(const Device& device, Monitor monitor) : device_(device), monitor_(monitor) {}

  bool spoiled_card() override;
  Clocks read_clocks() override;
  std::optional<Energy> energy(double call_us) override;

 private:
  /// Queues one call on the default stream.
  virtual void enqueue() = 0;

  const Device& device_;
  Monitor monitor_;
};

}  // namespace ziggs
