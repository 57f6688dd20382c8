//! The `VRAMTRACE_SIM_*` variables, read when a program first needs them.
//!
//! `docs/simulator.md` has the users' variables. These serve our own tests, and may change in any release:
//!
//! - `VRAMTRACE_SIM_DRIVER`: the driver's CUDA version, 13.0 by default. `cuGetProcAddress` hides newer entry
//!   points, but `dlsym` still finds them.
//! - `VRAMTRACE_SIM_WITHOUT`: features to take away, from `vmm,pools,peers`.
//! - `VRAMTRACE_SIM_FAIL`: `NAME[:SKIP[:COUNT[:ERROR]]],...`. After SKIP calls (0), the next COUNT (1) return
//!   ERROR (2, out of memory). Error 700 also sticks to the context.

use std::sync::OnceLock;

use vramtrace_sim::gpus::{A100, Gpu};

use crate::abi::{Error, OUT_OF_MEMORY};
use crate::{device, entry, gpu, lookup};

pub const MAX_DEVICES: usize = 16;
const BAD_SETTING_STATUS: i32 = 2;
const SMALL_SIZE: u64 = 1 << 16;

pub struct Config {
    /// How many devices the machine has.
    pub installed: usize,
    /// For each CUDA ordinal, the index of its installed device.
    pub visible: Vec<usize>,
    /// The length of `visible`.
    pub devices: usize,
    pub is_named: bool,
    pub model: &'static Gpu,
    pub memory: u64,
    pub context_bytes: u64,
    pub checks: bool,
    /// A floating-point result is computed only if it has at most this many elements. With zero, no result is
    /// computed.
    pub small_size: u64,
    pub driver_version: i32,
    pub capability: (i32, i32),
    pub virtual_memory: bool,
    pub pools: bool,
    pub peers: bool,
    pub faults: Vec<Fault>,
}

/// After `skip` more calls of an entry point, the next `count` fail.
#[derive(Clone)]
pub struct Fault {
    pub name: &'static str,
    pub skip: u64,
    pub count: u64,
    pub error: Error,
}

impl Fault {
    /// `None` if there is no such entry point.
    pub fn new(symbol: &str, skip: u64, count: u64, error: Error) -> Option<Self> {
        let name = entry::bare_name(lookup::versions_of(entry::bare_name(symbol)).next()?.symbol);
        Some(Self { name, skip, count, error })
    }
}

#[inline]
pub fn config() -> &'static Config {
    static CONFIG: OnceLock<Config> = OnceLock::new();
    CONFIG.get_or_init(read)
}

fn read() -> Config {
    let without = setting("WITHOUT", "a list of vmm, pools and peers", Vec::new(), |text| {
        let known = |name: &str| ["vmm", "pools", "peers"].into_iter().find(|known| *known == name.trim());
        text.split(',').map(known).collect()
    });
    let (major, minor) = setting("DRIVER", "a CUDA version from 11.3 on, such as 12.4", (13, 0), |text| {
        dotted(text).filter(|version| *version >= (11, 3))
    });
    let names = format!("one of {}", Gpu::keys());
    let named = setting("GPU", &names, None, |text| Gpu::named(text).map(Some));
    let model = named.unwrap_or(&A100);
    // torchrun says how many ranks share this machine, and each expects a device of its own.
    let ranks = std::env::var("LOCAL_WORLD_SIZE").ok().and_then(|text| text.parse().ok());
    let installed =
        setting("DEVICES", "a number from 0 to 16", ranks.unwrap_or(1).clamp(1, MAX_DEVICES), |text| {
            text.parse().ok().filter(|count| *count <= MAX_DEVICES)
        });
    let visible = visible(installed);
    let usual_memory = named.map_or(80 << 30, |gpu| gpu.memory_bytes);
    let memory = setting("MEMORY", "a size from 4MiB to 16TiB, such as 16GiB", usual_memory, |text| {
        size(text).filter(|bytes| (4 << 20..=16 << 40).contains(bytes))
    });
    Config {
        installed,
        devices: visible.len(),
        visible,
        is_named: named.is_some(),
        model,
        memory,
        context_bytes: named.map_or(256 << 20, Gpu::context_bytes).min((memory / 16) & !((2 << 20) - 1)),
        checks: setting("CHECKS", "on or off", true, |text| match text.to_ascii_lowercase().as_str() {
            "on" | "1" | "true" | "yes" => Some(true),
            "off" | "0" | "false" | "no" => Some(false),
            _ => None,
        }),
        small_size: setting(
            "VALUES",
            "off, small, all or a number of elements",
            SMALL_SIZE,
            |text| match text.to_ascii_lowercase().as_str() {
                "off" => Some(0),
                "small" | "on" => Some(SMALL_SIZE),
                "all" => Some(u64::MAX),
                number => number.parse().ok(),
            },
        ),
        driver_version: major * 1000 + minor * 10,
        capability: setting(
            "CAPABILITY",
            "a compute capability, such as 8.0",
            model.architecture.capability,
            dotted,
        ),
        virtual_memory: !without.contains(&"vmm"),
        pools: !without.contains(&"pools"),
        peers: !without.contains(&"peers"),
        faults: setting(
            "FAIL",
            "ENTRY_POINT[:SKIP[:COUNT[:ERROR]]], such as cuMemAlloc:3",
            Vec::new(),
            |text| text.split(',').map(fault).collect(),
        ),
    }
}

/// Parses CUDA_VISIBLE_DEVICES. CUDA accepts indices and UUID prefixes, and stops at the first entry that
/// names no new device.
fn visible(installed: usize) -> Vec<usize> {
    let Some(list) = std::env::var_os("CUDA_VISIBLE_DEVICES") else { return (0..installed).collect() };
    let mut visible = Vec::new();
    for entry in list.to_string_lossy().split(',').map(str::trim) {
        let is_it = |index: &usize| {
            entry.parse() == Ok(*index)
                || entry.starts_with("GPU-") && device::uuid_text(*index).starts_with(entry)
        };
        match Vec::from_iter((0..installed).filter(is_it))[..] {
            [index] if !visible.contains(&index) => visible.push(index),
            _ => break,
        }
    }
    visible
}

fn setting<T>(name: &str, expected: &str, default: T, parse: impl Fn(&str) -> Option<T>) -> T {
    let Some(value) = std::env::var_os(format!("VRAMTRACE_SIM_{name}")).filter(|value| !value.is_empty())
    else {
        return default;
    };
    value.to_str().and_then(|text| parse(text.trim())).unwrap_or_else(|| {
        gpu::exit(format_args!("VRAMTRACE_SIM_{name}={value:?} is not {expected}"), BAD_SETTING_STATUS)
    })
}

fn dotted(text: &str) -> Option<(i32, i32)> {
    let (major, minor) = text.split_once('.').unwrap_or((text, "0"));
    Some((major.parse::<u8>().ok()?.into(), minor.parse::<u8>().ok()?.into()))
}

/// Parses a size. Every unit is binary, since a "16 GB" card has 16 GiB.
fn size(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase().replace('_', "");
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let shift = match unit {
        "" | "b" | "byte" | "bytes" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return None,
    };
    Some((number.trim().parse::<f64>().ok()? * (1u64 << shift) as f64) as u64)
}

fn fault(text: &str) -> Option<Fault> {
    let mut fields = text.trim().split(':');
    let name = fields.next()?;
    let mut number = |default: u64| fields.next().map_or(Some(default), |field| field.parse().ok());
    let (skip, count, code) = (number(0)?, number(1)?, number(OUT_OF_MEMORY.0 as u64)?);
    let error = Error(i32::try_from(code).ok().filter(|code| *code != 0)?);
    Fault::new(name, skip, count, error).filter(|_| fields.next().is_none())
}
