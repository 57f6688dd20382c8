//! Owners, scopes, marks, reports and assertions.

use vramtrace::{Allocator, Error, scope};

use crate::{Case, Result};

pub const CASES: &[Case] = &[
    ("owners", owners),
    ("must_release", must_release),
    ("marks", marks),
    ("assert_clean", || train(60, false)),
    ("assert_leaking", || train(60, true)),
    ("assert_short", || train(1, true)),
    ("not_recording", not_recording),
    ("only_cudarc", only_cudarc),
    ("beside_cudarc", beside_cudarc),
    ("requests", || serve(false)),
    ("leaking_requests", || serve(true)),
];

/// Each request has a scope of its own. With `leaks`, one in ten keeps its output.
fn serve(leaks: bool) -> Result {
    let gpu = Allocator::new(0)?;
    let mut sessions = Vec::new();
    for id in 0..400 {
        let request = scope(&format!("request-{id}"));
        let input = gpu.alloc_zeros::<u8>(1 << 16)?;
        let output = gpu.clone_dtod(&input)?; // a request's output
        let is_kept = leaks && id % 10 == 0;
        sessions.extend(is_kept.then_some(output));
        drop(input);
        assert_eq!(request.close().is_err(), is_kept);
    }
    println!("{}", vramtrace::report()?.to_json());
    Ok(())
}

/// Each owner holds a size of its own, by which the test knows it in the capture.
fn owners() -> Result {
    let gpu = Allocator::new(0)?;
    let mut kept = vec![gpu.owned_by("weights").alloc_zeros::<u8>(1 << 10)?];
    let epoch = scope("epoch");
    kept.push(gpu.alloc_zeros(2 << 10)?);
    let eval = scope("eval");
    kept.push(gpu.owned_by("logits").alloc_zeros(3 << 10)?);
    kept.push(gpu.alloc_zeros(4 << 10)?); // handed over
    kept[3].hand_over("cache");
    kept.push(std::thread::scope(|threads| threads.spawn(|| gpu.alloc_zeros(5 << 10)).join().unwrap())?);
    drop(epoch);
    let later = scope("later");
    drop(eval);
    kept.push(gpu.alloc_zeros(6 << 10)?);
    drop(later);
    kept.push(gpu.alloc_zeros(7 << 10)?);
    Ok(vramtrace::dump("dumped.vramtrace")?)
}

fn must_release() -> Result {
    let gpu = Allocator::new(0)?;
    let _before = {
        let _same_name = scope("request");
        gpu.alloc_zeros::<u8>(512)?
    };
    let request = scope("request");
    drop(gpu.alloc_zeros::<u8>(4 << 20)?);
    let answer = gpu.alloc_zeros::<u8>(512)?;
    answer.hand_over("requests answered");
    let elsewhere = || (scope("request"), gpu.alloc_zeros::<u8>(512)).1;
    let _other_thread = std::thread::scope(|threads| threads.spawn(elsewhere).join().unwrap())?;
    request.close()?;

    let request = scope("request");
    let _first = gpu.alloc_zeros::<u8>(1024)?; // first unreleased
    let inner = scope("decode");
    let _second = gpu.owned_by("state").alloc_zeros::<u8>(2048)?; // second unreleased
    drop(inner);
    let error = request.close().unwrap_err();
    assert!(matches!(error, Error::Unreleased { bytes: 3072, blocks: 2, .. }), "{error}");
    println!("{error}");
    Ok(())
}

fn marks() -> Result {
    let gpu = Allocator::new(0)?;
    let shrinks = gpu.owned_by("old").alloc_zeros::<u8>(1024)?;
    let before = vramtrace::mark("before");
    drop(gpu.alloc_zeros::<u8>(4 << 20)?);
    assert!(before.diff(&vramtrace::mark("same"))?.is_empty());
    drop(shrinks);
    let _grows = gpu.owned_by("new").alloc_zeros::<u8>(8192)?; // grows between marks
    let after = vramtrace::mark("after");
    assert_eq!((before.diff(&after)?.net_bytes(), after.diff(&before)?.net_bytes()), (7168, -7168));
    eprintln!("{}", before.diff(&after)?);
    print!("{}", before.diff(&after)?.to_json());
    Ok(())
}

fn train(steps: u32, leak: bool) -> Result {
    let gpu = Allocator::new(0)?.owned_by("replay");
    let mut kept = Vec::new();
    for _ in 0..steps {
        kept.push(gpu.alloc_zeros::<f32>(1024)?); // asserted on
        if !leak {
            kept.clear();
        }
        vramtrace::step();
    }
    vramtrace::assert_no_leaks();
    Ok(())
}

fn not_recording() -> Result {
    let gpu = Allocator::new(0)?;
    let quiet = scope("quiet");
    let buffer = gpu.owned_by("label").clone_htod(&[7u8])?;
    buffer.hand_over("other");
    assert_eq!((buffer.to_vec()?, gpu.statistics().live_bytes), (vec![7], 512));
    assert!(matches!(quiet.close(), Err(Error::NotRecording)));
    assert!(matches!(vramtrace::report(), Err(Error::NotRecording)));
    assert!(matches!(vramtrace::mark("a").diff(&vramtrace::mark("b")), Err(Error::NotRecording)));
    Ok(())
}

/// Forgets a slice with no `Allocator`, and prints what each check says.
fn only_cudarc() -> Result {
    let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
    let (request, before) = (scope("request"), vramtrace::mark("before"));
    std::mem::forget(stream.alloc_zeros::<u8>(1024)?);
    println!("{:?}", before.diff(&vramtrace::mark("after")).map(|diff| diff.net_bytes()));
    println!("{:?}", vramtrace::report().map(drop));
    println!("{:?}", request.close());
    Ok(())
}

/// For a run under the shim: the library's buffers and cudarc's own slices both leak.
fn beside_cudarc() -> Result {
    let gpu = Allocator::new(0)?;
    let (mut buffers, mut slices) = (Vec::new(), Vec::new());
    for _ in 0..60 {
        let _serving = scope("serving");
        buffers.push(gpu.owned_by("buffers").alloc_zeros::<u8>(4096)?); // the library's leak
        slices.push(gpu.stream().alloc_zeros::<u8>(1024)?); // cudarc's leak
        vramtrace::step();
    }
    assert_eq!(gpu.statistics().live_bytes, 60 * 5120);
    print!("{}", vramtrace::report()?.to_json());
    Ok(())
}
