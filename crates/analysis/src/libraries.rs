//! Memory that a library keeps for itself, known by the native frames that allocate it.

use std::cell::OnceCell;

use super::standing::module_of;
use vramtrace_capture::{Capture, Frame, FrameId, Kind, OriginId, file_name};

#[derive(Debug, PartialEq, Eq)]
pub struct Library {
    /// Stands as the finding's holder.
    pub name: &'static str,
    pub advice: &'static str,
    /// What to do if it keeps growing. `None` if it has a capacity, so that growth is no leak.
    pub if_growing: Option<&'static str>,
    /// Parts of function names (for the host's libraries, beginnings), and beginnings of file names.
    pub functions: &'static [&'static str],
    pub modules: &'static [&'static str],
}

impl Library {
    /// Whether a frame is in this library. `fits` compares a function's name with one of `functions`.
    pub fn has(&self, capture: &Capture, frame: &Frame, fits: impl Fn(&str, &str) -> bool) -> bool {
        let module = module_name(capture, frame);
        self.modules.iter().any(|name| module.starts_with(name))
            || frame.calls.iter().any(|call| self.functions.iter().any(|name| fits(&call.function, name)))
    }
}

/// The file name of a frame's executable or shared library; empty if it has none.
pub fn module_name<'a>(capture: &'a Capture, frame: &Frame) -> &'a str {
    module_of(capture, frame).map_or("", |module| file_name(&module.path))
}

const ONE_HANDLE: Option<&str> = Some("make one handle and reuse it, or destroy each one that you make");
const ONE_STREAM: Option<&str> = Some(
    "PyTorch keeps a workspace for each thread and stream that multiplies matrices, so reuse threads and streams",
);
const OWN_POOL: Option<&str> = Some(
    "the framework's pool keeps asking for more, so something keeps its arrays alive; the line shown is only \
     where the pool ran out",
);

/// A stack's library is the first to match its innermost matching frame.
static LIBRARIES: [Library; 13] = [
    Library {
        name: "cuBLASLt workspace",
        advice: "no Python object holds it, so del, gc.collect() and empty_cache() will not help; \
                 CUBLASLT_WORKSPACE_SIZE sets its size",
        if_growing: ONE_STREAM,
        functions: &["getCUDABlasLtWorkspace", "getNewCUDABlasLtWorkspace", "CublasLtWorkspace"],
        modules: &[],
    },
    Library {
        name: "cuBLAS workspace",
        advice: "no Python object holds it, so del, gc.collect() and empty_cache() will not help; \
                 torch._C._cuda_clearCublasWorkspaces() frees it and CUBLAS_WORKSPACE_CONFIG sets its size",
        if_growing: ONE_STREAM,
        functions: &["getCurrentCUDABlasHandle", "at::cuda::getNewWorkspace", "setWorkspaceForHandle"],
        modules: &[],
    },
    Library {
        name: "cuDNN dropout state",
        advice: "PyTorch keeps one for each device on which an RNN with dropout has trained; it cannot be freed",
        if_growing: None,
        functions: &["cudnn_init_dropout_state", "get_dropout_state"],
        modules: &[],
    },
    Library {
        name: "cuBLAS handle",
        advice: "cuBLAS keeps it until the handle is destroyed",
        if_growing: ONE_HANDLE,
        functions: &["cublasCreate", "cublasLtCreate"],
        modules: &["libcublas"],
    },
    Library {
        name: "cuDNN handle",
        advice: "cuDNN keeps it until the handle is destroyed",
        if_growing: ONE_HANDLE,
        functions: &["cudnnCreate"],
        modules: &["libcudnn"],
    },
    Library {
        name: "cuFFT plans",
        advice: "there is one for each shape; in PyTorch, torch.backends.cuda.cufft_plan_cache bounds and clears them",
        if_growing: Some(
            "reuse plans or destroy them; in PyTorch, lower torch.backends.cuda.cufft_plan_cache.max_size",
        ),
        functions: &[],
        modules: &["libcufft"],
    },
    Library {
        name: "NCCL buffers",
        advice: "each communicator keeps them until it is destroyed; NCCL_BUFFSIZE sets their size",
        if_growing: Some("each new process group brings buffers, so make groups once or destroy them"),
        functions: &["ncclCudaCalloc", "ncclCuMemAlloc", "ncclCommInit"],
        modules: &["libnccl"],
    },
    Library {
        name: "CUDA math library state",
        advice: "cuSOLVER, cuSPARSE or cuRAND keeps it until its handle is destroyed",
        if_growing: ONE_HANDLE,
        functions: &[],
        modules: &["libcusolver", "libcusparse", "libcurand"],
    },
    Library {
        name: "DistributedDataParallel gradient buckets",
        advice: "they are a second copy of the gradients, unless you pass gradient_as_bucket_view=True",
        if_growing: Some("each DistributedDataParallel wrapper has its own, so old wrappers are being kept"),
        functions: &["Reducer::initialize_buckets"],
        modules: &[],
    },
    Library {
        name: "CubeCL memory pool",
        advice: "burn and CubeCL divide these pages themselves, so single tensors do not show here",
        if_growing: OWN_POOL,
        functions: &["cubecl_runtime::memory_management", "cubecl_cuda::"],
        modules: &[],
    },
    Library {
        name: "CuPy memory pool",
        advice: "CuPy divides it itself, so single arrays do not show here; \
                 cupy.get_default_memory_pool().free_all_blocks() returns what is free",
        if_growing: OWN_POOL,
        functions: &["cupy_4cuda_6memory", "cupy_backends"],
        modules: &[],
    },
    Library {
        name: "XLA memory pool",
        advice: "JAX takes most of the device at the start and divides it itself, so single arrays do not show \
                 here; XLA_PYTHON_CLIENT_ALLOCATOR=platform makes them show",
        if_growing: OWN_POOL,
        functions: &[],
        modules: &["xla_cuda_plugin", "xla_extension", "libjax_common", "pjrt_c_api_gpu"],
    },
    Library {
        name: "TensorFlow memory pool",
        advice: "TensorFlow takes most of the device and divides it itself, so single tensors do not show here; \
                 TF_GPU_ALLOCATOR=cuda_malloc_async makes them show",
        if_growing: OWN_POOL,
        functions: &["BFCAllocator::Extend"],
        modules: &[],
    },
];

/// PyTorch's own holders of tensors. The same frames also make tensors that the program keeps, so an entry names
/// only the blocks that no Python object leads to.
static CACHES: [Library; 3] = [
    Library {
        name: "autocast's cache of casts",
        advice: "autocast keeps a cast of each weight until its outermost block ends",
        if_growing: Some(
            "autocast keeps a cast of each new tensor that requires a gradient, and that tensor, until its outermost \
             block ends; enter autocast inside the loop, or pass cache_enabled=False",
        ),
        functions: &["autocast::cached_cast"],
        modules: &[],
    },
    Library {
        name: "TorchScript modules",
        advice: "a module that torch.jit.load made keeps its weights in C++ for as long as it lives",
        if_growing: Some(
            "each torch.jit.load brings new weights, and the earlier modules are still kept; load it once",
        ),
        functions: &["jit::Unpickler::"],
        modules: &[],
    },
    Library {
        name: "CUDA graphs' random number state",
        advice: "PyTorch keeps it for each generator that a captured graph uses",
        if_growing: Some("each captured graph has its own, so earlier graphs are being kept"),
        functions: &["CUDAGeneratorState::", "CUDAGeneratorCaptureState::"],
        modules: &[],
    },
];

/// The cache of PyTorch's that made an origin's blocks.
pub fn cache_of(capture: &Capture, id: OriginId) -> Option<&'static Library> {
    let mut frames = capture.frames_of(capture.origin(id).native);
    frames.find_map(|frame| {
        CACHES.iter().find(|cache| cache.has(capture, frame, |name, part| name.contains(part)))
    })
}

pub fn is_library_module(file_name: &str) -> bool {
    LIBRARIES.iter().flat_map(|library| library.modules).any(|name| file_name.starts_with(name))
}

pub struct Libraries<'a> {
    capture: &'a Capture,
    /// By frame: the index of the first library that it matches.
    matches: Vec<OnceCell<Option<usize>>>,
}

impl<'a> Libraries<'a> {
    pub fn new(capture: &'a Capture) -> Self {
        Self { capture, matches: vec![OnceCell::new(); capture.frames.len()] }
    }

    /// For device and pinned memory. The host's own libraries are for `host` to name.
    pub fn of(&self, id: OriginId) -> Option<&'static Library> {
        let origin = self.capture.origin(id);
        if origin.space.kind.is_host() && origin.space.kind != Kind::Pinned {
            return None;
        }
        let frames = &self.capture.chains[origin.native.0 as usize].frames;
        let first = frames.iter().find_map(|&id| *self.matches[id.0 as usize].get_or_init(|| self.find(id)));
        first.map(|index| &LIBRARIES[index])
    }

    fn find(&self, id: FrameId) -> Option<usize> {
        let frame = self.capture.frame(id);
        LIBRARIES
            .iter()
            .position(|library| library.has(self.capture, frame, |name, part| name.contains(part)))
    }
}
