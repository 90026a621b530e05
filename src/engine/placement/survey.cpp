#include "engine/placement/survey.h"

#include <algorithm>
#include <array>

#include "core/log_silence.h"
#include "engine/placement/cut.h"
#include "engine/placement/layer_memory.h"

namespace temper {
namespace {

class DryBuffer final : public Buffer {
 public:
  explicit DryBuffer(int64_t bytes, std::optional<int64_t> owner = {}) : layer(owner), size_(bytes) {}

  int64_t size() const override { return size_; }
  void write(int64_t, std::span<const std::byte>) override {}
  void read(int64_t, std::span<std::byte> target) override { std::ranges::fill(target, std::byte{}); }
  void commit(int64_t) override {}

  const std::optional<int64_t> layer;

 private:
  int64_t size_;
};

struct DryProgram final : Program {
  void run() override {}
  double timed_run() override { return 0; }
};

struct DryBackend final : LayeredBackend {
  const DeviceInfo& device() const override { return info; }
  int64_t free_memory_bytes() const override { return 0; }
  Limits measure_limits() override { return {}; }
  int64_t padded_rows(int64_t rows, RowKind) const override { return rows; }
  std::shared_ptr<Buffer> allocate(int64_t bytes) override { return reserve(bytes); }

  std::shared_ptr<Buffer> reserve(int64_t bytes) override {
    shared_bytes += bytes;
    return std::make_shared<DryBuffer>(bytes);
  }

  std::shared_ptr<Buffer> reserve_for_layer(int64_t layer, int64_t bytes) override {
    layer_bytes[layer] += bytes;
    return std::make_shared<DryBuffer>(bytes, layer);
  }

  std::unique_ptr<Program> compile(const Plan& plan, Selector&) override {
    plans.push_back(plan);
    return std::make_unique<DryProgram>();
  }

  DeviceInfo info;
  std::vector<Plan> plans;
  std::map<int64_t, int64_t> layer_bytes;
  int64_t shared_bytes = 0;
};

}  // namespace

Survey::Survey(const Model& model, const EngineOptions& options) : options_(options) {
  const LogSilence silence;
  CostModelSelector selector;
  DryBackend dry;
  Engine engine(model, dry, selector, options);
  Sequence sequence = engine.new_sequence();
  const std::vector<Token> chunk(options.chunk_rows);
  engine.step({.sequence = &sequence, .tokens = chunk, .kind = RowKind::Prompt});
  if (model.mtp && options.context > 1) {  // Most of its weights are read only to draft.
    sequence.truncate(0);
    engine.step({.sequence = &sequence, .tokens = std::span(chunk).first(1)});
    engine.draft(std::array{DraftEntry{.sequence = &sequence, .count = 1}});
  }
  plans_ = std::move(dry.plans);
  shared_bytes_ = dry.shared_bytes;

  for (const Plan& plan : plans_) {
    for (const PlanTensor& tensor : plan.tensors()) {
      if (!tensor.weight) continue;
      tensors_.insert(tensor_name(*tensor.weight));
      layers_ = std::max(layers_, layer_of(tensor.weight->name).value_or(-1) + 1);
    }
  }

  EngineOptions longer = options;
  longer.context += kPageTokens;
  DryBackend with_a_page_more;
  const Engine other(model, with_a_page_more, selector, longer);
  for (int layer = 0; layer < layers_; ++layer) {
    layer_memory_.push_back({dry.layer_bytes[layer], with_a_page_more.layer_bytes[layer] - dry.layer_bytes[layer]});
  }
}

std::vector<Needs> Survey::own_needs(const DeviceMap& placement, DeviceSet& devices) const {
  std::vector<Needs> all(devices.size());
  std::set<std::pair<int, const HostTensor*>> counted;
  for (const Plan& plan : plans_) {
    const std::vector<Site> sites = assign_sites(
        plan, placement, devices, [](const Buffer& buffer) { return dynamic_cast<const DryBuffer&>(buffer).layer; });
    std::map<int, int64_t> workspaces;
    for (size_t index = 0; index < sites.size(); ++index) {
      const Op& op = plan.ops()[index];
      const auto [device, borrows] = sites[index];
      const DiscreteDevice* discrete = devices.discrete(device);
      Needs& needs = all[device];
      needs.is_used = true;
      if (&plan == plans_.data()) needs.decode_read += op.cost().bytes;

      std::vector<Weight> weights = weights_of(plan, op);
      if (!borrows) std::erase_if(weights, [&](const Weight& w) { return !counted.emplace(device, w.get()).second; });
      int64_t bytes = discrete != nullptr ? discrete->weight_bytes(op, weights) : 0;
      for (const Weight& weight : weights) {
        if (discrete == nullptr) bytes += std::ssize(weight->bytes);
        if (!borrows) needs.tensors.insert(tensor_name(*weight));
      }
      if (!borrows) needs.weights += bytes;
      const int64_t workspace = discrete != nullptr ? discrete->workspace_bytes(op) : 0;
      workspaces[device] = std::max(workspaces[device], workspace + (borrows ? bytes : 0));
    }

    const int64_t scratch = lay_out_scratch(scratch_lifetimes(plan)).bytes;
    Cut cut(plan, sites);
    for (const auto& [device, workspace] : workspaces) {
      all[device].working = std::max(all[device].working, scratch + cut.exchanges[device].bytes + workspace);
    }
  }
  all[placement.output()].cache += shared_bytes_;
  for (int layer = 0; layer < layers_; ++layer) {
    all[placement.device_of_layer(layer)].cache += layer_memory_[layer].bytes;
    all[placement.device_of_layer(layer)].page += layer_memory_[layer].page_bytes;
  }
  return all;
}

std::vector<Needs> Survey::needs(const DeviceMap& placement, DeviceSet& devices) const {
  std::vector<Needs> all = own_needs(placement, devices);
  for (size_t device = 0; device < tenant.size(); ++device) {
    all[device].weights += tenant[device].weights;
    all[device].cache += tenant[device].cache;
    all[device].page += tenant[device].page;
    all[device].working = std::max(all[device].working, tenant[device].working);
    all[device].is_used |= tenant[device].is_used;
  }
  return all;
}

}  // namespace temper
