#pragma once

#include "backends/cuda/kernel.h"

namespace temper::cuda {

constexpr int kTransferThreads = 256;
constexpr int kTransferWords = 4;  // Of 16 bytes, for each thread.
constexpr int kMaxTransfers = 8;

// Copies between the device's memory and pinned memory. Grid: blocks of the longest, by transfers.
struct TransferParams {
  struct Run {
    const void* source;
    void* target;
    int64_t words;
  };

  Run runs[kMaxTransfers];
};

Kernel<TransferParams> transfer_kernel();

}  // namespace temper::cuda
