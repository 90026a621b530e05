#pragma once

// The library's own names clash with the public ones, so no test of the API includes its headers.

#include <string>

// A GGUF file of random weights, which lasts until the program ends. Its tokens 0 to 255 are the bytes.
const std::string& tiny_model_path();

constexpr int kTinyVocabulary = 265;
constexpr int kTinyBos = 256;  // "<s>", a control token.
