#pragma once

#include "engine/placement/request.h"
#include "engine/placement/survey.h"

namespace temper {

// A model's weights, shared out among devices so as to leave room for an engine with some options.
class PlacedModel {
 public:
  // It also leaves room for `draft`, which lies on the same devices and is to run with the same options.
  PlacedModel(Model model, std::shared_ptr<DeviceSet> devices, const PlacementRequest& request,
              const EngineOptions& options, std::shared_ptr<const PlacedModel> draft = {});

  const std::shared_ptr<DeviceSet>& devices() const { return devices_; }
  const DeviceMap& placement() const { return placement_; }
  // What an engine runs on: the device itself, if there is only one.
  const OpenedDevice& device() const { return device_; }
  // The one that holds the output, or failing that any GPU.
  const OpenedDevice& main_device() const { return (*devices_)[main_]; }
  const std::vector<std::string>& report() const { return report_; }  // A line a device.

  // Replaces each zero by its default: for the context, the trained one, cut to fit. Throws OutOfMemory, saying what
  // is needed and what to change, if a device has too little room.
  EngineOptions fit(EngineOptions options) const;

 private:
  void place(const PlacementRequest& request, const EngineOptions& options);
  void open(const Survey& survey, bool map_weights);
  Survey survey_of(const EngineOptions& options) const;
  EngineOptions with_defaults(EngineOptions options, bool on_gpu) const;
  int64_t room_on(int device, const std::vector<Needs>& needs) const;
  int64_t context_that_fits(const Survey& survey, const std::vector<Needs>& needs, int64_t margin_bytes) const;
  void require_room(const Survey& survey) const;

  Model model_;
  std::shared_ptr<const PlacedModel> draft_;
  std::shared_ptr<DeviceSet> devices_;
  int64_t margin_bytes_;
  DeviceMap placement_;
  int main_ = kHost;
  int64_t gpu_chunk_rows_;
  HostDevice::Weights host_weights_ = HostDevice::Weights::Repacked;
  OpenedDevice device_;
  std::vector<std::string> report_;
};

}  // namespace temper
