//! Seeded programs whose verdict is known, with noise, phases and lengths that must not change it.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SOURCE: &str = "for step in before:
  x = net(batch)
for step in steps:
  x = load()
  kept.append(net(x))
for step in after:
  x = net(batch)";

#[derive(Clone, Copy, Debug)]
enum Keeping {
    /// Every so many steps, for good.
    Always(usize),
    /// Only the latest so many.
    Window(usize),
    /// Until there are so many, and then all are freed.
    Batches(usize),
    /// The first so many.
    Cache(usize),
}

fn keeping() -> impl Strategy<Value = Keeping> {
    prop_oneof![
        (1..6usize).prop_map(Keeping::Always),
        (1..15usize).prop_map(Keeping::Window),
        (1..15usize).prop_map(Keeping::Batches),
        (1..15usize).prop_map(Keeping::Cache),
    ]
}

fn run(keeping: Keeping, steps: usize, [before, after]: [usize; 2], noise: &[u64]) -> ProcessReport {
    let (mut program, mut kept) = (Program::new(SOURCE), Vec::new());
    (0..before).for_each(|_| program.temporary(&[2], MIB));
    for (step, &noise) in (0..steps).zip(noise.iter().cycle()) {
        program.temporary(&[4], noise * KIB);
        let output = program.allocate(&[5], MIB);
        kept.push(output);
        let freed = match keeping {
            Keeping::Always(every) if step % every != 0 => kept.len() - 1..kept.len(),
            Keeping::Window(size) if kept.len() > size => 0..1,
            Keeping::Batches(size) if kept.len() == size => 0..size,
            Keeping::Cache(size) if kept.len() > size => size..size + 1,
            _ => 0..0,
        };
        kept.drain(freed).for_each(|address| program.free(address));
    }
    (0..after).for_each(|_| program.temporary(&[7], MIB));
    program.report()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn phases_noise_and_length_do_not_change_a_verdict(
        keeping in keeping(),
        steps in 40..70usize,
        phases in [0..300usize, 0..300usize],
        noise in prop::collection::vec(1..2_000u64, 1..40),
    ) {
        for (steps, phases) in [(steps, [0, 0]), (steps, phases), (10 * steps, phases)] {
            let report = run(keeping, steps, phases, &noise);
            prop_assert!(report.judged && report.unexplained_bytes == 0);
            match keeping {
                Keeping::Always(every) => {
                    prop_assert_eq!(leaks(&report), [(5, (MIB as f64 / every as f64).round() as u64)]);
                    prop_assert_eq!(report.steps.unwrap().count, steps as u64);
                }
                _ => prop_assert_eq!(leaks(&report), []),
            }
        }
    }
}

#[test]
fn a_leak_that_starts_at_step_20_000_of_50_000_is_found() {
    let mut program = Program::new(SOURCE);
    for step in 0..50_000 {
        program.temporary(&[4], KIB);
        let output = program.allocate(&[5], KIB);
        if step < 20_000 {
            program.free(output);
        }
    }
    let report = program.report();
    let leak = only(&report, Verdict::Leak);
    assert_eq!((leak.bytes, leak.bytes_per_step), (30_000 * KIB, Some(KIB)));
}
