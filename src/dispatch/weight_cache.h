#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/tensor.h"

namespace temper {

// A back end's packed copies of weights, shared by its programs. A copy is made from one or more weights in one of
// the back end's own layouts, and is dropped once those weights are gone.
template <class Packed>
class WeightCache {
 public:
  template <class Pack>
  std::shared_ptr<const Packed> get(const std::vector<Weight>& sources, int layout, const Pack& pack) {
    Key key{{}, layout};
    for (const Weight& source : sources) key.first.push_back(source.get());
    if (const auto found = entries_.find(key); found != entries_.end() && !found->second.expired()) {
      return found->second.packed;
    }
    drop_expired();
    const std::shared_ptr<const Packed> packed = pack();
    entries_[key] = {{sources.begin(), sources.end()}, packed};
    return packed;
  }

  void drop_expired() {
    std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
  }

 private:
  using Key = std::pair<std::vector<const HostTensor*>, int>;

  struct Entry {
    std::vector<std::weak_ptr<const HostTensor>> sources;
    std::shared_ptr<const Packed> packed;  // Must not own its sources.

    bool expired() const {
      return std::ranges::any_of(sources, [](const auto& source) { return source.expired(); });
    }
  };

  std::map<Key, Entry> entries_;
};

}  // namespace temper
