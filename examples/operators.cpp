// A tiny classifier on the program's own arrays. On CUDA, name "cuda:0", and pass device pointers and a stream.

#include <array>
#include <cstdio>
#include <temper/temper.hpp>

int main() try {
  const std::array<float, 6> inputs = {1, 0, 2, 0, 3, 1};   // Two rows of three features.
  const std::array<float, 6> weights = {1, 0, 1, 0, 1, 0};  // A row for each of two classes.
  std::array<float, 4> scores{};
  std::array<int32_t, 2> classes{};

  const temper::ops::Device cpu("cpu");
  const temper::ops::Tensor transposed(weights.data(), TEMPER_F32, {3, 2}, {1, 3});
  const temper::ops::Tensor result(scores.data(), TEMPER_F32, {2, 2});
  cpu.matmul({inputs.data(), TEMPER_F32, {2, 3}}, transposed, result);
  cpu.softmax(result, result);
  cpu.reduce(result, TEMPER_REDUCE_ARGMAX, std::array{-1}, {classes.data(), TEMPER_I32, {2}});

  for (size_t row = 0; row < classes.size(); ++row) {
    std::printf("row %zu: class %d, with probability %.2f\n", row, classes[row], scores[2 * row + classes[row]]);
  }
} catch (const temper::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
