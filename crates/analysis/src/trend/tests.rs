//! The test of growth, on series of every shape.

use std::collections::HashSet;

use super::{Amount, more_blocks};

/// SplitMix64: the same numbers everywhere.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % limit
    }
}

/// The growth in blocks a pass, from samples spaced as the ledger spaces them.
fn rate(passes: u64, level: impl FnMut(u64) -> u64) -> Option<f64> {
    let spacing = passes.div_ceil(128).next_power_of_two();
    let levels: Vec<u64> = (1..=passes).map(level).collect();
    let sampled: Vec<u64> =
        (1..=passes).filter(|pass| pass.is_multiple_of(spacing) || *pass == passes).collect();
    let at =
        |&pass: &u64| Amount { bytes: levels[pass as usize - 1] * 512, blocks: levels[pass as usize - 1] };
    more_blocks(&sampled, &sampled.iter().map(at).collect::<Vec<_>>())
        .map(|growth| growth.bytes_per_pass / 512.0)
}

/// How many of 200 seeds give an alarm.
fn alarms(mut run: impl FnMut(&mut Random) -> Option<f64>) -> usize {
    (0..200).filter(|&seed| run(&mut Random(seed)).is_some()).count()
}

#[test]
fn steady_growth_is_measured_exactly() {
    for passes in [5, 7, 29, 128, 129, 1_000, 100_000] {
        assert_eq!(rate(passes, |pass| 1_000 + 3 * pass), Some(3.0), "{passes}");
    }
    assert_eq!(rate(4, |pass| pass), None);
}

#[test]
fn stairs_late_starts_and_warm_up_do_not_bend_the_rate() {
    assert_eq!(rate(99, |pass| pass / 10), Some(0.1));
    assert_eq!(rate(100, |pass| pass.saturating_sub(90)), Some(1.0));
    assert_eq!(rate(10_000, |pass| pass.saturating_sub(9_000)), Some(1.0));
    assert_eq!(rate(100, |pass| 50 * pass.min(10) + pass), Some(1.0));
}

#[test]
fn whatever_fills_and_stops_is_no_leak() {
    for passes in [12, 30, 100, 5_000] {
        for percent in [10, 40, 60, 75] {
            assert_eq!(rate(passes, |pass| pass.min(passes * percent / 100)), None, "{passes} {percent}");
        }
    }
}

#[test]
fn accumulation_that_is_released_is_no_leak_whatever_its_period() {
    for passes in [20, 100, 128, 1_000, 4_321] {
        for period in (2..passes * 2 / 3).step_by(1 + passes as usize / 400) {
            assert_eq!(rate(passes, |pass| pass % period), None, "{passes} {period}");
        }
    }
}

#[test]
fn a_leak_shows_under_accumulation() {
    assert_eq!(rate(100, |pass| pass % 8 + pass / 8), Some(0.125));
    let found = rate(1_000, |pass| pass % 100 + pass / 2).unwrap();
    assert!((found - 0.5).abs() < 0.025, "{found}");
}

#[test]
fn noise_is_no_leak() {
    for (passes, range) in [(10, 3), (30, 5), (100, 50), (1_000, 1_000)] {
        assert_eq!(alarms(|random| rate(passes, |_| random.below(range))), 0, "{passes} {range}");
    }
}

#[test]
fn episodes_of_random_length_are_seldom_a_leak() {
    let found = alarms(|random| {
        let mut held = 0;
        rate(500, |_| {
            held = if held > 10 && random.below(20) == 0 { 0 } else { held + 1 };
            held
        })
    });
    assert!(found <= 2, "{found}");
}

#[test]
fn a_cache_of_random_keys_is_seldom_a_leak_once_it_has_slowed() {
    for (passes, keys) in [(60, 10), (150, 24), (1_000, 200)] {
        let found = alarms(|random| {
            let mut seen = HashSet::new();
            rate(passes, |_| {
                seen.insert(random.below(keys));
                seen.len() as u64
            })
        });
        assert!(found <= 6, "{passes} {keys}: {found}");
    }
}

#[test]
fn a_leak_that_strikes_at_random_is_nearly_always_found() {
    for (passes, one_in, noise) in [(60, 2, 1), (200, 5, 1), (2_000, 20, 1), (200, 1, 8)] {
        let found = alarms(|random| {
            let mut kept = 0;
            rate(passes, |_| {
                kept += u64::from(random.below(one_in) == 0);
                kept + random.below(noise)
            })
        });
        assert!(found >= 194, "{passes} {one_in}: {found}");
    }
}
