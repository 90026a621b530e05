#pragma once

#include <set>
#include <span>
#include <vector>

#include "models/adapter.h"
#include "models/model.h"

namespace temper {

// Gives a model's matrices their adapters as it loads. The factors of one matrix are joined along the rank, so that
// any number of adapters are one low-rank product, and each rank is given a column of gains.
class AdapterStack {
 public:
  explicit AdapterStack(std::span<const Adapter> adapters) : adapters_(adapters) {}

  Dense dense(std::vector<Dense::Part> parts);
  Embedding embedding(const Weight& table);

  // Products with the same ranks and alphas share their columns, so that most models need only a few for each rank.
  const std::vector<GainColumn>& gain_columns() const { return columns_; }
  int64_t bytes() const { return bytes_; }

  // Throws for factors that no matrix has taken.
  void refuse_leftovers() const;

 private:
  struct Pieces {
    std::vector<Weight> downs;
    std::vector<Weight> ups;
  };

  // Appends their ranks to `columns`.
  Pieces take(std::string_view name, std::vector<GainColumn>& columns);
  int64_t place(std::span<const GainColumn> columns);
  Weight join(std::span<const Weight> pieces, int axis);

  std::span<const Adapter> adapters_;
  std::set<const Factors*> taken_;
  std::vector<GainColumn> columns_;
  int64_t bytes_ = 0;
};

}  // namespace temper
