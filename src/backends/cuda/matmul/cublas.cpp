#include "backends/cuda/matmul/cublas.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include "core/log.h"

namespace temper::cuda {
namespace {

constexpr uint64_t kMaxWorkspaceBytes = 32 << 20;
constexpr size_t kMaxRecipes = 4096;
constexpr uint32_t kAlignmentBytes = 16;  // Of every tensor of a plan.

void* library() {
  static void* const loaded = [] {
    const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
    void* found = dlopen(name.c_str(), RTLD_NOW);
    if (found == nullptr) log_debug("cuBLASLt is not used: {}", dlerror());
    return found;
  }();
  return loaded;
}

#define TEMPER_CUBLAS(name) reinterpret_cast<decltype(&(name))>(dlsym(library(), #name))

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed: {}", TEMPER_CUBLAS(cublasLtGetStatusString)(status));
}

template <class Handle, class... Args>
auto make(cublasStatus_t (*create)(Handle**, Args...), auto destroy, std::type_identity_t<Args>... args) {
  Handle* handle = nullptr;
  check(create(&handle, args...));
  return std::shared_ptr<Handle>(handle, destroy);
}

void set(auto setter, const auto& handle, auto attribute, auto value) {
  check(setter(handle.get(), attribute, &value, sizeof value));
}

cudaDataType_t type_of(DType dtype) {
  if (dtype == DType::F32) return CUDA_R_32F;
  return dtype == DType::F16 ? CUDA_R_16F : CUDA_R_16BF;
}

// cuBLASLt is column-major, so it sees each of our matrices transposed.
auto make_layout(DType dtype, int64_t rows, int64_t columns, int64_t batch, int64_t batch_stride) {
  auto layout = make(TEMPER_CUBLAS(cublasLtMatrixLayoutCreate), TEMPER_CUBLAS(cublasLtMatrixLayoutDestroy),
                     type_of(dtype), columns, rows, columns);
  const auto setter = TEMPER_CUBLAS(cublasLtMatrixLayoutSetAttribute);
  set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
  set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch_stride);
  return layout;
}

auto make_preference() {
  auto preference = make(TEMPER_CUBLAS(cublasLtMatmulPreferenceCreate), TEMPER_CUBLAS(cublasLtMatmulPreferenceDestroy));
  const auto setter = TEMPER_CUBLAS(cublasLtMatmulPreferenceSetAttribute);
  set(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
  // Splits of k must be added in f32, not in the result's type.
  set(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto operand : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(setter, preference, operand, kAlignmentBytes);
  }
  return preference;
}

}  // namespace

bool Cublas::is_installed() { return library() != nullptr; }

// The descriptors of one product, and the library's choice of kernel for it.
struct Cublas::Recipe {
  Recipe(cublasLtHandle_t handle, const MatmulParams& product, int64_t batch, bool b_by_columns)
      : operation(make(TEMPER_CUBLAS(cublasLtMatmulDescCreate), TEMPER_CUBLAS(cublasLtMatmulDescDestroy),
                       CUBLAS_COMPUTE_32F, CUDA_R_32F)),
        a(make_layout(product.a.dtype, product.m, product.k, batch, product.a.batch.strides[0])),
        b(make_layout(product.b.dtype, b_by_columns ? product.k : product.n, b_by_columns ? product.n : product.k,
                      batch, product.b.batch.strides[0])),
        out(make_layout(product.out_dtype, product.m, product.n, batch, product.m * product.n)) {
    set(TEMPER_CUBLAS(cublasLtMatmulDescSetAttribute), operation, CUBLASLT_MATMUL_DESC_TRANSA,
        int32_t{b_by_columns ? CUBLAS_OP_N : CUBLAS_OP_T});
    int found = 0;
    check(TEMPER_CUBLAS(cublasLtMatmulAlgoGetHeuristic)(handle, operation.get(), b.get(), a.get(), out.get(), out.get(),
                                                        make_preference().get(), 1, &best, &found));
    require(found > 0, "cuBLASLt has no kernel for m={} n={} k={}", product.m, product.n, product.k);
  }

  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> a;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> b;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> out;
  cublasLtMatmulHeuristicResult_t best{};
};

void Cublas::record(Builder& builder, const MatmulParams& product, int64_t batch, bool b_by_columns) {
  if (!handle_) handle_ = make(TEMPER_CUBLAS(cublasLtCreate), TEMPER_CUBLAS(cublasLtDestroy));
  const auto handle = std::static_pointer_cast<cublasLtContext>(handle_);
  if (recipes_.size() > kMaxRecipes) recipes_.clear();
  auto& recipe =
      recipes_[{product.m, product.n, product.k, batch, product.a.batch.strides[0], product.b.batch.strides[0],
                static_cast<int>(product.a.dtype), static_cast<int>(product.out_dtype), b_by_columns}];
  if (!recipe) recipe = std::make_shared<const Recipe>(handle.get(), product, batch, b_by_columns);
  const size_t workspace_bytes = recipe->best.workspaceSize;
  void* workspace = workspace_bytes > 0 ? builder.workspace<std::byte>(workspace_bytes) : nullptr;

  builder.enqueue([=, recipe = recipe](const Gpu& gpu) {
    static const auto multiply = TEMPER_CUBLAS(cublasLtMatmul);
    const float one = 1;
    const float zero = 0;
    const auto& [operation, a, b, out, best] = *recipe;
    check(multiply(handle.get(), operation.get(), &one, product.b.data, b.get(), product.a.data, a.get(), &zero,
                   product.out, out.get(), product.out, out.get(), &best.algo, workspace, workspace_bytes,
                   gpu.stream()));
  });
}

}  // namespace temper::cuda
