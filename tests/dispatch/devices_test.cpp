#include "dispatch/devices.h"

#include <gtest/gtest.h>

#include "ops/toy_op.h"

namespace temper {
namespace {

// This program links no back end, so the drivers below are all that there are.
int listings = 0;
std::string last_opened;
DeviceOptions last_options;

Driver driver_of(const std::vector<DeviceInfo>& devices) {
  return {.list =
              [devices] {
                ++listings;
                return devices;
              },
          .open =
              [](const DeviceInfo& device, const DeviceOptions& options) {
                last_opened = device.id;
                last_options = options;
                return std::unique_ptr<Backend>();
              }};
}

const DriverRegistration kCpu("cpu", driver_of({{.id = "cpu"}}));
const DriverRegistration kCuda("cuda",
                               driver_of({{.id = "cuda:0", .preference = 2}, {.id = "cuda:1", .preference = 2}}));
const DriverRegistration kMetal("metal", driver_of({{.id = "metal", .preference = 1}}));
const DriverRegistration kEmulator("metal-emu", driver_of({{.id = "metal-emu", .preference = -1}}));
const DriverRegistration kAbsent("absent", driver_of({}));

std::string opened_by(std::string_view name) {
  last_opened.clear();
  open_device(name);
  return last_opened;
}

TEST(Devices, AreOpenedByOurNames) {
  for (const char* id : {"cpu", "cuda:1", "metal", "metal-emu"}) EXPECT_EQ(opened_by(id), id);
  EXPECT_EQ(opened_by("cuda"), "cuda:0");
  EXPECT_EQ(opened_by(""), "cuda:0");
}

TEST(Devices, AreOpenedByLlamaCppsNames) {
  EXPECT_EQ(opened_by("none"), "cpu");
  EXPECT_EQ(opened_by("CUDA1"), "cuda:1");
  EXPECT_EQ(opened_by("MTL0"), "metal");
}

TEST(Devices, OnlyTheNamedDriverIsAskedAndItGetsTheOptions) {
  listings = 0;
  open_device("cpu", {.threads = 3});
  EXPECT_EQ(listings, 1);
  EXPECT_EQ(last_options.threads, 3);
}

TEST(Devices, AnUnknownNameListsThosePresentInOrderOfPreference) {
  for (const std::string name : {"tpu", "cuda:2", "cuda:", "CUDA7", "absent"}) {
    EXPECT_EQ(message_of([&] { open_device(name); }),
              "there is no device '" + name + "'; this machine has cuda:0, cuda:1, metal, cpu, metal-emu");
  }
}

}  // namespace
}  // namespace temper
