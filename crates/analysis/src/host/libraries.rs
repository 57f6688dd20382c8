//! Caches that libraries keep on the heap.

use crate::libraries::Library;

/// The first that matches any frame of a stack is its library.
pub static LIBRARIES: [Library; 4] = [
    Library {
        name: "oneDNN primitive cache",
        advice: "oneDNN keeps compiled code for each shape that it sees, for up to 1,024 primitives; pad inputs to a \
                 few shapes, or lower ONEDNN_PRIMITIVE_CACHE_CAPACITY (and PyTorch's LRU_CACHE_CAPACITY). \
                 gc.collect() will not help",
        if_growing: None,
        functions: &["dnnl::", "dnnl_", "ideep::", "Xbyak::"],
        modules: &["libdnnl", "libmkldnn"],
    },
    Library {
        name: "MKL buffer cache",
        advice: "MKL keeps its scratch buffers for each thread; MKL_DISABLE_FAST_MM=1 makes it free them, at some \
                 cost in speed. gc.collect() will not help",
        if_growing: None,
        functions: &["mkl_serv_allocate", "mkl_serv_malloc"],
        modules: &["libmkl_"],
    },
    Library {
        name: "PyTorch's memory history",
        advice: "torch.cuda.memory._record_memory_history keeps a stack for each allocation; pass it a smaller \
                 max_entries, or stop it with enabled=None",
        if_growing: None,
        functions: &["torch::CapturedTraceback::gather"],
        modules: &[],
    },
    Library {
        name: "PyTorch profiler's events",
        advice: "the profiler keeps every event until it stops; give it a schedule, or profile fewer steps",
        if_growing: None,
        functions: &["torch::profiler::impl::ThreadLocalSubqueue::"],
        modules: &[],
    },
];
