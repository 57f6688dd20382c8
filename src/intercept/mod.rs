//! The CUDA driver entry points, routed to the allocator.
