// Runs an operator on the CPU, where the program cannot see it.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/grid_sampler_2d.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/record_function.h>

#include "scratch.h"
#include "operators.h"
#include "tensors.h"

// Null in a PyTorch that was built without them. Each sets the count of the calling thread alone.
extern "C" __attribute__((weak)) void omp_set_num_threads(int) noexcept;
extern "C" __attribute__((weak)) int MKL_Set_Num_Threads_Local(int);

namespace sim {

struct IgnoreWarnings : c10::WarningHandler {
    void process(const c10::Warning&) override {}
};

// While this guard lives, operators bypass dispatch modes, autograd, autocast and the profiler, and give no
// warning.
class DispatchBypass {
    IgnoreWarnings ignore_warnings;
    c10::WarningUtils::WarningHandlerGuard warnings{&ignore_warnings};
    at::DisableRecordFunctionGuard profiler;
    c10::impl::ForceDispatchKeyGuard keys{
        c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
        c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset};
    c10::AutoGradMode gradients{false};
    Scratch::InUse scratch;
};

// Thread pools would add threads to the program, and are slower than one thread on small tensors.
class OneThread {
    static inline const auto set_openmp = omp_set_num_threads;
    static inline const auto set_mkl = MKL_Set_Num_Threads_Local;
    const int openmp = at::get_num_threads();
    const int mkl = set_mkl ? set_mkl(1) : 0;

public:
    OneThread() {
        if (set_openmp) set_openmp(1);
    }
    ~OneThread() {
        if (set_openmp) set_openmp(openmp);
        if (set_mkl) set_mkl(mkl);
    }
};

// A copy of `value` in which each tensor has gone through `change`.
inline IValue map_tensors(const IValue& value, c10::function_ref<Tensor(const Tensor&)> change) {
    if (value.isTensor()) return value.toTensor().defined() ? IValue(change(value.toTensor())) : value;
    if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
    c10::impl::GenericList changed(value.toList().elementType());
    for (const IValue& element : value.toListRef()) changed.push_back(map_tensors(element, change));
    return changed;
}

// The seed of the next draw. It follows the CUDA generator, so torch.manual_seed() repeats a run, a
// checkpointed block drops the same elements again, and the program's CPU generator is left alone.
inline uint64_t next_seed(at::Generator generator) {
    return generator.current_seed() * 0x9E3779B97F4A7C15 + generator.get_offset();
}

// The CPU's generator takes only 32 bits of a seed.
inline at::Generator cpu_generator(uint64_t seed) {
    return at::detail::createCPUGenerator(seed ^ seed >> 32);
}

inline std::optional<Tensor> optional_tensor(const IValue& value) {
    return value.isTensor() && value.toTensor().defined() ? std::optional(value.toTensor()) : std::nullopt;
}

// Computes the first results of operators whose CPU equivalent has another name, or would use the program's
// generator.
inline std::optional<Stack> by_equivalent(const Operator& op, const Stack& in, uint64_t seed) {
    const auto named = [&](const char* name) { return op.find(name) ? in[*op.find(name)] : IValue(); };
    if (op.name == "native_dropout") {
        const Tensor& input = in[0].toTensor();
        const double kept = in[2].isBool() && !in[2].toBool() ? 1 : 1 - in[1].toDouble();
        const Tensor mask = input.new_empty(input.sizes(), at::kBool).bernoulli_(kept, cpu_generator(seed));
        return Stack{input.mul(mask).mul(kept > 0 ? 1 / kept : 0), mask};
    }
    if (op.name == "cudnn_batch_norm") {
        const auto [out, mean, scale] = at::native_batch_norm(
            in[0].toTensor(), optional_tensor(in[1]), optional_tensor(in[2]), optional_tensor(in[3]),
            optional_tensor(in[4]), in[5].toBool(), in[6].toDouble(), in[7].toDouble());
        return Stack{out, mean, scale};
    }
    if (op.name == "cudnn_batch_norm_backward") {
        const auto [input, weight, bias] = at::native_batch_norm_backward(
            in[1].toTensor(), in[0].toTensor(), optional_tensor(in[2]), optional_tensor(in[3]),
            optional_tensor(in[4]), optional_tensor(in[5]), optional_tensor(in[6]), true, in[7].toDouble(),
            {true, true, true});
        return Stack{input, weight, bias};
    }
    // On the CPU, forward saves a buffer for it.
    if (op.name == "log_sigmoid_backward") {
        const Tensor gradient = in[0].toTensor().mul(in[1].toTensor().neg().sigmoid());
        return Stack{in.size() > 3 ? in[3].toTensor().copy_(gradient) : gradient};
    }
    if (op.name == "cudnn_grid_sampler") {
        return Stack{at::grid_sampler_2d(in[0].toTensor(), in[1].toTensor(), 0, 0, true)};
    }
    if (has(op.name, "_scaled_dot_product_") && !has(op.name, "backward")) {
        const Tensor& query = in[0].toTensor();
        const auto for_each_head = [&](const IValue& shared) {
            return shared.toTensor().repeat_interleave(query.size(1) / shared.toTensor().size(1), 1);
        };
        return Stack{at::scaled_dot_product_attention(
            query, for_each_head(in[1]), for_each_head(in[2]), optional_tensor(named("attn_bias")), 0,
            named("is_causal").toBool(), named("scale").toOptional<double>())};
    }
    return std::nullopt;
}

inline bool has_equivalent(const Operator& op) {
    return is_among(op.name, {"native_dropout", "cudnn_batch_norm", "cudnn_batch_norm_backward",
                              "cudnn_grid_sampler"}) ||
           (has(op.name, "_scaled_dot_product_") && !has(op.name, "backward"));
}

inline bool runs_on_cpu(const Operator& op) {
    const bool needs_default_generator =
        op.handle.hasTag(at::Tag::nondeterministic_seeded) && !op.find("generator");
    return has_equivalent(op) ||
           (op.handle.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU) && !needs_default_generator);
}

// The type that an operator's floating-point arguments are first converted to, if any.
inline std::optional<at::ScalarType> working_type(const Operator& op) {
    // oneDNN takes no doubles. It would keep host memory for each shape that it has seen.
    if (has(op.name, "convolution") || has(op.name, "gelu") || op.name == "_addmm_activation")
        return at::kDouble;
    // In half precision the CPU's products are slow, and its softmax cannot widen its result.
    if (op.kind == Kind::Product || has(op.name, "softmax")) return at::kFloat;
    return std::nullopt;
}

inline void widen(Stack& arguments, at::ScalarType type) {
    for (IValue& argument : arguments) {
        argument = map_tensors(argument, [&](const Tensor& tensor) {
            return tensor.is_floating_point() && tensor.itemsize() < c10::elementSize(type) ? tensor.to(type)
                                                                                            : tensor;
        });
    }
}

// Takes CPU tensors, and gives the operator's results.
inline Stack run_on_cpu(const Operator& op, Stack arguments, uint64_t seed) {
    if (auto results = by_equivalent(op, arguments, seed)) return *results;
    for (size_t at = 0; at < arguments.size(); at++) {
        const auto& name = op.arguments()[at].name();
        if (arguments[at].isDevice()) arguments[at] = c10::Device(at::kCPU);
        if (name == "generator") arguments[at] = cpu_generator(seed);
        if (name == "half_to_float") arguments[at] = false;
        if (name == "input_dtype") arguments[at] = arguments[0].toTensor().scalar_type();
    }
    op.handle.callBoxed(&arguments);
    return arguments;
}

}  // namespace sim
