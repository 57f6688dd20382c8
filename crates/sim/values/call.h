// One call of a CUDA operator: whether its values are computed, and what takes their place if not.
//
// A result that is not computed is a stand-in: zeros if it is new, and otherwise what it held before. So is
// every result that is computed from one.
#pragma once

#include <cmath>

#include "cpu.h"

namespace sim {

// The most elements of a floating-point result that is computed. It is set before the first call.
inline double small_size;
// Programs branch on integers, so integer results may be this many times larger than `small_size`. So may an
// operator's inputs, and the multiplications of a matrix product.
constexpr double LARGE = 256;
// A product's operands are converted at each call, so it is skipped if one is more than this many times
// `small_size`.
constexpr double OPERAND = 16;

inline bool is_small(const Tensor& tensor) {
    return tensor.numel() <= (is_float(tensor) ? small_size : LARGE * small_size);
}

inline bool is_finite(const Tensor& tensor) {
    if (!tensor.defined() || !tensor.is_floating_point()) return true;
    // The element-wise test is slower, but it handles a mask of the lowest floats, whose sum overflows.
    return std::isfinite(tensor.sum().item<double>()) ||
           std::isfinite(tensor.sum(at::kDouble).item<double>());
}

class Call {
public:
    // Made before the CUDA kernel runs, since the operators inside it may change its arguments.
    Call(const Operator& op, Stack arguments) : op(op), arguments(std::move(arguments)) {
        for (size_t at = 0; at < this->arguments.size(); at++) {
            Tensors tensors;
            collect(this->arguments[at], tensors);
            for (const Tensor& tensor : tensors) {
                if (!is_dense_cuda(tensor)) {
                    is_possible &= !tensor.defined() || (tensor.is_cpu() && !op.writes(at));
                    continue;
                }
                storages.push_back(tensor.storage().data());
                if (op.writes(at)) written.push_back(tensor);
                if (op.reads(at)) inputs.push_back(tensor);
            }
        }
        // Scattering into a new tensor does not use what it held.
        for (const Tensor& target : written)
            vramtraceSimMarkUnwritten(address_of(target), span_of(target), false);
        is_possible &= !vramtraceSimDefers() && runs_on_cpu(op);
        for (const Tensor& input : inputs) {
            const bool stand_in = is_stand_in(input);
            has_stand_in |= stand_in;
            has_large_stand_in |= stand_in && !is_small(input);
        }
        if (is_possible && op.handle.hasTag(at::Tag::nondeterministic_seeded)) seed = next_seed(generator());
        if (is_possible && !written.empty()) attempt([&] { save_inputs(); });
    }

    bool reads_stand_in() const { return has_stand_in; }

    // Why the CPU could not compute what it should have; empty if it could.
    const std::string& failure() const { return why_not; }

    // Computes ahead of the kernel, and gives the count that the kernel will read from the device.
    std::optional<int64_t> count() {
        if (is_possible && largest(inputs) <= LARGE * small_size) attempt([&] { compute(); });
        if (values.empty()) return std::nullopt;
        const auto dim = op.find("dim");
        const bool has_dim = dim && arguments[*dim].isInt();
        const int64_t count = values[0].size(has_dim ? arguments[*dim].toInt() : 0);
        // For booleans, unique() reads how many are true, and any number short of all means both values.
        const bool counts_trues = has(op.name, "_unique") && inputs[0].scalar_type() == at::kBool;
        return counts_trues ? count - 1 : count;
    }

    // Gives values to the written arguments and to the results that the kernel has returned.
    void finish(c10::ArrayRef<IValue> results) {
        Tensors outputs = written;
        for (size_t at = 0; at < results.size(); at++) {
            if (!op.handle.schema().returns()[at].alias_info()) collect(results[at], outputs);
        }
        if (is_possible && values.empty() && is_affordable(outputs)) attempt([&] { compute(); });
        // Some kernels learn their size in another way than by reading a count, and so have it wrong.
        if (op.kind == Kind::Counting && !values.empty() && outputs[0].sizes() != values[0].sizes()) {
            DispatchBypass bypass;
            outputs[0].resize_(values[0].sizes());
        }
        for (size_t at = 0; at < outputs.size(); at++) {
            if (is_dense_cuda(outputs[at])) settle(outputs[at], at < values.size() ? values[at] : Tensor());
        }
    }

    // Computes the results on the CPU, at any size, for a kernel that cannot run at all. Its errors reach the
    // program.
    Stack replace_kernel() {
        TORCH_CHECK(is_possible, op.name, " cannot run on the simulated GPU, nor on the CPU in its place");
        DispatchBypass bypass;
        compute();
        for (size_t at = 0; at < written.size(); at++) written[at].resize_(values[at].sizes());
        Stack results;
        size_t next_written = 0, next_new = written.size();
        for (const auto& result : op.handle.schema().returns()) {
            if (result.alias_info()) {
                results.push_back(written.at(next_written++));
                continue;
            }
            const Tensor& value = values.at(next_new++);
            const auto options = value.options().device(inputs.at(0).device());
            results.push_back(at::empty_strided(value.sizes(), value.strides(), options));
        }
        return results;
    }

private:
    const Operator& op;
    const Stack arguments;
    Tensors inputs, written;
    // Where the arguments' storages were. An output that is anywhere else is new.
    std::vector<const void*> storages;
    // Copies of the inputs that the kernel may write over.
    std::vector<std::pair<const c10::TensorImpl*, Tensor>> saved;
    // On the CPU: the written arguments, and then the other results.
    Tensors values;
    bool is_possible = true, has_stand_in = false, has_large_stand_in = false;
    uint64_t seed = 0;
    std::string why_not;

    // The CPU checks what a GPU would only assert, such as indices. The program must not get those errors.
    void attempt(c10::function_ref<void()> work) {
        try {
            DispatchBypass bypass;
            std::optional<OneThread> one_thread;
            if (std::isfinite(small_size)) one_thread.emplace();
            return work();
        } catch (const c10::Error& error) {
            why_not = error.what_without_backtrace();
        } catch (const std::exception& error) {
            why_not = error.what();
        }
        is_possible = false;
        values.clear();
    }

    at::Generator generator() const {
        const auto given = op.find("generator");
        if (given && arguments[*given].isGenerator()) return arguments[*given].toGenerator();
        const Tensors& near = written.empty() ? inputs : written;
        return at::globalContext().defaultGenerator(near.empty() ? at::Device(at::kCUDA) : near[0].device());
    }

    void save_inputs() {
        for (const Tensor& input : inputs) {
            const auto shares = [&](const Tensor& target) { return target.is_alias_of(input); };
            if (is_small(input) && std::any_of(written.begin(), written.end(), shares)) {
                saved.emplace_back(input.unsafeGetTensorImpl(), host_view(input).clone());
            }
        }
    }

    static double largest(const Tensors& tensors) {
        int64_t most = 0;
        for (const Tensor& tensor : tensors) most = std::max(most, tensor.defined() ? tensor.numel() : 0);
        return most;
    }

    bool is_affordable(const Tensors& outputs) const {
        bool gives_integers = false;
        for (const Tensor& output : outputs) {
            if (!output.defined()) continue;
            if (!is_small(output) && (op.kind != Kind::Order || has_stand_in)) return false;
            gives_integers |= !is_float(output);
        }
        if (op.kind == Kind::Gather) return true;
        if (op.kind != Kind::Product) {
            return largest(inputs) <= LARGE * small_size && (gives_integers || !has_large_stand_in);
        }
        // An m by k and a k by n matrix take m * k * n multiplications.
        std::vector<double> sizes{1, 1};
        for (const Tensor& input : inputs) sizes.push_back(input.numel());
        std::sort(sizes.rbegin(), sizes.rend());
        return !has_large_stand_in && sizes[0] <= OPERAND * small_size &&
               std::sqrt(sizes[0] * sizes[1] * largest(outputs)) <= LARGE * small_size;
    }

    Stack host_arguments() const {
        Stack host;
        for (size_t at = 0; at < arguments.size(); at++) {
            host.push_back(map_tensors(arguments[at], [&](const Tensor& tensor) {
                if (!is_dense_cuda(tensor)) return tensor;
                if (!op.reads(at)) return at::empty(tensor.sizes(), tensor.dtype());
                for (const auto& [original, copy] : saved) {
                    if (original == tensor.unsafeGetTensorImpl()) return op.writes(at) ? copy.clone() : copy;
                }
                return op.writes(at) ? host_view(tensor).clone() : host_view(tensor);
            }));
        }
        // A row of zeros is not a valid distribution, so this turns it into a uniform one.
        if (op.name == "multinomial" && has_stand_in)
            host[0] = host[0].toTensor().to(at::kFloat).abs().add(1e-30);
        return host;
    }

    void compute() {
        Stack host = host_arguments(), results;
        const auto type = working_type(op);
        if (type) widen(host, *type);
        try {
            results = run_on_cpu(op, host, seed);
        } catch (const c10::Error&) {
            // The CPU lacks many kernels in half precision, and takes fewer mixtures of types.
            if (type) throw;
            widen(host = host_arguments(), at::kFloat);
            results = run_on_cpu(op, host, seed);
        }
        for (size_t at = 0; at < host.size(); at++) {
            if (op.writes(at)) collect(host[at], values);
        }
        values.erase(
            std::remove_if(values.begin(), values.end(), [](auto& value) { return !value.defined(); }),
            values.end());
        for (size_t at = 0; at < results.size(); at++) {
            if (!op.handle.schema().returns()[at].alias_info()) collect(results[at], values);
        }
        if (has_stand_in) make_finite();
    }

    // Dividing by a stand-in or taking its logarithm must not look like divergence. An infinity that the
    // program has put in, as a mask does, stays.
    void make_finite() {
        if (std::all_of(values.begin(), values.end(), is_finite)) return;
        const Stack host = host_arguments();
        Tensors sources;
        for (size_t at = 0; at < host.size(); at++) {
            if (host[at].isDouble() && !std::isfinite(host[at].toDouble())) return;
            if (op.reads(at)) collect(host[at], sources);
        }
        if (!std::all_of(sources.begin(), sources.end(), is_finite)) return;
        for (Tensor& value : values) {
            if (!is_finite(value)) value = value.nan_to_num(0, 1, -1);
        }
    }

    void settle(const Tensor& output, const Tensor value) {
        bool is_stored = false;
        // Results that only backward reads may differ between the devices.
        if (value.defined() && value.sizes() == output.sizes()) {
            attempt([&] {
                store(output, value);
                is_stored = true;
            });
        }
        const bool is_new =
            std::find(storages.begin(), storages.end(), output.storage().data()) == storages.end();
        if (!is_stored && is_new && !vramtraceSimDefers()) clear_storage(output);
        mark(output, !is_stored || has_stand_in);
    }
};

}  // namespace sim
