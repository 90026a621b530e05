#pragma once

// Every part of Foundation and Metal that the back end uses. tools/metal-emu/check_api.py compares this file with
// Apple's metal-cpp headers.

#include <cstdint>
#include <memory>
#include <string>

#include "backends/metal/objc.h"

namespace temper::metal {

using UInteger = uint64_t;
using Integer = int64_t;

struct Size {
  UInteger width = 1;
  UInteger height = 1;
  UInteger depth = 1;
};

struct Range {
  UInteger location;
  UInteger length;
};

// Apple's names, after the k.
constexpr UInteger kUTF8StringEncoding = 4;
constexpr Integer kGPUFamilyApple7 = 1007;
constexpr Integer kGPUFamilyApple10 = 1010;
constexpr UInteger kResourceStorageModeShared = 0;
constexpr UInteger kLanguageVersion3_0 = 196608;
constexpr Integer kMathModeSafe = 0;
constexpr Integer kMathFloatingPointFunctionsPrecise = 1;
constexpr UInteger kDataTypeInt = 29;
constexpr UInteger kDispatchTypeConcurrent = 1;
constexpr UInteger kBarrierScopeBuffers = 1;
constexpr UInteger kCommandBufferStatusCompleted = 4;

// X(member, the classes that receive it, selector, signature)
// clang-format off
#define TEMPER_METAL_MESSAGES(X)                                                                                       \
  X(alloc, "Object", "alloc", Id())                                                                                    \
  X(init, "Object", "init", Id())                                                                                      \
  X(retain, "Referencing", "retain", Id())                                                                             \
  X(release, "Referencing", "release", void())                                                                         \
  X(string_with, "String", "stringWithCString:encoding:", Id(const char*, UInteger))                                   \
  X(utf8_string, "String", "UTF8String", const char*())                                                                \
  X(localized_description, "Error", "localizedDescription", Id())                                                      \
  X(process_info, "ProcessInfo", "processInfo", Id())                                                                  \
  X(system_version, "ProcessInfo", "operatingSystemVersionString", Id())                                               \
  X(name, "Device", "name", Id())                                                                                      \
  X(supports_family, "Device", "supportsFamily:", bool(Integer))                                                       \
  X(max_buffer_length, "Device", "maxBufferLength", UInteger())                                                        \
  X(max_threadgroup_memory, "Device", "maxThreadgroupMemoryLength", UInteger())                                        \
  X(max_working_set, "Device", "recommendedMaxWorkingSetSize", UInteger())                                             \
  X(allocated_size, "Device", "currentAllocatedSize", UInteger())                                                      \
  X(new_queue, "Device", "newCommandQueue", Id())                                                                      \
  X(new_buffer, "Device", "newBufferWithLength:options:", Id(UInteger, UInteger))                                      \
  X(new_buffer_no_copy, "Device", "newBufferWithBytesNoCopy:length:options:deallocator:",                              \
    Id(void*, UInteger, UInteger, Id))                                                                                 \
  X(new_library_from_source, "Device", "newLibraryWithSource:options:error:", Id(Id, Id, Id*))                         \
  X(new_library_from_data, "Device", "newLibraryWithData:error:", Id(Id, Id*))                                         \
  X(new_pipeline, "Device", "newComputePipelineStateWithFunction:error:", Id(Id, Id*))                                 \
  X(new_residency_set, "Device", "newResidencySetWithDescriptor:error:", Id(Id, Id*))                                  \
  X(contents, "Buffer", "contents", void*())                                                                           \
  X(set_language_version, "CompileOptions", "setLanguageVersion:", void(UInteger))                                     \
  X(set_fast_math, "CompileOptions", "setFastMathEnabled:", void(bool))                                                \
  X(set_math_mode, "CompileOptions", "setMathMode:", void(Integer))                                                    \
  X(set_math_functions, "CompileOptions", "setMathFloatingPointFunctions:", void(Integer))                             \
  X(set_constants, "FunctionConstantValues", "setConstantValues:type:withRange:", void(const void*, UInteger, Range))  \
  X(new_function, "Library", "newFunctionWithName:constantValues:error:", Id(Id, Id, Id*))                             \
  X(max_threads, "ComputePipelineState", "maxTotalThreadsPerThreadgroup", UInteger())                                  \
  X(execution_width, "ComputePipelineState", "threadExecutionWidth", UInteger())                                       \
  X(add_allocation, "ResidencySet", "addAllocation:", void(Id))                                                        \
  X(remove_allocation, "ResidencySet", "removeAllocation:", void(Id))                                                  \
  X(request_residency, "ResidencySet", "requestResidency", void())                                                     \
  X(commit_residency, "ResidencySet", "commit", void())                                                                \
  X(add_residency_set, "CommandQueue", "addResidencySet:", void(Id))                                                   \
  X(command_buffer, "CommandQueue", "commandBuffer", Id())                                                             \
  X(compute_encoder, "CommandBuffer", "computeCommandEncoderWithDispatchType:", Id(UInteger))                          \
  X(commit, "CommandBuffer", "commit", void())                                                                         \
  X(wait_until_completed, "CommandBuffer", "waitUntilCompleted", void())                                               \
  X(status, "CommandBuffer", "status", UInteger())                                                                     \
  X(error, "CommandBuffer", "error", Id())                                                                             \
  X(gpu_start_time, "CommandBuffer", "GPUStartTime", double())                                                         \
  X(gpu_end_time, "CommandBuffer", "GPUEndTime", double())                                                             \
  X(set_pipeline, "ComputeCommandEncoder", "setComputePipelineState:", void(Id))                                       \
  X(set_bytes, "ComputeCommandEncoder", "setBytes:length:atIndex:", void(const void*, UInteger, UInteger))             \
  X(set_buffer, "ComputeCommandEncoder", "setBuffer:offset:atIndex:", void(Id, UInteger, UInteger))                    \
  X(set_threadgroup_memory, "ComputeCommandEncoder", "setThreadgroupMemoryLength:atIndex:", void(UInteger, UInteger))  \
  X(dispatch, "ComputeCommandEncoder", "dispatchThreadgroups:threadsPerThreadgroup:", void(Size, Size))                \
  X(memory_barrier, "ComputeCommandEncoder", "memoryBarrierWithScope:", void(UInteger))                                \
  X(end_encoding, "CommandEncoder", "endEncoding", void())
// clang-format on

struct Api {
  explicit Api(std::unique_ptr<Runtime> owned) : runtime(std::move(owned)) {}

  std::unique_ptr<Runtime> runtime;
#define TEMPER_MEMBER(member, receiver, selector, signature) Message<signature> member{*runtime, selector};
  TEMPER_METAL_MESSAGES(TEMPER_MEMBER)
#undef TEMPER_MEMBER

  // Takes over the reference that a method named new... returns.
  Ref own(Id object) const { return {release, object}; }
  Ref create(const char* class_name) const;
  // Frees, as it goes out of scope, the objects that other methods have returned meanwhile.
  [[nodiscard]] Ref autorelease_pool() const { return create("NSAutoreleasePool"); }

  // These need a pool.
  Id string(const char* text) const;
  std::string text(Id string) const;
  std::string cause(Id error_or_null) const;
};

}  // namespace temper::metal
