//! The calls in which the driver allocates device memory for itself. If one runs out of memory it has had no
//! effect, so it can be retried.

/// Invokes a macro with `$before` and then the signature of each call. Pointers that we never follow are
/// declared as integers.
macro_rules! with_memory_consumers {
    ($then:ident { $($before:tt)* }) => {
        $then! {
            $($before)*

            cuDevicePrimaryCtxRetain(out: *mut ContextHandle, device: Ordinal);
            cuCtxCreate_v2(out: usize, flags: c_uint, device: Ordinal);
            cuCtxCreate_v3(out: usize, affinities: usize, count: c_int, flags: c_uint, device: Ordinal);
            cuCtxCreate_v4(out: usize, parameters: usize, flags: c_uint, device: Ordinal);
            cuCtxSetLimit(limit: c_uint, value: usize);
            cuStreamCreate(out: *mut StreamHandle, flags: c_uint);
            cuStreamCreateWithPriority(out: usize, flags: c_uint, priority: c_int);
            cuGreenCtxStreamCreate(out: usize, green: usize, flags: c_uint, priority: c_int);
            cuEventCreate(out: *mut EventHandle, flags: c_uint);

            cuModuleLoad(out: usize, path: usize);
            cuModuleLoadData(out: *mut usize, image: *const c_void);
            cuModuleLoadDataEx(out: usize, image: usize, count: c_uint, options: usize, values: usize);
            cuModuleLoadFatBinary(out: usize, image: usize);
            cuLibraryLoadData(
                out: usize, image: usize, jit_options: usize, jit_values: usize, jit_count: c_uint,
                options: usize, values: usize, count: c_uint
            );
            cuLibraryLoadFromFile(
                out: usize, path: usize, jit_options: usize, jit_values: usize, jit_count: c_uint,
                options: usize, values: usize, count: c_uint
            );

            // With lazy loading, whichever of these first needs a function or a variable loads it.
            cuModuleGetFunction(out: *mut usize, module: usize, name: *const c_char);
            cuModuleGetGlobal_v2(out: usize, bytes: usize, module: usize, name: usize);
            cuLibraryGetModule(out: usize, library: usize);
            cuLibraryGetGlobal(out: usize, bytes: usize, library: usize, name: usize);
            cuLibraryGetManaged(out: usize, bytes: usize, library: usize, name: usize);
            cuKernelGetFunction(out: usize, kernel: usize);
            cuKernelGetAttribute(out: usize, attribute: c_uint, kernel: usize, device: Ordinal);
            cuKernelSetAttribute(attribute: c_uint, value: c_int, kernel: usize, device: Ordinal);
            cuKernelSetCacheConfig(kernel: usize, preference: c_uint, device: Ordinal);
            cuFuncLoad(function: usize);
            cuFuncGetAttribute(out: usize, attribute: c_uint, function: usize);
            cuFuncSetAttribute(function: usize, attribute: c_uint, value: c_int);

            cuArrayCreate_v2(out: usize, shape: usize);
            cuArray3DCreate_v2(out: usize, shape: usize);
            cuMipmappedArrayCreate(out: usize, shape: usize, levels: c_uint);

            cuGraphInstantiate(out: usize, graph: usize, bad_node: usize, log: usize, log_bytes: usize);
            cuGraphInstantiate_v2(out: usize, graph: usize, bad_node: usize, log: usize, log_bytes: usize);
            cuGraphInstantiateWithFlags(out: usize, graph: usize, flags: u64);
            cuGraphInstantiateWithParams(out: usize, graph: usize, parameters: usize);
            cuGraphInstantiateWithParams_ptsz(out: usize, graph: usize, parameters: usize);
            cuGraphUpload(graph: usize, stream: StreamHandle);
            cuGraphUpload_ptsz(graph: usize, stream: StreamHandle);
            cuGraphLaunch(graph: usize, stream: StreamHandle);
            cuGraphLaunch_ptsz(graph: usize, stream: StreamHandle);

            // A launch may load its kernel, and grows the context's local memory to what that needs.
            cuLaunchKernel(
                function: usize, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads_x: c_uint, threads_y: c_uint,
                threads_z: c_uint, shared_bytes: c_uint, stream: StreamHandle, arguments: *mut *mut c_void,
                extra: *mut *mut c_void
            );
            cuLaunchKernel_ptsz(
                function: usize, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads_x: c_uint, threads_y: c_uint,
                threads_z: c_uint, shared_bytes: c_uint, stream: StreamHandle, arguments: *mut *mut c_void,
                extra: *mut *mut c_void
            );
            cuLaunchCooperativeKernel(
                function: usize, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads_x: c_uint, threads_y: c_uint,
                threads_z: c_uint, shared_bytes: c_uint, stream: StreamHandle, arguments: *mut *mut c_void
            );
            cuLaunchCooperativeKernel_ptsz(
                function: usize, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads_x: c_uint, threads_y: c_uint,
                threads_z: c_uint, shared_bytes: c_uint, stream: StreamHandle, arguments: *mut *mut c_void
            );
            cuLaunchKernelEx(configuration: usize, function: usize, arguments: usize, extra: usize);
            cuLaunchKernelEx_ptsz(configuration: usize, function: usize, arguments: usize, extra: usize);
        }
    };
}

pub(crate) use with_memory_consumers;
