#pragma once

#include <map>

#include "../tiny_checkpoint.h"
#include "engine/placement/fit.h"
#include "models/architecture.h"
#include "ops/experts.h"

namespace temper {

constexpr int kLayers = 6;
constexpr int64_t kExperts = 16;
constexpr int64_t kLayerExpertBytes = 3 * kExperts * kWidth * kWidth * 4;

inline Model tiny_mixture() {
  Checkpoint checkpoint;
  checkpoint.metadata.set("general.architecture", std::string("qwen3moe"));
  const std::map<std::string, int64_t> sizes = {{"block_count", kLayers},     {"context_length", 100000},
                                                {"embedding_length", kWidth}, {"feed_forward_length", 64},
                                                {"attention.head_count", 1},  {"expert_count", kExperts},
                                                {"expert_used_count", 2},     {"expert_feed_forward_length", 64}};
  for (const auto& [key, size] : sizes) checkpoint.metadata.set("qwen3moe." + key, size);
  checkpoint.metadata.set("qwen3moe.attention.layer_norm_rms_epsilon", 1e-5F);
  RandomTensors add(checkpoint);
  for (const char* name : {"token_embd", "output"}) add(name, {kVocabulary, kWidth});
  add("output_norm", {kWidth});
  for (int layer = 0; layer < kLayers; ++layer) {
    const std::string block = fmt::format("blk.{}.", layer);
    for (const char* name : {"attn_norm", "ffn_norm", "attn_q_norm", "attn_k_norm"}) add(block + name, {kWidth});
    for (const char* name : {"attn_q", "attn_k", "attn_v", "attn_output"}) add(block + name, {kWidth, kWidth});
    for (const char* name : {"gate", "up", "down"}) add(block + "ffn_" + name + "_exps", {kExperts, kWidth, kWidth});
    add(block + "ffn_gate_inp", {kExperts, kWidth});
  }
  return load_model(checkpoint);
}

// A CPU back end of its own, with any amount of memory. So a split among such devices must change no bit.
class FakeDevice : public Backend {
 public:
  explicit FakeDevice(int64_t free_bytes) : free_bytes_(free_bytes) {}

  const DeviceInfo& device() const override { return inner->device(); }
  int64_t free_memory_bytes() const override { return free_bytes_; }
  Limits measure_limits() override { return {}; }
  std::shared_ptr<Buffer> allocate(int64_t bytes) override { return inner->allocate(bytes); }
  std::shared_ptr<Buffer> reserve(int64_t bytes) override { return inner->reserve(bytes); }
  int64_t padded_rows(int64_t rows, RowKind) const override { return rows; }

  std::unique_ptr<Program> compile(const Plan& plan, Selector& selector) override {
    for (const Op& op : plan.ops()) ++compiled[op.name()];
    return inner->compile(plan, selector);
  }

  std::unique_ptr<Backend> inner = open_device("cpu", {.threads = 1});
  std::map<std::string_view, int> compiled;

 private:
  int64_t free_bytes_;
};

struct FakeHost final : FakeDevice, HostDevice {
  using FakeDevice::FakeDevice;
  void hold_weights(Weights how) override { holding = how; }
  void read_rows(const Weight&, int64_t, int64_t, std::byte*) override {}
  double flops_per_second() const override { return 50e9; }

  std::optional<Weights> holding;
};

struct FakeGpu final : FakeDevice, DiscreteDevice {
  struct SegmentProgram final : Program {
    void run() override {
      for (const Transfer& in : segment.received) in.buffer->write(in.offset, in.host);
      inner->run();
      for (const Transfer& out : segment.sent) out.buffer->read(out.offset, out.host);
    }
    double timed_run() override { return 0; }

    Segment segment;
    std::unique_ptr<Program> inner;
  };

  using FakeDevice::FakeDevice;

  int64_t weight_bytes(const Op&, std::span<const Weight> weights) const override {
    int64_t bytes = 0;
    for (const Weight& weight : weights) bytes += std::ssize(weight->bytes);
    return bytes;
  }
  int64_t workspace_bytes(const Op&) const override { return 0; }
  double bus_bytes_per_second() override { return 20e9; }
  bool can_borrow_weights(const Op& op) const override { return op.is<ExpertsUp>() || op.is<ExpertsDown>(); }

  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override {
    const auto block = std::make_shared<std::vector<std::byte>>(bytes);
    return {block, block->data()};
  }

  std::unique_ptr<Program> compile_segment(const Segment& segment, Selector& selector) override {
    ++segments;
    borrowed += std::ssize(segment.borrowed);
    auto program = std::make_unique<SegmentProgram>();
    program->segment = segment;
    program->inner = compile(segment.plan, selector);
    return program;
  }

  int segments = 0;
  int64_t borrowed = 0;
};

// A host, and GPUs named "0", "1" and so on.
struct FakeMachine {
  static constexpr int64_t kAmple = int64_t{1} << 32;

  explicit FakeMachine(const std::vector<int64_t>& gpu_bytes, int64_t host_bytes = kAmple)
      : devices(std::make_shared<DeviceSet>([=, this](const std::string& id) {
          OpenedDevice device{.selector = std::make_shared<CostModelSelector>()};
          if (id == "cpu") device.backend = host = std::make_shared<FakeHost>(host_bytes);
          if (id != "cpu") device.backend = gpus[id] = std::make_shared<FakeGpu>(gpu_bytes.at(std::stoi(id)));
          return device;
        })) {
    for (size_t gpu = 0; gpu < gpu_bytes.size(); ++gpu) ids.push_back(std::to_string(gpu));
  }

  PlacedModel place(const Model& model, PlacementRequest request, const EngineOptions& options) const {
    request.gpus = ids;
    return {model, devices, request, options};
  }

  std::vector<std::string> ids;
  std::shared_ptr<FakeHost> host;  // Each is here once it has been opened.
  std::map<std::string, std::shared_ptr<FakeGpu>> gpus;
  std::shared_ptr<DeviceSet> devices;
};

inline TensorRule rule(const std::string& pattern, const std::string& device) {
  return {NamePattern(pattern), device, pattern};
}

}  // namespace temper
