#include "runtime/cublaslt.hpp"

#include "perclock/error.hpp"

namespace perclock::internal {

const CublasLt& cublaslt() {
  static const CublasLt functions;
  return functions;
}

void check_cublas(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError("cuBLASLt failed while " + std::string(doing) + ": " +
                    cublaslt().cublasLtGetStatusString(status));
}

}  // namespace perclock::internal
