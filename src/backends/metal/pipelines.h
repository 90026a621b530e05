#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "backends/metal/device.h"
#include "backends/metal/shaders/interface.h"

namespace temper::metal {

struct ShaderCode {
  const char* source;
  std::span<const unsigned char> metallib;  // Empty where the build had no Metal compiler.
};

// shaders/library.metal with all that it includes. Defined by a file that the build generates.
ShaderCode library_code();

// A kernel function, specialised, with the threadgroup that it expects.
struct Kernel {
  const char* name;
  shader::Constants constants{};
  int threads = 0;
  int64_t threadgroup_bytes = 0;
};

// Compiles the library on first use, and each specialisation of a kernel once.
class Pipelines {
 public:
  Pipelines(const Device& device, ShaderCode code) : device_(device), code_(code) {}

  // Whether the device can run it. A large threadgroup costs a compilation to find out.
  bool admits(const Kernel& kernel);
  // Throws if the device cannot run it: Metal might drop the dispatch in silence.
  Id get(const Kernel& kernel);

 private:
  struct Pipeline {
    Ref state;
    int max_threads = 0;
  };
  using Key = std::pair<std::string_view, std::array<int32_t, sizeof(shader::Constants) / sizeof(int32_t)>>;

  const Pipeline& compiled(const Kernel& kernel);
  Ref load_library() const;

  const Device& device_;
  ShaderCode code_;
  Ref library_;
  std::map<Key, Pipeline> cache_;
};

}  // namespace temper::metal
