//! The GPUs that can be simulated by name. `docs/simulator.md` gives the source of each figure.

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// The limits of one multiprocessor, which follow from the compute capability.
#[derive(Debug)]
pub struct Architecture {
    pub capability: (i32, i32),
    pub threads: i32,
    pub blocks: i32,
    pub shared_bytes: i32,
    /// What one block can opt in to.
    pub block_shared_bytes: i32,
}

const fn architecture(
    capability: (i32, i32),
    threads: i32,
    blocks: i32,
    shared_kib: [i32; 2],
) -> Architecture {
    let (shared_bytes, block_shared_bytes) = (shared_kib[0] << 10, shared_kib[1] << 10);
    Architecture { capability, threads, blocks, shared_bytes, block_shared_bytes }
}

const SM_75: Architecture = architecture((7, 5), 1024, 16, [64, 64]);
const SM_80: Architecture = architecture((8, 0), 2048, 32, [164, 163]);
const SM_86: Architecture = architecture((8, 6), 1536, 16, [100, 99]);
const SM_89: Architecture = architecture((8, 9), 1536, 24, [100, 99]);
const SM_90: Architecture = architecture((9, 0), 2048, 32, [228, 227]);

#[derive(Debug)]
pub struct Gpu {
    /// What users type.
    pub key: &'static str,
    /// What NVIDIA's driver calls it.
    pub name: &'static str,
    /// What CUDA can allocate, which is less than the card is sold with.
    pub memory_bytes: u64,
    measured_context_bytes: Option<u64>,
    pub architecture: Architecture,
    pub multiprocessors: i32,
    pub clock_mhz: i32,
    pub memory_clock_mhz: i32,
    pub bus_bits: i32,
    pub cache_mib: i32,
}

/// The default, unnamed GPU takes its attributes from this one too.
pub const A100: Gpu = Gpu {
    key: "A100",
    name: "NVIDIA A100-SXM4-80GB",
    memory_bytes: 85_100_068_864,
    measured_context_bytes: None,
    architecture: SM_80,
    multiprocessors: 108,
    clock_mhz: 1410,
    memory_clock_mhz: 1593,
    bus_bits: 5120,
    cache_mib: 40,
};

pub static GPUS: [Gpu; 7] = [
    Gpu {
        key: "T4",
        name: "Tesla T4",
        memory_bytes: 14_910 * MIB,
        measured_context_bytes: Some(141_426_688),
        architecture: SM_75,
        multiprocessors: 40,
        clock_mhz: 1590,
        memory_clock_mhz: 5000,
        bus_bits: 256,
        cache_mib: 4,
    },
    Gpu {
        key: "L4",
        name: "NVIDIA L4",
        memory_bytes: 23_612_293_120,
        measured_context_bytes: None,
        architecture: SM_89,
        multiprocessors: 58,
        clock_mhz: 2040,
        memory_clock_mhz: 6251,
        bus_bits: 192,
        cache_mib: 48,
    },
    Gpu {
        key: "A10",
        name: "NVIDIA A10",
        memory_bytes: 23_696_375_808,
        measured_context_bytes: None,
        architecture: SM_86,
        multiprocessors: 72,
        clock_mhz: 1695,
        memory_clock_mhz: 6251,
        bus_bits: 384,
        cache_mib: 6,
    },
    Gpu {
        key: "RTX4090",
        name: "NVIDIA GeForce RTX 4090",
        memory_bytes: 24_208 * MIB,
        measured_context_bytes: None,
        architecture: SM_89,
        multiprocessors: 128,
        clock_mhz: 2520,
        memory_clock_mhz: 10_500,
        bus_bits: 384,
        cache_mib: 72,
    },
    Gpu {
        key: "A100-40GB",
        name: "NVIDIA A100-SXM4-40GB",
        memory_bytes: 42_298_834_944,
        memory_clock_mhz: 1215,
        ..A100
    },
    A100,
    Gpu {
        key: "H100",
        name: "NVIDIA H100 80GB HBM3",
        memory_bytes: 84_942_979_072,
        measured_context_bytes: None,
        architecture: SM_90,
        multiprocessors: 132,
        clock_mhz: 1980,
        memory_clock_mhz: 2619,
        bus_bits: 5120,
        cache_mib: 50,
    },
];

impl Gpu {
    /// Takes a key or a name, in any case and with any punctuation.
    pub fn named(text: &str) -> Option<&'static Self> {
        GPUS.iter().find(|gpu| plain(gpu.key) == plain(text))
    }

    /// The valid names, for an error message.
    pub fn keys() -> String {
        Vec::from_iter(GPUS.iter().map(|gpu| gpu.key)).join(", ")
    }

    /// The size of a context with cuBLAS and cuDNN loaded. Measured contexts take about 2 KiB for each thread
    /// that the GPU can hold.
    pub fn context_bytes(&self) -> u64 {
        const LIBRARIES: u64 = 30 * MIB;
        let threads = (self.multiprocessors * self.architecture.threads) as u64;
        self.measured_context_bytes.unwrap_or(threads * 2 * KIB + LIBRARIES)
    }
}

/// A name without the words that many GPUs share, for comparison.
fn plain(name: &str) -> String {
    let name = name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let name = ["nvidia", "tesla", "geforce", "rtx", "sxm4", "hbm3"]
        .iter()
        .fold(name, |name, word| name.replace(word, ""));
    name.replace("10080gb", "100")
}
