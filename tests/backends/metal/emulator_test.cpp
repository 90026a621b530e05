// The emulator's checks can fail: each test plants a fault, and most run the same code without it too.

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "backends/metal/memory.h"
#include "core/error.h"
#include "metal-emu/emulator.h"

namespace temper::metal {

ShaderCode planted_code();

namespace {

using emu::Order;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kSound = 0;
constexpr int kFaulty = 1;

// A device with the planted kernels, and a buffer that counts from 1.
struct Rig {
  explicit Rig(int floats, const emu::Settings& settings = {}, ShaderCode code = planted_code())
      : gpu(std::make_shared<Gpu>(emu::make_runtime(settings), code)), memory(gpu) {
    memory.allocate(int64_t{floats} * 4);
    data = {reinterpret_cast<float*>(memory.data()), static_cast<size_t>(floats)};
    std::iota(data.begin(), data.end(), 1.0F);
  }

  Command command(const char* name, int mode, int32_t argument) const {
    const auto bytes = std::as_bytes(std::span(&argument, 1));
    return {.pipeline = gpu->pipelines.get({.name = name, .constants = {.mode = mode}}),
            .threads = 64,
            .threadgroup_bytes = 256,
            .arguments = {bytes.begin(), bytes.end()},
            .bindings = {{&memory, 0}}};
  }

  std::span<float> run(const std::vector<Command>& commands) const {
    gpu->queue.submit(commands);
    gpu->queue.wait();
    return data;
  }

  std::string fault(const Command& faulty) const {
    try {
      run({faulty});
    } catch (const Error& error) {
      return error.what();
    }
    return "no fault";
  }

  std::shared_ptr<Gpu> gpu;
  Memory memory;
  std::span<float> data;
};

float passed_to_thread_20(int mode, int distance, Order order) {
  const Rig rig(64, {.order = order});
  return rig.run({rig.command("pass_along", mode, distance)})[20];
}

TEST(PlantedFault, AMissingBarrierShowsInOneOrderOrTheOther) {
  for (const int distance : {1, 32, -1}) {
    const auto expected = static_cast<float>(21 + distance);
    EXPECT_EQ(passed_to_thread_20(kSound, distance, Order::Forward), expected);
    EXPECT_EQ(passed_to_thread_20(kSound, distance, Order::Reverse), expected);
    EXPECT_TRUE(std::isnan(passed_to_thread_20(kFaulty, distance, distance > 0 ? Order::Forward : Order::Reverse)));
  }
}

TEST(PlantedFault, AMissingBarrierBetweenDispatchesShowsInReverse) {
  for (const bool barrier : {true, false}) {
    const Rig rig(64, {.order = Order::Reverse});
    Command second = rig.command("load_four", kSound, 4);
    second.after_barrier = barrier;
    rig.data[0] = 0;
    EXPECT_EQ(rig.run({rig.command("pass_along", kSound, 1), second})[0] == 6 + 7 + 8 + 9, barrier);
  }
}

TEST(PlantedFault, AReadPastABufferFailsTheCommandBuffer) {
  const Rig rig(60);
  EXPECT_THAT(rig.fault(rig.command("twice", kFaulty, 60)),
              HasSubstr("in twice, thread 60 of threadgroup (0, 0, 0) reached outside its memory"));
  EXPECT_EQ(rig.run({rig.command("twice", kSound, 60)})[59], 120);
}

TEST(PlantedFault, AWritePastThreadgroupMemoryFailsTheCommandBuffer) {
  const Rig rig(64);
  Command command = rig.command("pass_along", kSound, 0);
  command.threadgroup_bytes -= 16;
  EXPECT_THAT(rig.fault(command), HasSubstr("thread 60 of threadgroup (0, 0, 0) reached outside its memory"));
}

TEST(PlantedFault, AMisalignedVectorFailsTheCommandBuffer) {
  const Rig rig(64);
  EXPECT_THAT(rig.fault(rig.command("load_four", kFaulty, 1)), HasSubstr("misaligned"));
  EXPECT_EQ(rig.run({rig.command("load_four", kSound, 1)})[0], 2 + 3 + 4 + 5);
}

TEST(PlantedFault, ThreadsMayNotPartWays) {
  const Rig rig(64);
  EXPECT_EQ(rig.run({rig.command("meet", kSound, 0)})[0], 32 * 33 / 2);
  EXPECT_THAT(rig.fault(rig.command("meet", kFaulty, 5)), HasSubstr("other lanes of its simdgroup do not"));
  EXPECT_THAT(rig.fault(rig.command("meet", kFaulty, 32)), HasSubstr("other simdgroups do not"));
}

TEST(PlantedFault, QueuedMatrixProductsGiveTheirSumsUnlessALaneLeavesOneOut) {
  for (const Order order : {Order::Forward, Order::Reverse}) {
    for (const int steps : {1, 300}) {
      const Rig rig(128, {.order = order});
      const auto a = [](int row, int column) { return static_cast<float>((3 * row + column * column) % 5 - 2); };
      for (int i = 0; i < 128; ++i) rig.data[i] = a(i / 8 % 8, i % 8);
      rig.run({rig.command("cube", kSound, steps)});
      for (int i = 0; i < 128; ++i) {
        float expected = 0;
        for (int j = 0; j < 64; ++j) expected += a(i / 8 % 8, j / 8) * a(j / 8, j % 8) * a(j % 8, i % 8);
        EXPECT_EQ(rig.data[i], expected * static_cast<float>(steps));
      }
      EXPECT_THAT(rig.fault(rig.command("cube", kFaulty, steps)), HasSubstr("other lanes of its simdgroup do not"));
    }
  }
}

TEST(PlantedFault, AReadJustBeforeABufferStopsAddressSanitizer) {
#ifndef TEMPER_EMU_ASAN
  GTEST_SKIP() << "needs -DTEMPER_EMU_ASAN=ON";
#endif
  const Rig rig(64);
  EXPECT_DEATH(rig.run({rig.command("load_four", kSound, -4)}), "AddressSanitizer.*load_four");
}

TEST(PlantedFault, TooMuchThreadgroupMemoryIsRefusedByHostAndDevice) {
  const Rig rig(64);
  const Kernel kernel{.name = "pass_along", .threads = 64, .threadgroup_bytes = 32768 + 16};
  EXPECT_FALSE(rig.gpu->pipelines.admits(kernel));
  EXPECT_THAT([&] { rig.gpu->pipelines.get(kernel); }, ThrowsMessage<Error>(HasSubstr("needs 32784 bytes")));

  Command command = rig.command("pass_along", kSound, 0);
  command.threadgroup_bytes = 32768;
  EXPECT_EQ(rig.fault(command), "no fault");
  command.threadgroup_bytes += 16;
  EXPECT_THAT(rig.fault(command), HasSubstr("metal-emu: 32784 bytes of threadgroup memory"));
}

TEST(PlantedFault, AnOversizedDispatchIsRefusedByHostAndDevice) {
  const Rig rig(1024, {.pipeline_threads = 832});
  EXPECT_TRUE(rig.gpu->pipelines.admits({.name = "twice", .threads = 832}));
  const Kernel kernel{.name = "twice", .threads = 1024};
  EXPECT_FALSE(rig.gpu->pipelines.admits(kernel));
  EXPECT_THAT([&] { rig.gpu->pipelines.get(kernel); }, ThrowsMessage<Error>(HasSubstr("needs 1024 threads")));

  Command command = rig.command("twice", kSound, 1024);
  command.threads = 1024;
  EXPECT_THAT(rig.fault(command),
              HasSubstr("metal-emu: twice: a threadgroup of 1024 threads; the pipeline allows 832"));
}

TEST(PlantedFault, AForgottenBufferIsRefused) {
  const Rig rig(64);
  Command command = rig.command("twice", kSound, 64);
  command.bindings.clear();
  EXPECT_THAT(rig.fault(command), HasSubstr("the buffers that were set are not those that it declares"));
}

TEST(PlantedFault, AMisspeltOrMistypedMessageIsRefused) {
  const auto runtime = emu::make_runtime({});
  EXPECT_THAT([&] { Message<Id()>(*runtime, "newComandQueue"); }, ThrowsMessage<Error>(HasSubstr("no selector")));
  EXPECT_THAT([&] { Message<bool(int)>(*runtime, "supportsFamily:"); }, ThrowsMessage<Error>(HasSubstr("signature")));
}

TEST(Library, AnUnknownMessageIsAnErrorAndNotACrash) {
  const Device device(emu::make_runtime({.macos = 14}));
  Id error = nullptr;
  EXPECT_THAT([&] { device.api.new_residency_set(device.handle, nullptr, &error); },
              ThrowsMessage<Error>(HasSubstr("does not answer 'newResidencySetWithDescriptor:error:'")));
}

TEST(Library, CompilerErrorsAreReported) {
  EXPECT_THAT([] { Rig(4).command("absent", kSound, 0); }, ThrowsMessage<Error>(HasSubstr("no function absent")));
  EXPECT_THAT([] { Rig(4, {}, {.source = "kernel"}).command("twice", kSound, 0); },
              ThrowsMessage<Error>(HasSubstr("program_source:1:1: error")));
}

TEST(Library, TheSourceServesWhenAMetallibIsRefused) {
  const std::array<unsigned char, 4> metallib{};
  const Rig rig(64, {}, {.source = planted_code().source, .metallib = metallib});
  EXPECT_EQ(rig.run({rig.command("twice", kSound, 64)})[63], 128);
}

}  // namespace
}  // namespace temper::metal
