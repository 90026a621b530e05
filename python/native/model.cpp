// temper::Model and temper::Stream, as they are in C++. python/temper/_model.py makes them pleasant.

#include "temper/model.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <future>
#include <thread>

#include "bindings.h"

namespace temper::python {
namespace {

using WithoutGil = nb::call_guard<ReleasedGil>;

constexpr std::chrono::milliseconds kSignalInterval(50);

// Python runs a signal's handler only when it is given the chance. `wait` returns whether it has finished.
template <class Wait>
void wait_interruptibly(Wait wait) {
  for (bool finished = false; !finished;) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    const ReleasedGil released;
    finished = wait(kSignalInterval);
  }
}

// For work that cannot be cancelled. After Ctrl-C it ends by itself, and its result is dropped.
template <class Work>
auto on_own_thread(Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  wait_interruptibly([&](auto interval) { return result.wait_for(interval) == std::future_status::ready; });
  return result.get();
}

// Closing a model, or its last stream, waits for the step in progress.
template <class Base>
struct ClosedWithoutGil : Base {
  explicit ClosedWithoutGil(Base&& base) : Base(std::move(base)) {}
  ClosedWithoutGil(const ClosedWithoutGil&) = delete;
  ~ClosedWithoutGil() {
    const ReleasedGil released;
    const Base closed = std::move(*this);
  }
};

using PythonModel = ClosedWithoutGil<Model>;
using PythonStream = ClosedWithoutGil<Stream>;

std::string bytes_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// Paths come as bytes, since they need not be UTF-8.
void bind_options(nb::module_& module) {
  const auto set_draft = [](ModelOptions& options, const nb::bytes& path) { options.draft = bytes_of(path); };
  const auto add_adapter = [](ModelOptions& options, const nb::bytes& path, float scale) {
    options.adapters.push_back({bytes_of(path), scale});
  };
  nb::class_<ModelOptions>(module, "ModelOptions")
      .def(nb::init())
      .def_rw("device", &ModelOptions::device)
      .def_rw("context", &ModelOptions::context)
      .def_rw("threads", &ModelOptions::threads)
      .def_rw("parallel", &ModelOptions::parallel)
      .def_rw("gpu_layers", &ModelOptions::gpu_layers)
      .def_rw("max_draft", &ModelOptions::max_draft)
      .def_rw("min_draft", &ModelOptions::min_draft)
      .def_rw("cache_type_k", &ModelOptions::cache_type_k)
      .def_rw("cache_type_v", &ModelOptions::cache_type_v)
      .def_rw("speculation", &ModelOptions::speculation)
      .def_rw("chat_template", &ModelOptions::chat_template)
      .def("set_draft", set_draft)
      .def("add_adapter", add_adapter);

  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(nb::init())
      .def_rw("max_tokens", &GenerateOptions::max_tokens)
      .def_rw("seed", &GenerateOptions::seed)
      .def_rw("temperature", &GenerateOptions::temperature)
      .def_rw("top_k", &GenerateOptions::top_k)
      .def_rw("top_p", &GenerateOptions::top_p)
      .def_rw("min_p", &GenerateOptions::min_p)
      .def_rw("repeat_last_n", &GenerateOptions::repeat_last_n)
      .def_rw("repeat_penalty", &GenerateOptions::repeat_penalty)
      .def_rw("frequency_penalty", &GenerateOptions::frequency_penalty)
      .def_rw("presence_penalty", &GenerateOptions::presence_penalty)
      .def_rw("stop", &GenerateOptions::stop)
      .def_rw("adapter_scales", &GenerateOptions::adapter_scales)
      .def_rw("ignore_eos", &GenerateOptions::ignore_eos);
}

std::optional<std::string_view> next_text(PythonStream& stream) {
  std::optional<std::string_view> text;
  wait_interruptibly([&](auto interval) {
    text = stream.next(interval);
    return !text || !text->empty();
  });
  return text;
}

void bind_stream(nb::module_& module) {
  nb::class_<Reply>(module, "Reply")
      .def_ro("text", &Reply::text)
      .def_ro("tokens", &Reply::tokens)
      .def_prop_ro("finish", [](const Reply& reply) { return static_cast<temper_finish>(reply.finish); })
      .def_ro("reused_tokens", &Reply::reused_tokens)
      .def_ro("drafted_tokens", &Reply::drafted_tokens)
      .def_ro("accepted_tokens", &Reply::accepted_tokens);

  nb::class_<PythonStream>(module, "Stream")
      .def("next", next_text)
      .def("reply", &PythonStream::reply, nb::rv_policy::copy)
      .def("cancel", &PythonStream::cancel);
}

}  // namespace

void bind_model(nb::module_& module) {
  bind_options(module);
  bind_stream(module);

  const auto open = [](PythonModel* self, const nb::bytes& path, const ModelOptions& options) {
    new (self) PythonModel(on_own_thread([path = bytes_of(path), options] { return Model(path, options); }));
  };
  const auto tokenize = [](const PythonModel& model, std::string_view text, bool add_bos, bool parse_special) {
    return model.tokenize(text, {.add_bos = add_bos, .parse_special = parse_special});
  };
  const auto detokenize = [](const PythonModel& model, const std::vector<Token>& tokens, bool show_special) {
    return model.detokenize(tokens, show_special);
  };
  const auto generate = [](const PythonModel& model, const std::vector<Token>& prompt, const GenerateOptions& options) {
    return new PythonStream(model.generate(prompt, options));
  };
  nb::class_<PythonModel>(module, "Model")
      .def("__init__", open)
      .def("context", &PythonModel::context)
      .def("vocabulary_size", &PythonModel::vocabulary_size)
      .def("device", &PythonModel::device)
      .def("tokenize", tokenize, WithoutGil())
      .def("tokenize_chat_json", &PythonModel::tokenize_chat_json, WithoutGil())
      .def("detokenize", detokenize, WithoutGil())
      .def("generate", generate, nb::rv_policy::take_ownership);

  module.def("download", [](const std::string& reference) {
    const std::string path = on_own_thread([reference] { return download(reference); });
    return nb::bytes(path.data(), path.size());
  });
}

}  // namespace temper::python
