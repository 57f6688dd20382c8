//! What the pool chooses to do, where the judge alone would accept any safe answer.

use crate::real::judge::{Fault, Judge, MIB, PAGE, Program};
use crate::real::pool::{AllocateError, FreeError, WaitPolicy};

const GIB: u64 = 1 << 30;
const OUT_OF_MEMORY: Result<u64, AllocateError<Fault>> = Err(AllocateError::Device(Fault::OutOfMemory));

#[test]
fn a_stream_reuses_its_own_block_at_once_with_no_event() {
    let program = Program::new(16 * GIB);
    for bytes in [0, 1, 4096, 100_000, MIB, 5 * MIB + 1, GIB - 512, GIB, 3 * GIB] {
        let address = program.allocate(1, bytes);
        let calls = program.pool.usage().driver_allocations;
        program.free(1, address);
        assert_eq!(program.allocate(1, bytes), address);
        assert_eq!((program.pool.usage().driver_allocations, program.world().events), (calls, 0));
    }
    program.finish();
}

#[test]
fn neighbours_merge_and_the_tightest_span_is_split() {
    let program = Program::new(GIB);
    let blocks = [10, 2, 3, 3, 2, 8, 2].map(|mib| program.allocate(1, mib * MIB));
    for index in [0, 2, 3, 5] {
        program.free(1, blocks[index]);
    }
    assert_eq!(program.allocate(1, 4 * MIB), blocks[2]);
    assert_eq!(program.allocate(1, 2 * MIB), blocks[2] + 4 * MIB);
    assert_eq!(program.allocate(1, 7 * MIB), blocks[5]);
    assert_eq!(program.pool.usage().reserved, 30 * MIB);
    program.finish();
}

#[test]
fn the_free_tail_is_used_last() {
    let program = Program::new(GIB);
    let [roomy, _, tail] = [10, 2, 4].map(|mib| program.allocate(1, mib * MIB));
    program.free(1, roomy);
    program.free(1, tail);
    assert_eq!(program.allocate(1, 3 * MIB), roomy);
    program.finish();
}

#[test]
fn ever_larger_blocks_need_only_the_largest() {
    let program = Program::new(GIB);
    for bytes in (1..=100).map(|step| step * 3 * MIB / 2) {
        program.free(1, program.allocate(1, bytes));
    }
    assert_eq!(program.pool.usage().peak_reserved, 150 * MIB);
    program.finish();
}

#[test]
fn a_slowly_rising_need_takes_steps_that_follow_its_square_root() {
    let program = Program::new(64 * GIB);
    let mut steps = Vec::new();
    for _ in 0..2048 {
        let before = program.pool.usage().reserved;
        program.allocate(1, 2 * MIB);
        steps.extend(Some((before, program.pool.usage().reserved - before)).filter(|&(_, step)| step > 0));
    }
    let step_at = |size| steps.iter().find(|&&(before, _)| before >= size).unwrap().1 / MIB;
    assert_eq!([64 * MIB, 512 * MIB, GIB, 3 * GIB + 640 * MIB].map(step_at), [2, 4, 6, 12]);
    program.finish();
}

#[test]
fn the_small_cache_is_flushed_before_growing() {
    let program = Program::new(GIB);
    let blocks: Vec<_> = (0..32).map(|_| program.allocate(1, 64 << 10)).collect();
    blocks.into_iter().for_each(|address| program.free(1, address));
    program.allocate(1, MIB);
    assert_eq!(program.pool.usage().reserved, PAGE);
    program.finish();
}

#[test]
fn a_block_of_128_kib_chooses_among_cached_room_before_the_tail() {
    let program = Program::new(GIB);
    let blocks = [(); 3].map(|()| program.allocate(1, 64 << 10));
    blocks[..2].iter().for_each(|&address| program.free(1, address));
    assert_eq!(program.allocate(1, 128 << 10), blocks[0]);
    program.finish();
}

#[test]
fn a_block_freed_on_another_stream_waits_for_that_stream_alone() {
    let program = Program::new(GIB);
    let [slow, quick] = [(); 2].map(|()| program.allocate(1, 4 * MIB));
    program.free(2, slow);
    program.free(3, quick);
    assert!(![slow, quick].contains(&program.allocate(1, 4 * MIB)));
    program.world().finish(3);
    assert_eq!(program.allocate(1, 4 * MIB), quick);
    assert_eq!(program.world().stream_waits, 0);
    program.finish();
}

#[test]
fn a_consumer_that_never_finishes_does_not_grow_the_pool_without_end() {
    let program = Program::new(16 * GIB);
    for _ in 0..200 {
        program.free(2, program.allocate(1, 8 * MIB));
    }
    assert_eq!((program.pool.usage().reserved, program.world().host_waits), (64 * MIB, 0));
    program.finish();
}

#[test]
fn without_dependencies_the_host_waits_instead_of_the_stream() {
    let program = Program::new(32 * MIB);
    program.pool.allow_dependencies(false);
    for _ in 0..20 {
        program.free(2, program.allocate(1, 8 * MIB));
    }
    assert_eq!(program.world().stream_waits, 0);
    program.finish();
}

#[test]
fn short_lived_streams_pass_their_caches_on() {
    for (finishes, caches) in [(true, 1), (false, 4)] {
        let program = Program::new(GIB);
        for stream in 0..50 {
            program.free(stream, program.allocate(stream, 8 * MIB));
            program.destroy(stream);
            if finishes {
                program.world().finish(stream);
            }
        }
        assert_eq!(program.pool.usage().peak_reserved, caches * 8 * MIB);
        program.finish();
    }
}

#[test]
fn a_lane_kept_past_its_stream_is_refused() {
    let program = Program::new(GIB);
    let (lane, address) = (program.lane(1), program.allocate(1, 512));
    program.destroy(1);
    program.allocate(2, 512);
    assert_eq!(program.pool.allocate(&lane, 512, |_| 0), Err(AllocateError::StreamClosed));
    assert_eq!(program.pool.free(&lane, address, drop), Err(FreeError::StreamClosed));
    program.free(2, address);
    program.finish();
}

#[test]
fn an_idle_stream_gives_its_cache_up_but_streams_that_take_turns_settle() {
    let program = Program::new(16 * GIB);
    let take_turns = || {
        for stream in [1, 2] {
            program.free(stream, program.allocate(stream, 100 * MIB));
            program.world().finish(stream);
        }
        program.pool.usage()
    };
    assert_eq!(take_turns().peak_reserved, 100 * MIB);
    let settled = take_turns();
    assert_eq!(take_turns(), settled);
    program.finish();
}

#[test]
fn out_of_memory_takes_another_streams_cache() {
    for (has_virtual_memory, is_private) in [(true, false), (true, true), (false, false)] {
        let program = Program::on(Judge::new(100 * MIB, has_virtual_memory));
        program.world().private.extend(is_private.then_some(1));
        program.free(1, program.allocate(1, 70 * MIB));
        program.allocate(2, 70 * MIB);
        program.finish();
    }
}

#[test]
fn out_of_memory_moves_scattered_free_pages_together() {
    let program = Program::new(64 * MIB);
    let blocks: Vec<_> = (0..16).map(|_| program.allocate(1, 4 * MIB)).collect();
    blocks.into_iter().step_by(2).for_each(|address| program.free(1, address));
    program.allocate(1, 32 * MIB);
    assert_eq!(program.pool.usage().used, 64 * MIB);
    program.finish();
}

#[test]
fn a_request_that_cannot_be_met_maps_nothing() {
    let program = Program::new(64 * MIB);
    program.allocate(1, 32 * MIB);
    let before = program.pool.usage().driver_allocations;
    assert_eq!(program.try_allocate(1, 48 * MIB), OUT_OF_MEMORY);
    assert_eq!(program.pool.usage().driver_allocations, before);
    program.finish();
}

#[test]
fn the_last_resort_is_room_between_another_streams_blocks() {
    let program = Program::new(PAGE);
    let [_, freed] = [(); 2].map(|()| program.allocate(1, MIB));
    program.free(1, freed);
    assert_eq!(program.allocate(2, MIB), freed);
    assert_eq!(program.try_allocate(2, MIB), OUT_OF_MEMORY);
    program.free(2, freed);
    assert_eq!(program.allocate(1, MIB), freed);
    program.finish();
}

#[test]
fn a_request_that_fails_holds_nothing_and_sets_no_peak() {
    let program = Program::new(64 * MIB);
    program.allocate(1, 32 * MIB);
    for bytes in [34 * MIB, 65 * MIB, 1 << 41, u64::MAX] {
        assert_eq!(program.try_allocate(1, bytes), OUT_OF_MEMORY);
        assert_eq!(program.pool.usage().peak_reserved, 32 * MIB);
    }
    program.finish();
}

#[test]
fn other_driver_errors_come_back_unchanged() {
    let program = Program::new(GIB);
    program.allocate(1, 2 * MIB);
    program.world().fail_after = Some((0, Fault::Injected));
    assert_eq!(program.try_allocate(1, 2 * MIB), Err(AllocateError::Device(Fault::Injected)));
    program.finish();
}

#[test]
fn a_failed_reservation_falls_back_to_a_plain_segment() {
    let program = Program::new(GIB);
    program.world().fail_after = Some((0, Fault::OutOfMemory));
    let address = program.allocate(1, 30 * MIB);
    program.allocate(1, 2 * MIB);
    assert_eq!(program.pool.mappings().iter().map(|m| m.is_virtual).collect::<Vec<_>>(), [false, true]);
    program.free(1, address);
    program.pool.trim(0, WaitPolicy::Wait);
    assert!(!program.pool.owns(address));
    program.finish();
}

#[test]
fn tiny_blocks_can_fill_the_device_past_their_first_reservation() {
    let program = Program::new(8 * MIB);
    let blocks: Vec<_> = (0..4096).map(|_| program.allocate(1, 2048)).collect();
    assert_eq!(program.try_allocate(1, 2048), OUT_OF_MEMORY);
    program.free(1, blocks[4000]);
    assert_eq!(program.allocate(1, 2048), blocks[4000]);
    program.finish();
}

#[test]
fn the_release_threshold_applies_once_set_and_never_waits() {
    let program = Program::new(GIB);
    program.free(1, program.allocate(1, 20 * MIB));
    let reserved_after_sync = || {
        program.pool.synchronized();
        program.pool.usage().reserved
    };
    program.world().finish(1);
    assert_eq!(reserved_after_sync(), 20 * MIB);
    program.pool.set_release_threshold(8 * MIB);
    program.free(1, program.allocate(1, 20 * MIB));
    assert_eq!(reserved_after_sync(), 20 * MIB, "the stream is still at work");
    program.world().finish(1);
    assert_eq!(reserved_after_sync(), 8 * MIB);
    assert_eq!(program.world().host_waits, 0);
    program.finish();
}

#[test]
fn during_a_capture_the_pool_grows_but_releases_nothing() {
    let program = Program::new(100 * MIB);
    program.free(1, program.allocate(1, 60 * MIB));
    program.begin_capture();
    program.allocate(2, 10 * MIB);
    assert_eq!(program.try_allocate(2, 60 * MIB), OUT_OF_MEMORY);
    assert_eq!(program.pool.trim(0, WaitPolicy::Wait), 0);
    program.end_capture();
    program.allocate(2, 60 * MIB);
    program.finish();
}

#[test]
fn bad_frees_are_told_apart() {
    let program = Program::new(16 * GIB);
    for bytes in [1024, 100_000, 3 * MIB + 512, 2 * GIB] {
        let [_, address] = [(); 2].map(|()| program.allocate(1, bytes));
        let ticket = program.world().live[&address].ticket;
        for inside in [1, 512, bytes - 1] {
            assert_eq!(
                program.try_free(1, address + inside),
                Err(FreeError::Interior { block: address, ticket })
            );
        }
        program.free(2, address);
        assert_eq!(program.try_free(1, address), Err(FreeError::NotLive));
    }
    for foreign in [0, 4096, u64::MAX] {
        assert_eq!(program.try_free(1, foreign), Err(FreeError::NotOurs));
    }
    program.finish();
}

#[test]
#[should_panic(expected = "races with")]
fn the_judge_sees_a_free_that_skips_its_event() {
    let program = Program::new(GIB);
    let address = program.allocate(1, MIB);
    program.world().work_on(2, address);
    program.pool.free_now(address, |block| program.freed(block)).unwrap();
    program.allocate(1, MIB);
}
