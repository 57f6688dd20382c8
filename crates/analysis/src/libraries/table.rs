//! All that vramtrace knows of particular libraries: how to tell that memory is theirs, and their own remedies.
//!
//! It names and advises. `tests/e2e/test_remedies.py` follows the advice of each `Holder` row.

use super::Clue::*;
use super::Sign::{Cache, Device, Elsewhere, Heap, Holder};
use super::{Frames, Library, Property};
use vramtrace_capture::Step;

const ONE_HANDLE: Option<&str> = Some("make one handle and reuse it, or destroy each one that you make");
const ONE_STREAM: Option<&str> = Some(
    "PyTorch keeps a workspace for each thread and stream that multiplies matrices, so reuse threads and streams",
);
const OWN_POOL: Option<&str> = Some(
    "the framework's pool keeps asking for more, so something keeps its arrays alive; the line shown is only \
     where the pool ran out",
);

pub static PINNED_CACHE: Library = Library {
    name: "PyTorch's pinned memory cache",
    advice: "PyTorch rounds each pinned block up to a power of two and keeps it for reuse; \
             `torch._C._host_emptyCache()` frees it, and a copy without non_blocking=True pins nothing",
    if_growing: None,
    sign: Elsewhere,
};

pub(super) const PROPERTIES: &[Property] = &[
    Property {
        private: &["_loop", "_data_source", "instance"],
        class: Some(".LightningModule"),
        name: "lightning_module",
    },
    Property {
        private: &["_accelerator_connector", "strategy", "_optimizers"],
        class: None,
        name: "optimizers",
    },
];

/// A part of a `malloc`'s name, a variable that the program ran with, and how to make it release free pages.
pub const MALLOCS: [(&str, Option<&str>, &str); 4] = [
    (
        "glibc",
        Some("MALLOC_MMAP_THRESHOLD_"),
        "set MALLOC_MMAP_THRESHOLD_ below the size of each step's temporaries",
    ),
    (
        "glibc",
        None,
        "run with MALLOC_MMAP_THRESHOLD_=65536, so that large blocks go back to the system as they are freed",
    ),
    ("jemalloc", None, "run with MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0"),
    ("tcmalloc", None, "run with TCMALLOC_RELEASE_RATE=10"),
];

/// Of the rows of one kind that match, the first counts.
pub static LIBRARIES: &[Library] = &[
    // Workspaces, handles and pools.
    Library {
        name: "cuBLASLt workspace",
        advice: "no Python object holds it, so del, gc.collect() and empty_cache() will not help; \
                 CUBLASLT_WORKSPACE_SIZE sets its size",
        if_growing: ONE_STREAM,
        sign: Device(Frames {
            functions: &["getCUDABlasLtWorkspace", "getNewCUDABlasLtWorkspace", "CublasLtWorkspace"],
            modules: &[],
        }),
    },
    Library {
        name: "cuBLAS workspace",
        advice: "no Python object holds it, so del, gc.collect() and empty_cache() will not help; \
                 `torch._C._cuda_clearCublasWorkspaces()` frees it and CUBLAS_WORKSPACE_CONFIG sets its size",
        if_growing: ONE_STREAM,
        sign: Device(Frames {
            functions: &["getCurrentCUDABlasHandle", "at::cuda::getNewWorkspace", "setWorkspaceForHandle"],
            modules: &[],
        }),
    },
    Library {
        name: "cuDNN dropout state",
        advice: "PyTorch keeps one for each device on which an RNN with dropout has trained; it cannot be freed",
        if_growing: None,
        sign: Device(Frames { functions: &["cudnn_init_dropout_state", "get_dropout_state"], modules: &[] }),
    },
    Library {
        name: "cuBLAS handle",
        advice: "cuBLAS keeps it until the handle is destroyed",
        if_growing: ONE_HANDLE,
        sign: Device(Frames { functions: &["cublasCreate", "cublasLtCreate"], modules: &["libcublas"] }),
    },
    Library {
        name: "cuDNN handle",
        advice: "cuDNN keeps it until the handle is destroyed",
        if_growing: ONE_HANDLE,
        sign: Device(Frames { functions: &["cudnnCreate"], modules: &["libcudnn"] }),
    },
    Library {
        name: "cuFFT plans",
        advice: "there is one for each shape; in PyTorch, torch.backends.cuda.cufft_plan_cache bounds and clears them",
        if_growing: Some(
            "reuse plans or destroy them; in PyTorch, lower torch.backends.cuda.cufft_plan_cache.max_size",
        ),
        sign: Device(Frames { functions: &[], modules: &["libcufft"] }),
    },
    Library {
        name: "NCCL buffers",
        advice: "each communicator keeps them until it is destroyed; NCCL_BUFFSIZE sets their size",
        if_growing: Some("each new process group brings buffers, so make groups once or destroy them"),
        sign: Device(Frames {
            functions: &["ncclCudaCalloc", "ncclCuMemAlloc", "ncclCommInit"],
            modules: &["libnccl"],
        }),
    },
    Library {
        name: "CUDA math library state",
        advice: "cuSOLVER, cuSPARSE or cuRAND keeps it until its handle is destroyed",
        if_growing: ONE_HANDLE,
        sign: Device(Frames { functions: &[], modules: &["libcusolver", "libcusparse", "libcurand"] }),
    },
    Library {
        name: "DistributedDataParallel gradient buckets",
        advice: "they are a second copy of the gradients, unless you pass gradient_as_bucket_view=True",
        if_growing: Some("each DistributedDataParallel wrapper has its own, so old wrappers are being kept"),
        sign: Device(Frames { functions: &["Reducer::initialize_buckets"], modules: &[] }),
    },
    Library {
        name: "CubeCL memory pool",
        advice: "burn and CubeCL divide these pages themselves; vramtrace_burn::install!() shows each tensor on a device",
        if_growing: OWN_POOL,
        sign: Device(Frames {
            functions: &[
                "cubecl_server::memory_management",
                "cubecl_runtime::memory_management",
                "cubecl_cuda::",
            ],
            modules: &[],
        }),
    },
    Library {
        name: "CuPy memory pool",
        advice: "CuPy divides it itself, so single arrays do not show here; \
                 cupy.get_default_memory_pool().free_all_blocks() returns what is free",
        if_growing: OWN_POOL,
        sign: Device(Frames { functions: &["cupy_4cuda_6memory", "cupy_backends"], modules: &[] }),
    },
    Library {
        name: "XLA memory pool",
        advice: "JAX takes most of the device at the start and divides it itself, so single arrays do not show \
                 here; XLA_PYTHON_CLIENT_ALLOCATOR=platform makes them show",
        if_growing: OWN_POOL,
        sign: Device(Frames {
            functions: &[],
            modules: &["xla_cuda_plugin", "xla_extension", "libjax_common", "pjrt_c_api_gpu"],
        }),
    },
    Library {
        name: "TensorFlow memory pool",
        advice: "TensorFlow takes most of the device and divides it itself, so single tensors do not show here; \
                 TF_GPU_ALLOCATOR=cuda_malloc_async makes them show",
        if_growing: OWN_POOL,
        sign: Device(Frames { functions: &["BFCAllocator::Extend"], modules: &[] }),
    },
    // PyTorch's own holders of tensors.
    Library {
        name: "autocast's cache of casts",
        advice: "autocast keeps a cast of each weight until its outermost block ends",
        if_growing: Some(
            "autocast keeps a cast of each new tensor that requires a gradient, and that tensor, until its outermost \
             block ends; enter autocast inside the loop, or pass cache_enabled=False",
        ),
        sign: Cache(Frames { functions: &["autocast::cached_cast"], modules: &[] }),
    },
    Library {
        name: "TorchScript modules",
        advice: "a module that torch.jit.load made keeps its weights in C++ for as long as it lives",
        if_growing: Some(
            "each torch.jit.load brings new weights, and the earlier modules are still kept; load it once",
        ),
        sign: Cache(Frames { functions: &["jit::Unpickler::"], modules: &[] }),
    },
    Library {
        name: "CUDA graphs' random number state",
        advice: "PyTorch keeps it for each generator that a captured graph uses",
        if_growing: Some("each captured graph has its own, so earlier graphs are being kept"),
        sign: Cache(Frames {
            functions: &["CUDAGeneratorState::", "CUDAGeneratorCaptureState::"],
            modules: &[],
        }),
    },
    // Caches on the heap.
    Library {
        name: "oneDNN primitive cache",
        advice: "oneDNN keeps compiled code for each shape that it sees, for up to 1,024 primitives; pad inputs to a \
                 few shapes, or lower ONEDNN_PRIMITIVE_CACHE_CAPACITY (and PyTorch's LRU_CACHE_CAPACITY). \
                 gc.collect() will not help",
        if_growing: None,
        sign: Heap(Frames {
            functions: &["dnnl::", "dnnl_", "ideep::", "Xbyak::"],
            modules: &["libdnnl", "libmkldnn"],
        }),
    },
    Library {
        name: "MKL buffer cache",
        advice: "MKL keeps its scratch buffers for each thread; MKL_DISABLE_FAST_MM=1 makes it free them, at some \
                 cost in speed. gc.collect() will not help",
        if_growing: None,
        sign: Heap(Frames { functions: &["mkl_serv_allocate", "mkl_serv_malloc"], modules: &["libmkl_"] }),
    },
    Library {
        name: "PyTorch's memory history",
        advice: "torch.cuda.memory._record_memory_history keeps a stack for each allocation; pass it a smaller \
                 max_entries, or stop it with enabled=None",
        if_growing: None,
        sign: Heap(Frames { functions: &["torch::CapturedTraceback::gather"], modules: &[] }),
    },
    Library {
        name: "PyTorch profiler's events",
        advice: "the profiler keeps every event until it stops; give it a schedule, or profile fewer steps",
        if_growing: None,
        sign: Heap(Frames { functions: &["torch::profiler::impl::ThreadLocalSubqueue::"], modules: &[] }),
    },
    // PyTorch.
    Library {
        name: "backward(create_graph=True)",
        advice: "use torch.autograd.grad(..., create_graph=True) in place of backward(create_graph=True), or \
                 set .grad to None afterwards",
        if_growing: None,
        sign: Holder(&[NativeCycle, Passes(Step::Gradient)]),
    },
    Library {
        name: "saved-tensor hooks",
        advice: "the pack hook of saved_tensors_hooks keeps the tensor that it is given; use tensor.detach() \
                 there",
        if_growing: None,
        sign: Holder(&[NativeCycle, Passes(Step::Packed)]),
    },
    Library {
        name: "a custom Function's ctx",
        advice: "a custom Function has put its output on ctx, which the output refers to; give it to \
                 ctx.save_for_backward(), and read it from ctx.saved_tensors",
        if_growing: None,
        sign: Holder(&[Garbage, Attribute(&["grad_fn"])]),
    },
    Library {
        name: "hooks",
        advice: "a hook is registered on {} again and again; keep the handle that registering returns, and \
                 add `handle.remove()` once the hook has run, or register it only once",
        if_growing: None,
        sign: Holder(&[
            Grows,
            Container(&[
                "_forward_hooks",
                "_forward_pre_hooks",
                "_backward_hooks",
                "_backward_pre_hooks",
                "_post_accumulate_grad_hooks",
            ]),
        ]),
    },
    Library {
        name: "pruning masks",
        advice: "torch.nn.utils.prune keeps the mask of each call; call prune.remove(module, name) before you prune a \
                 parameter again",
        if_growing: None,
        sign: Holder(&[Grows, Container(&["_pruning_methods"])]),
    },
    Library {
        name: "an optimizer's parameters",
        advice: "{} is given new parameters each step and keeps them all; make a new optimizer for them",
        if_growing: None,
        sign: Holder(&[Grows, Owner("torch.Optimizer"), Attribute(&["param_groups", "state"])]),
    },
    // Hugging Face.
    Library {
        name: "the Trainer's predictions",
        advice: "the Trainer joins every batch's logits on the device; pass `eval_accumulation_steps=1` to \
                 its arguments, which moves them to the host, or give it preprocess_logits_for_metrics",
        if_growing: None,
        sign: Holder(&[Owner("transformers.EvalLoopContainer")]),
    },
    Library {
        name: "a key and value cache",
        advice: "{} has the keys and values of every token so far; shorter texts or a smaller batch make it smaller",
        if_growing: Some(
            "{} has the keys and values of every token so far; add `{} = DynamicCache()` where each new text begins",
        ),
        sign: Holder(&[Grows, Owner("transformers.CacheLayerMixin"), Attribute(&["layers"])]),
    },
    Library {
        name: "DPO's reference model",
        advice: "TRL keeps a second copy of the model as the reference; pass `precompute_ref_log_probs=True` \
                 to DPOConfig, and it makes none",
        if_growing: None,
        sign: Holder(&[Attribute(&["ref_model"]), Owner("trl.DPOTrainer")]),
    },
    Library {
        name: "a pipeline's LoRA weights",
        advice: "each load_lora_weights() adds an adapter to the pipeline; call its `unload_lora_weights()` \
                 when you are done with each",
        if_growing: None,
        sign: Holder(&[Grows, Passes(Step::Parameters), Through("diffusers/loaders/")]),
    },
    Library {
        name: "PEFT's adapters",
        advice: "each adapter that is loaded or added stays in the model; call its `delete_adapter(name)` \
                 when you are done with each",
        if_growing: None,
        sign: Holder(&[Grows, Passes(Step::Parameters), Through("peft/tuners/")]),
    },
    Library {
        name: "what an Accelerator has prepared",
        advice: "{} keeps all that it has prepared; add `{}.free_memory()` after each run",
        if_growing: None,
        sign: Holder(&[
            Attribute(&["_models", "_optimizers", "_schedulers", "_dataloaders"]),
            Owner("accelerate.Accelerator"),
        ]),
    },
    // Trainers, metrics and searches.
    Library {
        name: "Lightning's predictions",
        advice: "Lightning keeps every prediction to return it; pass `return_predictions=False` to predict()",
        if_growing: None,
        sign: Holder(&[Owner("_PredictionLoop")]),
    },
    Library {
        name: "a metric's states",
        advice: "{} keeps what each update gives it; make it with `compute_on_cpu=True`, which keeps that on the host",
        if_growing: Some(
            "{} keeps what each update gives it; add `{}.reset()` at the end of each epoch, after any compute(). \
             If it needs them all, make it with `compute_on_cpu=True`",
        ),
        sign: Holder(&[Grows, Owner("torchmetrics.Metric")]),
    },
    Library {
        name: "Ignite's stored outputs",
        advice: "EpochOutputStore keeps every step's output for an epoch; make it with \
                 `output_transform=lambda out: ignite.utils.convert_tensor(out, \"cpu\")`",
        if_growing: None,
        sign: Holder(&[Owner("ignite.EpochOutputStore")]),
    },
    Library {
        name: "an Ignite metric's predictions",
        advice: "this metric keeps what it is given for an epoch, on its own device; make it with \
                 `device=\"cpu\"`",
        if_growing: None,
        sign: Holder(&[Owner("ignite.Metric")]),
    },
    Library {
        name: "Ignite's handlers",
        advice: "a handler is added to {} again and again; keep the handle that add_event_handler() returns, \
                 and add `handle.remove()` once it has run, or add it only once",
        if_growing: None,
        sign: Holder(&[Grows, Attribute(&["_event_handlers"]), Owner("ignite.Engine")]),
    },
    Library {
        name: "Optuna's attributes",
        advice: "the study keeps what each trial gives to set_user_attr(); save a model or a tensor to a \
                 file, and give it the path",
        if_growing: None,
        sign: Holder(&[Attribute(&["trials"]), Owner("optuna._StudyInfo")]),
    },
    Library {
        name: "Optuna's trials",
        advice: "finished trials leave cycles; pass `gc_after_trial=True` to optimize()",
        if_growing: None,
        sign: Holder(&[Garbage, Through("optuna/study/")]),
    },
    Library {
        name: "PyG's cached batches",
        advice: "CachedLoader keeps every batch on the device that it is given; make it with \
                 `device=\"cpu\"`, and move each batch yourself",
        if_growing: None,
        sign: Holder(&[Owner("torch_geometric.CachedLoader")]),
    },
    Library {
        name: "PyG's graphs",
        advice: "PyG's to() moves a graph in place, so the dataset keeps it on the device; write \
                 `.clone().to(` in place of its .to(",
        if_growing: None,
        sign: Holder(&[MovedInPlace, Through("torch_geometric/data/storage.py")]),
    },
    // IPython.
    Library {
        name: "IPython's outputs",
        advice: "IPython keeps each cell's value, in Out and in _N; run %reset -f out, then \
                 get_ipython().user_ns_hidden.update(_='',__='',___=''), and end such cells with a semicolon",
        if_growing: None,
        sign: Holder(&[Global("Out")]),
    },
    Library {
        name: "the last exception",
        advice: "the last error's traceback keeps every frame's variables; run `import sys, traceback; \
                 traceback.clear_frames(sys.last_traceback)`",
        if_growing: None,
        sign: Holder(&[LastException]),
    },
    // The standard library.
    Library {
        name: "atexit",
        advice: "atexit keeps each callback until the program ends; call atexit.unregister on it once it is \
                 not needed",
        if_growing: None,
        sign: Holder(&[AtExit]),
    },
    Library {
        name: "weakref.finalize",
        advice: "weakref.finalize keeps its callback and arguments, and here they keep the object itself; \
                 give it a function and arguments that do not refer to the object",
        if_growing: None,
        sign: Holder(&[Attribute(&["finalize"]), Attribute(&["_registry"])]),
    },
    Library {
        name: "a WeakKeyDictionary",
        advice: "an entry of {} goes only when nothing keeps its key, not even its own value; leave the key out of \
                 the value, or store a weakref.ref of it there",
        if_growing: None,
        sign: Holder(&[Grows, Owner("weakref.WeakKeyDictionary")]),
    },
    Library {
        name: "an ExitStack",
        advice: "{} keeps all that it has entered until it is closed; add `{}.close()` at the end of each step",
        if_growing: None,
        sign: Holder(&[Grows, Container(&["_exit_callbacks"])]),
    },
    Library {
        name: "itertools.cycle",
        advice: "itertools.cycle keeps all that it has yielded; use a generator that does `while True: yield \
                 from loader`",
        if_growing: None,
        sign: Holder(&[Inside(&["cycle"])]),
    },
    Library {
        name: "itertools.tee",
        advice: "itertools.tee keeps each item until all its iterators have had it; del the one that lags, or \
                 read them in step",
        if_growing: None,
        sign: Holder(&[Grows, Inside(&["_tee", "_tee_dataobject"])]),
    },
    Library {
        name: "a functools cache",
        advice: "the cache of {} keeps each call's arguments and result; decorate it with \
                 `@functools.lru_cache(maxsize=N)`, where N is how many you need. Tensors as arguments never hit",
        if_growing: None,
        sign: Holder(&[Grows, Passes(Step::CacheEntry)]),
    },
    Library {
        name: "logging's records",
        advice: "a logging handler keeps each record with its arguments; log a number or an f-string, not the \
                 tensor",
        if_growing: None,
        sign: Holder(&[Owner("logging.Handler")]),
    },
    Library {
        name: "a queue's items",
        advice: "more is put in {} than is taken out; get() each item, or stop putting them",
        if_growing: None,
        sign: Holder(&[Grows, Owner("queue.Queue")]),
    },
    Library {
        name: "a mock's calls",
        advice: "a mock keeps the arguments of every call; add `{}.reset_mock()` after each",
        if_growing: None,
        sign: Holder(&[Attribute(&["_mock_call_args_list", "_mock_mock_calls"])]),
    },
];
