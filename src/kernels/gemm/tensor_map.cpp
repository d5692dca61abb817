#include "kernels/gemm/tensor_map.hpp"

#include <array>
#include <string>

#include "base/cuda/context.hpp"
#include "base/cuda/runtime.hpp"

namespace perclock::internal {

CUtensorMap make_tensor_map(const void* data, std::uint64_t rows, std::uint64_t columns,
                            std::uint64_t row_stride, std::uint32_t box_rows,
                            std::uint32_t box_columns) {
  static const auto encode =
      driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled", 12000);
  if (encode == nullptr) throw DeviceError("the driver has no tensor maps; update it");
  const std::array<cuuint64_t, 2> shape{columns, rows};
  const cuuint64_t row_bytes = 2 * row_stride;
  const std::array<cuuint32_t, 2> box{box_columns, box_rows};
  const std::array<cuuint32_t, 2> every_element{1, 1};
  CUtensorMap map{};
  const auto attempt = [&] {
    return encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, shape.size(), const_cast<void*>(data),
                  shape.data(), &row_bytes, box.data(), every_element.data(),
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult status = attempt();
  // A new thread has no context until its first launch, and the driver does not give it one.
  if (status == CUDA_ERROR_INVALID_CONTEXT) {
    check_cuda(cudaSetDevice(current_device()), "making a tensor map");
    status = attempt();
  }
  if (status != CUDA_SUCCESS)
    throw DeviceError("CUDA failed while making a tensor map: error " + std::to_string(status));
  return map;
}

}  // namespace perclock::internal
