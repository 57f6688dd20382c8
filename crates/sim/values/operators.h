// What is known of an operator: from its schema, and for a few from its name.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string_view>

namespace sim {

enum class Kind {
    Ordinary,
    // It allocates, and leaves the contents undefined.
    Empty,
    Copy,
    // It hands one element to the host.
    Read,
    // It exists only for assertions, such as those of torch.distributions and torch.linalg.
    Assertion,
    // Its work grows faster than its operands.
    Product,
    // Its work is that of its result, however large its source.
    Gather,
    // It gives indices beside floating-point values.
    Order,
    // Its CUDA kernel reads the size of its result back from the device.
    Counting,
    // It applies one operation to each element of its lists.
    Foreach,
    // It merges a sparse tensor's duplicates, and reads back how many are left.
    Coalesce,
};

inline bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), name) != names.end();
}

inline bool has(std::string_view name, std::string_view part) { return name.find(part) != name.npos; }

// `add` for `aten::add.Tensor` and for `aten::add_.Tensor`.
inline std::string_view base_name(const c10::OperatorName& full) {
    std::string_view name = full.name;
    name.remove_prefix(name.find("::") + 2);
    if (name.back() == '_') name.remove_suffix(1);
    return name;
}

inline Kind kind_of(std::string_view name) {
    if (is_among(name, {"empty", "empty_strided"})) return Kind::Empty;
    if (name == "_coalesce") return Kind::Coalesce;
    if (name == "copy") return Kind::Copy;
    if (name == "_local_scalar_dense") return Kind::Read;
    if (is_among(name, {"_is_all_true", "_is_any_true", "_linalg_check_errors"})) return Kind::Assertion;
    if (has(name, "_foreach_") ||
        is_among(name, {"_fused_adam", "_fused_adamw", "_fused_sgd", "_fused_adagrad"})) {
        return Kind::Foreach;
    }
    if (is_among(name,
                 {"mm", "bmm", "addmm", "addbmm", "baddbmm", "addmv", "_addmm_activation", "_int_mm"}) ||
        has(name, "grouped_mm") || has(name, "convolution") || has(name, "attention") || has(name, "dist_")) {
        return Kind::Product;
    }
    if (is_among(name,
                 {"index", "index_select", "gather", "take", "nll_loss_forward", "nll_loss2d_forward"})) {
        return Kind::Gather;
    }
    if (is_among(name, {"sort", "topk", "max", "min", "cummax", "cummin", "kthvalue", "median", "mode"})) {
        return Kind::Order;
    }
    if (is_among(name, {"nonzero", "nms"}) || has(name, "unique")) return Kind::Counting;
    return Kind::Ordinary;
}

struct Operator {
    c10::OperatorHandle handle;
    std::string_view name;
    Kind kind;

    const std::vector<c10::Argument>& arguments() const { return handle.schema().arguments(); }

    std::optional<size_t> find(std::string_view argument) const {
        for (size_t at = 0; at < arguments().size(); at++) {
            if (arguments()[at].name() == argument) return at;
        }
        return std::nullopt;
    }

    bool writes(size_t at) const {
        const auto& argument = arguments()[at];
        // Batch normalisation writes these arguments, although its schemas do not say so.
        return (argument.alias_info() && argument.alias_info()->isWrite()) ||
               (is_among(argument.name(), {"running_mean", "running_var"}) && !has(name, "backward"));
    }

    bool reads(size_t at) const {
        const bool is_overwritten =
            at == 0 && writes(at) &&
            is_among(name, {"copy", "_foreach_copy", "fill", "zero", "_foreach_zero", "normal", "uniform",
                            "random", "bernoulli", "exponential", "cauchy", "geometric", "log_normal"});
        return !arguments()[at].is_out() && !is_overwritten;
    }
};

// Whether an operator's values come from a CUDA kernel. Every other operator is composed of such operators.
inline bool needs_values(const Operator& op) {
    if (op.kind == Kind::Read || op.kind == Kind::Assertion || op.kind == Kind::Coalesce) return true;
    const auto& full = op.handle.operator_name().name;
    // These choose a kernel by device inside one function.
    if (full == "aten::copy_" || full == "aten::convolution") return true;
    if (!op.handle.hasKernelForDispatchKey(c10::DispatchKey::CUDA)) return false;
    // These move real bytes already, or none.
    if (is_among(op.name, {"set", "resize", "_resize_output", "record_stream", "_efficientzerotensor",
                           "_cudnn_rnn_flatten_weight", "_cudnn_init_dropout_state", "_pin_memory"})) {
        return false;
    }
    for (const auto& result : op.handle.schema().returns()) {
        if (result.alias_info()) return result.alias_info()->isWrite();
        if (result.type()->kind() == c10::TypeKind::TensorType ||
            result.type()->kind() == c10::TypeKind::ListType) {
            return true;
        }
    }
    return op.handle.schema().is_mutable();
}

}  // namespace sim
