// Foundation, the device, its buffers and its compiler.

#include <unistd.h>

#include <algorithm>
#include <functional>

#include "metal-emu/classes.h"

namespace temper::emu {

Buffer::Buffer(Device& owner, void* pages, UInteger bytes)
    : device(owner), contents(static_cast<std::byte*>(pages)), length(bytes) {
  if (!pages) contents = memory.emplace(bytes).tail(bytes);
  device->allocated_bytes += static_cast<int64_t>(bytes);
}

namespace {

struct Class final : Object {
  Class(std::function<Object*()> given, int version) : make(std::move(given)), macos(version) {}
  std::function<Object*()> make;
  int macos;
};

struct ProcessInfo final : Object {
  int macos = 0;
};

struct CompileOptions final : Object {
  UInteger language_version = 0;
  bool fast_math = true;
  bool fast_functions = true;
};

struct ConstantValues final : Object {
  std::vector<std::optional<int>> values;
};

struct Library final : Object {
  const CompiledLibrary* compiled = nullptr;
};

struct Function final : Object {
  Dispatch specialised;
};

Id new_string(std::string text) { return (new String(std::move(text)))->autorelease(); }

Id refuse(Id* error, std::string description) {
  *error = (new Failure(std::move(description)))->autorelease();
  return nullptr;
}

void add_foundation_methods(Methods& methods) {
  methods.add("respondsToSelector:", Methods::responds);
  methods.add("alloc", +[](Class& type) { return type.make()->id(); });
  methods.add("init", +[](Object& object) { return object.id(); });
  methods.add("retain", +[](Object& object) { return object.retain(); });
  methods.add("release", +[](Object& object) { object.release(); });
  methods.add(
      "stringWithCString:encoding:", +[](Class&, const char* text, UInteger encoding) {
        validate(encoding == 4, "a string is not UTF-8");
        return new_string(text);
      });
  methods.add("UTF8String", +[](String& string) { return string.text.c_str(); });
  methods.add("localizedDescription", +[](Failure& failure) { return new_string(failure.description); });
  methods.add(
      "processInfo", +[](Class& type) {
        auto* process = new ProcessInfo;
        process->macos = type.macos;
        return process->autorelease();
      });
  methods.add(
      "operatingSystemVersionString",
      +[](ProcessInfo& process) { return new_string(fmt::format("emulated macOS {}", process.macos)); });
}

Id new_buffer(Device& device, void* pages, UInteger length, UInteger options) {
  validate(length > 0 && length <= static_cast<UInteger>(device.settings.max_buffer_bytes), "a buffer of {} bytes",
           length);
  validate(options == 0, "a buffer is not shared and tracked, which is all that is emulated");
  try {
    return (new Buffer(device, pages, length))->id();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void add_device_methods(Methods& methods) {
  methods.add(
      "name", +[](Device& device) { return new_string(fmt::format("Emulated Apple{} GPU", device.settings.family)); });
  methods.add(
      "supportsFamily:",
      +[](Device& device, Integer family) { return family > 1000 && family <= 1000 + device.settings.family; });
  methods.add("maxBufferLength", +[](Device& device) -> UInteger { return device.settings.max_buffer_bytes; });
  methods.add("maxThreadgroupMemoryLength", +[](Device&) { return kThreadgroupMemoryBytes; });
  methods.add(
      "recommendedMaxWorkingSetSize", +[](Device& device) -> UInteger { return device.settings.working_set_bytes; });
  methods.add("currentAllocatedSize", +[](Device& device) -> UInteger { return device.allocated_bytes; });
  methods.add(
      "newBufferWithLength:options:",
      +[](Device& device, UInteger length, UInteger options) { return new_buffer(device, nullptr, length, options); });
  methods.add(
      "newBufferWithBytesNoCopy:length:options:deallocator:",
      +[](Device& device, void* pages, UInteger length, UInteger options, Id deallocator) {
        const auto page = static_cast<UInteger>(sysconf(_SC_PAGESIZE));
        validate(pages != nullptr && reinterpret_cast<uintptr_t>(pages) % page == 0 && length % page == 0,
                 "a buffer without a copy must be whole pages");
        validate(deallocator == nullptr, "blocks are not emulated");
        device.counters.viewed_bytes += static_cast<int64_t>(length);
        return new_buffer(device, pages, length, options);
      });
  methods.add("contents", +[](Buffer& buffer) -> void* { return buffer.contents; });
}

Id new_library(Device& /*device*/, Id source, Id options_id, Id* error) {
  const auto& options = as<CompileOptions>(options_id);
  validate(!options.fast_math && !options.fast_functions, "fast math is on, and the emulator cannot show what it does");
  validate(options.language_version == 3 << 16, "the emulator's language is Metal 3.0");
  const CompiledLibrary* compiled = find_library(as<String>(source).text);
  if (!compiled) return refuse(error, "program_source:1:1: error: this source was not built into the emulator");
  auto* library = new Library;
  library->compiled = compiled;
  return library->id();
}

// Metal needs only the constants that a kernel reads. This asks for all.
Id new_function(Library& library, Id name_id, Id values_id, Id* error) {
  const std::string& name = as<String>(name_id).text;
  const auto kernel = std::ranges::find(library.compiled->kernels, name, &CompiledKernel::name);
  if (kernel == library.compiled->kernels.end()) return refuse(error, "there is no function " + name);
  const auto& values = as<ConstantValues>(values_id).values;
  Dispatch specialised{.library = library.compiled, .kernel = &*kernel};
  for (size_t index = 0; index < std::max(values.size(), library.compiled->constants.size()); ++index) {
    if (index >= values.size() || !values[index] || index >= library.compiled->constants.size()) {
      return refuse(error, fmt::format("function constant {} is not set, or not declared", index));
    }
    specialised.constants.push_back(*values[index]);
  }
  auto* function = new Function;
  function->specialised = std::move(specialised);
  return function->id();
}

void add_compiler_methods(Methods& methods) {
  methods.add(
      "setLanguageVersion:", +[](CompileOptions& options, UInteger version) { options.language_version = version; });
  methods.add(
      "setFastMathEnabled:",
      +[](CompileOptions& options, bool on) { options.fast_math = options.fast_functions = on; });
  methods.add("setMathMode:", +[](CompileOptions& options, Integer mode) { options.fast_math = mode != 0; });
  methods.add(
      "setMathFloatingPointFunctions:",
      +[](CompileOptions& options, Integer kind) { options.fast_functions = kind != 1; });
  methods.add("newLibraryWithSource:options:error:", new_library);
  methods.add(
      "newLibraryWithData:error:",
      +[](Device&, Id /*data*/, Id* error) { return refuse(error, "the emulator cannot run a metallib"); });
  methods.add(
      "setConstantValues:type:withRange:",
      +[](ConstantValues& constants, const void* values, UInteger type, metal::Range range) {
        validate(type == 29, "a function constant is not an int");
        constants.values.resize(std::max(constants.values.size(), range.location + range.length));
        std::copy_n(static_cast<const int*>(values), range.length, &constants.values[range.location]);
      });
  methods.add("newFunctionWithName:constantValues:error:", new_function);
  methods.add(
      "newComputePipelineStateWithFunction:error:", +[](Device& device, Id function, Id* /*error*/) {
        ++device.counters.pipelines;
        return (new Pipeline(as<Function>(function).specialised, device.settings.pipeline_threads))->id();
      });
  methods.add("maxTotalThreadsPerThreadgroup", +[](Pipeline& pipeline) { return pipeline.max_threads; });
  methods.add("threadExecutionWidth", +[](Pipeline&) { return UInteger{32}; });
}

class FakeRuntime final : public metal::Runtime {
 public:
  FakeRuntime(const Settings& settings, Counters* counters) : settings_(settings), counters_(counters) {
    add_foundation_methods(methods_);
    add_device_methods(methods_);
    add_compiler_methods(methods_);
    add_command_methods(methods_);
    add_class<AutoreleasePool>("NSAutoreleasePool");
    add_class<Object>("NSString");
    add_class<ProcessInfo>("NSProcessInfo");
    add_class<CompileOptions>("MTLCompileOptions");
    add_class<ConstantValues>("MTLFunctionConstantValues");
    if (settings.macos >= 15) {
      add_class<Object>("MTLResidencySetDescriptor");
    } else {
      for (const char* name : {"setMathMode:", "setMathFloatingPointFunctions:", "newResidencySetWithDescriptor:error:",
                               "addResidencySet:"}) {
        methods_.withdraw(name);
      }
    }
  }

  Sender sender(const char* selector, const std::type_info& signature) override {
    return methods_.sender(selector, signature);
  }

  Id find_class(const char* name) override {
    const auto found = classes_.find(name);
    return found == classes_.end() ? nullptr : found->second.id();
  }

  Id create_device() override { return (new Device(settings_, counters_))->id(); }
  Id create_data(const void* /*bytes*/, size_t /*size*/) override { return (new Object)->id(); }

 private:
  template <class T>
  void add_class(const char* name) {
    classes_.try_emplace(name, []() -> Object* { return new T; }, settings_.macos);
  }

  Settings settings_;
  Counters* counters_;
  Methods methods_;
  std::map<std::string, Class, std::less<>> classes_;
};

}  // namespace

std::unique_ptr<metal::Runtime> make_runtime(const Settings& settings, Counters* counters) {
  return std::make_unique<FakeRuntime>(settings, counters);
}

}  // namespace temper::emu
