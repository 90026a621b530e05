#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "dispatch/selector.h"

namespace temper {

// The device has no kernel for an operator, or none for these types and shapes.
class Unsupported : public Error {
 public:
  using Error::Error;
};

// A device's kernel families, each with the launcher that records it into the back end's `Builder`.
template <class Builder>
class Registry {
 public:
  using Launcher = std::function<void(Builder&, const Op&, const Config&)>;

  explicit Registry(std::string device) : device_(std::move(device)) {}

  void add(KernelFamily family, Launcher launcher) {
    const KernelFamily* stored = &families_.emplace_back(std::move(family));
    by_op_[stored->op].push_back(stored);
    launchers_[stored] = std::move(launcher);
  }

  void record(Builder& builder, const Op& op, Selector& selector) const {
    const auto families = by_op_.find(op.name());
    const auto selection = families == by_op_.end() ? std::nullopt : selector.select(op, families->second);
    if (!selection) throw Unsupported(fmt::format("{} has no kernel for {}", device_, describe(op)));
    launchers_.at(selection->choice.family)(builder, op, selection->choice.config);
  }

 private:
  std::string device_;
  std::deque<KernelFamily> families_;  // A deque keeps their addresses.
  std::map<std::string_view, std::vector<const KernelFamily*>> by_op_;
  std::map<const KernelFamily*, Launcher> launchers_;
};

}  // namespace temper
