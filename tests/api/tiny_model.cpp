#include "api/tiny_model.h"

#include "engine/tiny_checkpoint.h"
#include "files/gguf_writer.h"
#include "support/temp_folder.h"
#include "text/toy_vocabulary.h"

namespace temper {
namespace {

std::string write_tiny_model(const std::string& path) {
  Checkpoint checkpoint = tiny_checkpoint();
  checkpoint.metadata.merge(toy_vocabulary());
  checkpoint.metadata.set("tokenizer.chat_template",
                          std::string("<s>{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"));
  std::erase_if(checkpoint.tensors, [](const Weight& weight) { return weight->name == "token_embd.weight"; });
  RandomTensors add(checkpoint);
  for (const char* name : {"token_embd", "output"}) add(name, {kTinyVocabulary, kWidth});

  std::vector<GgufTensorInfo> infos;
  infos.reserve(checkpoint.tensors.size());
  for (const Weight& weight : checkpoint.tensors) infos.push_back({weight->name, weight->dtype, weight->shape});
  GgufWriter writer(path, checkpoint.metadata, infos);
  for (const Weight& weight : checkpoint.tensors) writer.write(weight->bytes);
  writer.commit();
  return path;
}

}  // namespace
}  // namespace temper

const std::string& tiny_model_path() {
  static const temper::TempFolder folder;
  static const std::string path = temper::write_tiny_model(folder.path() + "/modèle 1.gguf");
  return path;
}
