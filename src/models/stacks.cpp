#include "models/stacks.h"

#include <charconv>
#include <map>

#include "core/error.h"
#include "files/file_io.h"
#include "ops/route.h"

namespace temper {
namespace {

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool consume_index(std::string_view& text, unsigned& index) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), index);
  text.remove_prefix(end - text.data());
  return error == std::errc{};
}

Weight view_of_rows(const HostTensor& tensor, std::string name, int64_t first, int64_t count) {
  auto view = std::make_shared<HostTensor>(tensor);
  view->name = std::move(name);
  view->shape = {1, count, tensor.shape.columns()};
  view->bytes = {tensor.row(first), tensor.row(first + count)};
  return view;
}

}  // namespace

std::string piece_name(std::string_view stack, int64_t index) { return fmt::format("{}.{}", stack, index); }

std::vector<Weight> slice_experts(const HostTensor& tensor, std::string_view name, int64_t part, int64_t parts) {
  const int64_t height = tensor.shape[1] / parts;
  std::vector<Weight> pieces;
  pieces.reserve(tensor.shape[0]);
  for (int64_t expert = 0; expert < tensor.shape[0]; ++expert) {
    pieces.push_back(view_of_rows(tensor, piece_name(name, expert), (expert * parts + part) * height, height));
  }
  return pieces;
}

std::vector<Weight> expert_pieces(const Weight& tensor) {
  std::string_view rest = tensor->name;
  unsigned layer = 0;
  if (!consume(rest, "model.layers.") || !consume_index(rest, layer) || !consume(rest, ".mlp.experts.")) return {};
  const auto name = [&](std::string_view role) { return fmt::format("blk.{}.ffn_{}_exps.weight", layer, role); };
  const Shape& shape = tensor->shape;

  if (unsigned expert = 0; consume_index(rest, expert)) {
    for (const std::string_view role : {"gate", "up", "down"}) {
      if (rest != fmt::format(".{}_proj.weight", role)) continue;
      return {view_of_rows(*tensor, piece_name(name(role), expert), 0, shape.rows())};
    }
    return {};
  }

  std::vector<std::string_view> roles;
  if (rest == "gate_up_proj") roles = {"gate", "up"};
  if (rest == "down_proj") roles = {"down"};
  if (roles.empty()) return {};
  require(shape.rank() == 3 && shape[0] <= kMaxExperts && shape[1] % std::ssize(roles) == 0,
          "tensor {} has shape {}, which is not a stack of experts", quote(tensor->name), shape.str());
  std::vector<Weight> pieces;
  for (int64_t part = 0; part < std::ssize(roles); ++part) {
    const std::vector<Weight> slices = slice_experts(*tensor, name(roles[part]), part, std::ssize(roles));
    pieces.insert(pieces.end(), slices.begin(), slices.end());
  }
  return pieces;
}

std::vector<Stack> stacks_of(const Checkpoint& checkpoint) {
  std::vector<Stack> stacks;
  std::map<std::string_view, size_t> places;
  for (const Weight& tensor : checkpoint.tensors) {
    const std::string_view name = tensor->name;
    const size_t dot = name.rfind('.');
    std::string_view ending = name.substr(dot + 1);
    unsigned index = 0;
    if (!checkpoint.from_folder || !consume_index(ending, index)) {
      stacks.push_back({tensor->name, tensor->shape, {tensor}});
      continue;
    }
    const auto [place, is_new] = places.emplace(name.substr(0, dot), stacks.size());
    if (is_new) stacks.push_back({.name = std::string(place->first)});
    Stack& stack = stacks[place->second];
    require(index < kMaxExperts, "tensor {} is past the most experts, {}", quote(name), kMaxExperts);
    if (index >= stack.pieces.size()) stack.pieces.resize(index + 1);
    stack.pieces[index] = tensor;
    stack.shape = {std::ssize(stack.pieces), tensor->shape[1], tensor->shape[2]};
  }
  // Loading does not look at the blocks that a model leaves aside.
  for (const Stack& stack : stacks) {
    const Weight& last = stack.pieces.back();
    for (int64_t index = 0; index < std::ssize(stack.pieces); ++index) {
      const Weight& piece = stack.pieces[index];
      require(piece && piece->dtype == last->dtype && piece->shape == last->shape,
              "tensor {} is missing, or unlike the other experts'", quote(piece_name(stack.name, index)));
    }
  }
  return stacks;
}

}  // namespace temper
