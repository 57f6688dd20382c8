//! The library's own allocator.

#[path = "../src/pages.rs"]
mod pages;

use std::alloc::{GlobalAlloc, Layout};

use pages::{Pages, mapped_bytes};

#[test]
fn a_block_keeps_its_contents_as_it_grows_and_shrinks_and_only_a_large_one_is_mapped() {
    const LARGE: usize = 128 << 10;
    let layout = |size| Layout::from_size_align(size, 64).unwrap();
    let (mut size, mut fill) = (LARGE + 1, 0);
    // SAFETY: each call is given the block's present layout, and only its first `size` bytes are touched.
    unsafe {
        let mut block = Pages.alloc_zeroed(layout(size));
        for next in [40 << 20, LARGE, LARGE - 1, 100, 3 << 20] {
            block = Pages.realloc(block, layout(size), next);
            assert!(block.addr().is_multiple_of(64));
            assert!(std::slice::from_raw_parts(block, size.min(next)).iter().all(|&byte| byte == fill));
            assert_eq!(mapped_bytes(), if next >= LARGE { next } else { 0 });
            (size, fill) = (next, fill + 1);
            block.write_bytes(fill, size);
        }
        assert!(Pages.realloc(block, layout(size), 1 << 60).is_null());
        assert_eq!((*block, mapped_bytes()), (fill, size));
        Pages.dealloc(block, layout(size));
    }
    assert_eq!(mapped_bytes(), 0);
}
