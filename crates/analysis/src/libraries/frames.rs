//! The names by which libraries' frames are known. `standing` tells from them whose code a frame is.

/// Parts of the paths of PyTorch's files, which is also run from source trees and archives.
pub const TORCH: &[&str] = &[
    "/torch/nn/",
    "/torch/optim/",
    "/torch/autograd/",
    "/torch/_",
    "/torch/utils/",
    "/torch/cuda/",
    "/torch/distributed/",
    "/torch/functional.py",
];

/// Parts of the paths of Python's standard library.
pub const STANDARD: &[&str] = &["/lib/python3", "/lib64/python3", "/Lib/"];

/// Parts of the paths of Python code that libraries write or download.
pub const GENERATED: &[&str] =
    &["/torchinductor_", "<eval_with_key>", "/transformers_modules/", "/torch_geometric.nn."];

/// Beginnings of the names of the shared libraries that every program has.
pub const RUNTIME_MODULES: &[&str] = &[
    "libvramtrace",
    "libcuda.",
    "libcudart.",
    "libc.",
    "libstdc++.",
    "libgcc_s.",
    "libpthread.",
    "ld-linux",
    "libpython",
];

/// Beginnings of the names of native functions that only pass an allocation on.
pub const RUNTIME_NAMES: &[&str] = &[
    "c10::",
    "at::detail::",
    "torch::unwind::",
    "torch::CapturedTraceback::",
    "vramtrace::",
    "vramtrace_burn::",
    "cudarc::",
    "std::",
    "core::",
    "alloc::",
    "test::",
    "__rust",
    "__libc_",
    "__gnu_cxx::",
    "__cudart",
    "libcudart_static",
    "cudaMalloc",
    "cudaFree",
    "cudaHostAlloc",
    // The header's templates, whose names begin with their type.
    "cudaError cudaMalloc",
    "cudaError cudaHostAlloc",
    "cuMem",
];

/// Parts of the paths of Rust's and C++'s standard libraries.
pub const RUNTIME_FILES: &[&str] = &["/rustc/", "/lib/rustlib/", "/usr/include/", "/include/c++/"];

/// Beginnings of the names of frameworks' functions. Crates are whole, since users call theirs `candle_mnist`.
pub const PACKAGE_NAMES: &[&str] = &[
    "candle_core::",
    "candle_nn::",
    "candle_transformers::",
    "burn_autodiff::",
    "burn_backend::",
    "burn_core::",
    "burn_cubecl::",
    "burn_cubecl_fusion::",
    "burn_dispatch::",
    "burn_fusion::",
    "burn_ir::",
    "burn_linalg::",
    "burn_nn::",
    "burn_optim::",
    "burn_std::",
    "burn_store::",
    "burn_tensor::",
    "burn_train::",
    "cubecl",
    "cubek",
    "tch::",
    "torch_sys::",
    "at::",
    "torch::",
    "thrust::",
    "cub::",
    "rmm::",
];

/// tch's C functions. A user's may begin alike, so these count only where there is no file to go by.
pub const BINDING_NAMES: &[&str] = &["atg_", "at_", "ato_", "atm_"];

/// Parts of the paths of installed packages' native sources.
pub const PACKAGE_FILES: &[&str] = &[
    "/registry/src/",
    "/git/checkouts/",
    "/cuda/include/",
    "/x86_64-linux/include/",
    "/sbsa-linux/include/",
    "site-packages/",
];

/// Beginnings of the installed paths of code whose loops are over a model's layers or parameters.
pub const MACHINERY: &[&str] = &[
    "torch/nn/",
    "torch/optim/",
    "torch/autograd/",
    "torch/serialization.py",
    "torch/_dynamo/convert_frame.py",
    "transformers/modeling_utils.py",
    "transformers/core_model_loading.py",
    "safetensors/",
];

/// Libraries' functions that move a whole module to another device.
pub const TEARDOWN: &[&str] = &["_apply", "teardown"];

/// A part of the paths of the code that runs compiled kernels.
pub const COMPILER: &str = "/torch/_inductor/";

/// The file that reads a checkpoint.
pub const LOADER: &str = "torch/serialization.py";
