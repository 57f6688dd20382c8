// Gives real values to PyTorch's CUDA operators on the simulated GPU, whose kernels do nothing.
//
// Each operator's own CUDA code runs, so it allocates as it would on a GPU. Its results are then computed by
// its CPU kernel. The hook is at the BackendSelect key, the last before a device's kernel, so it is beneath
// autograd, autocast and every mode. PyTorch's C++ interface changes with each release, so the simulated
// runtime compiles this file against the PyTorch that the program has loaded.
//
// An operator such as `nonzero` counts on the device, reads the count back and allocates that much. Its hook
// computes first, and the toolkit answers that one read, so the allocations are still the CUDA code's own.

#include <ATen/ops/_sparse_coo_tensor_unsafe.h>

#include "call.h"

namespace sim {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;

constexpr DispatchKeySet BENEATH(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);

// How many CUDA operators this thread is inside.
thread_local int depth = 0;
// The operators inside this one need no values.
thread_local bool is_muted = false;

void tell_of_stand_in(const std::string& what, const char* outcome) {
    const auto message = what + " comes from a result that was not computed, so " + outcome +
                         ". VRAMTRACE_SIM_VALUES=all computes large results too, slowly";
    vramtraceSimLimit(message.c_str());
}

class Hook final : public c10::OperatorKernel {
public:
    explicit Hook(Operator op)
        : op(op), selects_backend(op.handle.hasKernelForDispatchKey(DispatchKey::BackendSelect)) {}

    void operator()(const c10::OperatorHandle&, DispatchKeySet keys, Stack* stack) {
        const auto arguments = torch::jit::last(*stack, op.arguments().size());
        keys = selects_backend ? keys_of_factory(arguments) : keys & BENEATH;
        const auto wanted = op.kind == Kind::Coalesce ? DispatchKey::SparseCUDA : DispatchKey::CUDA;
        if (keys.highestPriorityTypeId() != wanted || (is_muted && op.kind != Kind::Empty)) {
            return op.handle.redispatchBoxed(keys, stack);
        }
        switch (op.kind) {
        case Kind::Empty: return allocate(keys, stack);
        case Kind::Read: return read(arguments[0].toTensor(), keys, stack);
        case Kind::Assertion: return assert_on(arguments[0].toTensor(), keys, stack);
        case Kind::Coalesce: return coalesce(arguments[0].toTensor(), keys, stack);
        case Kind::Foreach: return for_each(arguments.vec(), keys, stack);
        default:
            return moves_bytes(arguments) ? move(arguments.vec(), keys, stack)
                                          : compute(arguments.vec(), keys, stack);
        }
    }

private:
    const Operator op;
    // This hook has replaced the kernel that finds a factory's device.
    const bool selects_backend;
    mutable std::atomic<const char*> missing_library{has(op.name, "_fft_") ? "cuFFT" : nullptr};
    mutable std::atomic<bool> has_failed{false};

    DispatchKeySet keys_of_factory(c10::ArrayRef<IValue> arguments) const {
        const size_t at = *op.find("dtype");
        return DispatchKeySet(c10::computeDispatchKey(arguments[at].toOptional<at::ScalarType>(),
                                                      arguments[at + 1].toOptional<at::Layout>(),
                                                      arguments[at + 2].toOptional<at::Device>()));
    }

    c10::ArrayRef<IValue> run_kernel(DispatchKeySet keys, Stack* stack, bool mutes = false) const {
        struct Inside {
            const bool was_muted, counts;
            ~Inside() {
                depth--;
                is_muted = was_muted;
                if (counts) vramtraceSimAnswerNextRead(-1);
            }
        } inside{is_muted, op.kind == Kind::Counting || op.kind == Kind::Coalesce};
        depth++;
        is_muted |= mutes;
        op.handle.redispatchBoxed(keys, stack);
        return torch::jit::last(*stack, op.handle.schema().returns().size());
    }

    void allocate(DispatchKeySet keys, Stack* stack) const {
        const Tensor& tensor = run_kernel(keys, stack)[0].toTensor();
        if (is_dense_cuda(tensor) && !vramtraceSimDefers()) clear_storage(tensor);
    }

    void read(const Tensor& tensor, DispatchKeySet keys, Stack* stack) const {
        if (depth == 0 && tensor.scalar_type() == at::kBool && is_dense_cuda(tensor) && is_stand_in(tensor)) {
            tell_of_stand_in("a condition that the program tests", "it may take another path than on a GPU");
        }
        run_kernel(keys, stack);
    }

    // A stand-in need not be a valid probability or scale, so an assertion about one is made to pass.
    void assert_on(const Tensor& tensor, DispatchKeySet keys, Stack* stack) const {
        const bool is_waived = is_dense_cuda(tensor) && is_stand_in(tensor) && !vramtraceSimDefers();
        if (is_waived && op.handle.schema().returns().empty())
            return torch::jit::drop(*stack, op.arguments().size());
        const auto answers = run_kernel(keys, stack);
        if (is_waived) {
            const bool holds = op.name == "_is_all_true";
            vramtraceSimWrite(address_of(answers[0].toTensor()), &holds, 1);
            mark(answers[0].toTensor(), false);
        }
    }

    void coalesce(Tensor sparse, DispatchKeySet keys, Stack* stack) const {
        Tensor indices, values, merged;
        {
            DispatchBypass bypass;
            indices = sparse._indices(), values = sparse._values();
            merged = at::_sparse_coo_tensor_unsafe(host_view(indices), host_view(values), sparse.sizes())
                         .coalesce();
            vramtraceSimAnswerNextRead(merged._nnz());
        }
        Tensor result = run_kernel(keys, stack)[0].toTensor();
        DispatchBypass bypass;
        // Some releases learn the count in another way, and so have it wrong.
        if (result._nnz() != merged._nnz()) stack->back() = result = merged.to(sparse.device());
        store(result._indices(), merged._indices());
        store(result._values(), merged._values());
        mark(result._indices(), is_stand_in(indices));
        mark(result._values(), is_stand_in(values));
    }

    // Whether a copy or a memset does all the work, at any size.
    bool moves_bytes(c10::ArrayRef<IValue> arguments) const {
        if (op.kind == Kind::Copy) {
            const Tensor &target = arguments[0].toTensor(), &source = arguments[1].toTensor();
            return !is_dense_cuda(target) || !is_dense_cuda(source) || is_laid_out_alike(target, source);
        }
        const bool fills_with_zero = op.name == "fill" && arguments[1].isScalar() &&
                                     !arguments[1].isComplexDouble() && arguments[1].toScalar().equal(0) &&
                                     !std::signbit(arguments[1].toScalar().toDouble());
        return (op.name == "zero" || fills_with_zero) &&
               arguments[0].toTensor().is_non_overlapping_and_dense();
    }

    void move(const Stack& arguments, DispatchKeySet keys, Stack* stack) const {
        const Tensor& target = arguments[0].toTensor();
        const Tensor source = op.kind == Kind::Copy ? arguments[1].toTensor() : Tensor();
        const bool stand_in = is_dense_cuda(source) && is_stand_in(source);
        run_kernel(keys, stack);
        if (!is_dense_cuda(target)) return;
        if (op.name == "fill" && !vramtraceSimDefers())
            vramtraceSimWrite(address_of(target), nullptr, span_of(target));
        mark(target, stand_in);
    }

    void compute(Stack arguments, DispatchKeySet keys, Stack* stack) const {
        Call call(op, std::move(arguments));
        if (op.kind == Kind::Counting) {
            const auto count = call.count();
            // Without an answer the kernel would take stale bytes for a size.
            if (op.name != "nms") vramtraceSimAnswerNextRead(count.value_or(0));
            if (!count || call.reads_stand_in()) {
                tell_of_stand_in("the size of a tensor (from a mask, nonzero or unique)",
                                 "it may differ on a GPU, and so may memory");
            }
        }
        const size_t beneath = stack->size() - op.arguments().size();
        if (!try_kernel(call, keys, stack)) {
            stack->resize(beneath);
            for (IValue& result : call.replace_kernel()) stack->push_back(std::move(result));
        }
        call.finish(c10::ArrayRef<IValue>(*stack).slice(beneath));
        tell_of_failure(call);
    }

    // False if the CPU must take the kernel's place.
    bool try_kernel(const Call& call, DispatchKeySet keys, Stack* stack) const {
        try {
            if (!missing_library) {
                run_kernel(keys, stack);
                return true;
            }
        } catch (const c10::Error& error) {
            const std::string_view said = error.what_without_backtrace();
            // Older releases check the probabilities on the host.
            if (call.reads_stand_in() && has(said, "invalid multinomial distribution")) return false;
            if (!has(said, "cusolver") && !has(said, "libtorch_cuda_linalg")) throw;
            missing_library = "cuSOLVER";
        }
        const auto message =
            op.handle.operator_name().name + " needs " + missing_library.load() +
            ", which is not simulated, so it runs on the CPU and its workspace is not counted. "
            "Leave room for that, or measure it on a GPU";
        vramtraceSimLimit(message.c_str());
        return false;
    }

    // Small and large tensors can share a list, so each element is handled as a separate call.
    void for_each(const Stack& arguments, DispatchKeySet keys, Stack* stack) const {
        const auto results = run_kernel(keys, stack, true);
        const auto place_of = [](const IValue& value, size_t place) -> IValue {
            if (!value.isList() || value.toListRef().empty()) return value;
            c10::impl::GenericList one(value.toList().elementType());
            one.push_back(value.toListRef()[place]);
            return one;
        };
        for (size_t place = 0; place < arguments[0].toListRef().size(); place++) {
            Stack own_arguments, own_results;
            for (const IValue& argument : arguments) own_arguments.push_back(place_of(argument, place));
            for (const IValue& result : results) own_results.push_back(place_of(result, place));
            if (const auto at = op.find("scalars"); at && arguments[*at].isTensor()) {
                DispatchBypass bypass;
                own_arguments[*at] = arguments[*at].toTensor().narrow(0, place, 1);
            }
            Call call(op, std::move(own_arguments));
            call.finish(own_results);
            tell_of_failure(call);
        }
    }

    void tell_of_failure(const Call& call) const {
        if (depth > 0 || call.failure().empty() || call.reads_stand_in() || has_failed.exchange(true)) return;
        const auto message = op.handle.operator_name().name +
                             " was not computed, since on the CPU it fails: " +
                             call.failure().substr(0, call.failure().find('\n')) +
                             ". Run the program on the CPU to see whether the fault is its own";
        vramtraceSimLimit(message.c_str());
    }
};

// Called again when more libraries have been loaded, never by two threads at once.
void install() {
    Scratch::install();
    // Replacing a factory's kernel warns.
    DispatchBypass bypass;
    auto& dispatcher = c10::Dispatcher::singleton();
    // Never destroyed: other threads may call operators while the process exits.
    static auto* hooked = new std::unordered_map<c10::OperatorName, c10::RegistrationHandleRAII>;
    for (const auto& name : dispatcher.getAllOpNames()) {
        // The program's own operators may have effects, so they must not run twice.
        if (name.name.rfind("aten::", 0) != 0 && name.name.rfind("torchvision::", 0) != 0) continue;
        const auto handle = dispatcher.findSchema(name);
        if (!handle || hooked->count(name)) continue;
        const auto base = base_name(handle->operator_name());
        const Operator op{*handle, base, kind_of(base)};
        if (!needs_values(op)) continue;
        if (handle->hasKernelForDispatchKey(DispatchKey::BackendSelect) && !op.find("layout")) continue;
        auto kernel = c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Hook>(op));
        hooked->emplace(name, dispatcher.registerImpl(name, DispatchKey::BackendSelect, std::move(kernel),
                                                      std::nullopt, nullptr, "vramtrace's simulated GPU"));
    }
}

}  // namespace
}  // namespace sim

// `small_size` is the most elements of a floating-point result that is computed; UINT64_MAX is no limit.
extern "C" __attribute__((visibility("default"))) void vramtraceSimInstallValues(uint64_t small_size) {
    sim::small_size = small_size == UINT64_MAX ? INFINITY : small_size;
    try {
        sim::install();
    } catch (const std::exception& error) {
        const auto message =
            std::string("this PyTorch refused the hooks that compute values: ") + error.what();
        vramtraceSimLimit(message.substr(0, message.find('\n')).c_str());
    }
}
