// Device memory is host memory at the same address, so a CPU tensor can be a view of a CUDA tensor.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/empty_strided.h>

#include "simulator.h"

namespace sim {

using at::Tensor;
using c10::IValue;
using Tensors = std::vector<Tensor>;
using Stack = std::vector<IValue>;

// Sparse, nested and quantized tensors are made of dense ones, whose operators are seen one by one.
inline bool is_dense_cuda(const Tensor& tensor) {
    return tensor.defined() && tensor.is_cuda() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
           !tensor.is_quantized() && !tensor._is_zerotensor() && tensor.has_storage();
}

inline bool is_float(const Tensor& tensor) { return tensor.is_floating_point() || tensor.is_complex(); }

inline void collect(const IValue& value, Tensors& tensors) {
    if (value.isTensor()) {
        tensors.push_back(value.toTensor());
    } else if (value.isList()) {
        for (const IValue& element : value.toListRef()) collect(element, tensors);
    }
}

// This avoids `data_ptr()`, which would make a lazy clone copy its storage.
inline const char* address_of(const Tensor& tensor) {
    return static_cast<const char*>(tensor.storage().data()) + tensor.storage_offset() * tensor.itemsize();
}

// The bytes from the first element to the last.
inline uint64_t span_of(const Tensor& tensor) {
    return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
}

inline bool is_stand_in(const Tensor& tensor) {
    return vramtraceSimIsStandIn(address_of(tensor), span_of(tensor));
}

// The gaps of a strided tensor belong to other tensors, so they are never declared real.
inline void mark(const Tensor& tensor, bool stand_in) {
    if (stand_in || tensor.is_non_overlapping_and_dense()) {
        vramtraceSimMarkStandIn(address_of(tensor), span_of(tensor), stand_in);
    } else {
        vramtraceSimMarkUnwritten(address_of(tensor), span_of(tensor), false);
    }
}

// A reused block holds stale bytes, which may read as NaN or as an index that is out of range.
inline void clear_storage(const Tensor& tensor) {
    const auto& storage = tensor.storage();
    vramtraceSimWrite(storage.data(), nullptr, storage.nbytes());
    vramtraceSimMarkStandIn(storage.data(), storage.nbytes(), false);
    vramtraceSimMarkUnwritten(storage.data(), storage.nbytes(), true);
}

inline Tensor host_view(const Tensor& tensor) {
    // FSDP frees the storage of tensors that keep their shape.
    TORCH_CHECK(tensor.storage().data() || tensor.numel() == 0, "a tensor has no memory");
    c10::Storage storage(c10::Storage::use_byte_size_t(), span_of(tensor),
                         c10::DataPtr(const_cast<char*>(address_of(tensor)), at::kCPU));
    auto view = at::detail::make_tensor<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
    view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides());
    view._set_conj(tensor.is_conj());
    view._set_neg(tensor.is_neg());
    return view;
}

inline bool is_laid_out_alike(const Tensor& one, const Tensor& other) {
    return one.dtype() == other.dtype() && one.sizes() == other.sizes() && one.is_conj() == other.is_conj() &&
           one.is_neg() == other.is_neg() && one.is_non_overlapping_and_dense() &&
           (one.strides() == other.strides() || (one.is_contiguous() && other.is_contiguous()));
}

inline void store(const Tensor& target, const Tensor& values) {
    if (is_laid_out_alike(target, values)) {
        vramtraceSimWrite(address_of(target), address_of(values), span_of(target));
    } else {
        vramtraceSimWillWrite(address_of(target), span_of(target));
        host_view(target).copy_(values);
    }
}

}  // namespace sim
