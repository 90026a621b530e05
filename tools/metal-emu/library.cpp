#include "metal-emu/library.h"

#include <deque>

namespace temper::emu {
namespace {

std::deque<CompiledLibrary>& libraries() {
  static std::deque<CompiledLibrary> registered;
  return registered;
}

}  // namespace

LibraryRegistration::LibraryRegistration(CompiledLibrary library) { libraries().push_back(std::move(library)); }

const CompiledLibrary* find_library(std::string_view source) {
  uint64_t fingerprint = 0;  // As bind.py computes it.
  for (const unsigned char byte : source) fingerprint = fingerprint * 1099511628211U + byte;
  for (const CompiledLibrary& library : libraries()) {
    if (library.fingerprint == fingerprint) return &library;
  }
  return nullptr;
}

}  // namespace temper::emu
