//! Making, splitting and ending communicators.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::links::{Lane, Links};
use super::payload::Payload;
use super::reduction::{Element, Operation, bits_of};
use super::{INVALID_ARGUMENT, INVALID_USAGE, Task, cuda_failure, end_group, failure, start_group, submit};
use crate::driver::{Raw, at};
use crate::{Out, Result, give, runtime, simulator};

const NO_COLOUR: i32 = -1;
const SCALAR_ON_DEVICE: i32 = 0;

/// `ncclUniqueId`: a random number, and the machine that made it.
#[repr(C)]
#[derive(Clone, Copy)]
struct UniqueId([[u8; 8]; 16]);

/// What a rank's elements are multiplied by before they are summed.
#[derive(Clone, Copy)]
pub enum Factor {
    Bits(u64),
    At(Raw),
}

pub struct Communicator {
    id: u64,
    pub rank: usize,
    pub ranks: usize,
    device: i32,
    pub context: Raw,
    pub links: Links,
    children: AtomicU64,
    /// The factors of the reduction operations that the program has created. They are numbered after the
    /// built-in ones.
    pub factors: Mutex<Vec<Option<Factor>>>,
}

/// What an `ncclComm_t` points to. Work shares it, since another thread may abort it meanwhile.
pub type Shared = Arc<Communicator>;

pub fn given(communicator: Option<&Shared>) -> Result<&Shared> {
    communicator.ok_or_else(|| failure(INVALID_ARGUMENT, "the communicator is null"))
}

struct Join(Shared);

impl Task for Join {
    fn begin(&mut self) -> Result {
        self.0.links.connect()
    }

    fn end(&mut self) -> Result {
        self.0.links.accept()
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Identifies this machine. Ranks can reach each other if they share a kernel and a network namespace.
fn machine() -> [u8; 8] {
    hash((
        std::fs::read("/proc/sys/kernel/random/boot_id").ok(),
        std::fs::read_link("/proc/self/ns/net").ok(),
    ))
    .to_ne_bytes()
}

fn new_id() -> UniqueId {
    let mut id = [[0; 8]; 16];
    (id[0], id[1]) = (RandomState::new().hash_one(std::process::id()).to_ne_bytes(), machine());
    UniqueId(id)
}

fn join(id: u64, rank: usize, ranks: usize, (device, context): (i32, Raw)) -> Result<Box<Shared>> {
    let links = Links::listen(id, rank, ranks)?;
    let (children, factors) = Default::default();
    let communicator = Arc::new(Communicator { id, rank, ranks, device, context, links, children, factors });
    submit(Join(communicator.clone()))?;
    Ok(Box::new(communicator))
}

fn current_place() -> Result<(i32, Raw)> {
    let (driver, mut device, mut context) = (runtime::in_context(false)?, 0, 0);
    driver.cuCtxGetDevice(at(&mut device))?;
    driver.cuCtxGetCurrent(at(&mut context))?;
    Ok((device, context))
}

fn initialise(out: Out<Box<Shared>>, ranks: i32, UniqueId(id): UniqueId, rank: i32) -> Result {
    if !(0..ranks).contains(&rank) {
        return Err(failure(INVALID_ARGUMENT, format!("there is no rank {rank} among {ranks}")));
    }
    if id[1] != machine() {
        const MESSAGE: &str = "the simulated NCCL joins only the ranks of one machine; run them all on one, \
                               with VRAMTRACE_SIM_DEVICES set to their number";
        simulator::limit(MESSAGE);
        return Err(failure(INVALID_USAGE, MESSAGE));
    }
    let place = current_place().map_err(cuda_failure)?;
    give(out, join(u64::from_ne_bytes(id[0]), rank as usize, ranks as usize, place)?)
}

impl Communicator {
    /// `members` are this communicator's ranks, in their new order. Null for a rank that is not among them.
    fn child(&self, name: impl Hash, members: &[usize]) -> Result<Option<Box<Shared>>> {
        let rank = members.iter().position(|member| *member == self.rank);
        let id = hash((self.id, name, members));
        rank.map(|rank| join(id, rank, members.len(), (self.device, self.context))).transpose()
    }

    fn split(&self, colour: i32, key: i32) -> Result<Option<Box<Shared>>> {
        let own = Payload::of([colour.to_le_bytes(), key.to_le_bytes()].concat());
        (0..self.ranks).try_for_each(|peer| self.links.send(peer, Lane::Collective, &own))?;
        let mut members = Vec::new();
        for peer in 0..self.ranks {
            let theirs = self.links.receive(peer, Lane::Collective)?;
            if theirs.bytes != own.bytes {
                return Err(failure(INVALID_USAGE, format!("rank {peer} is not splitting the communicator")));
            }
            let both = bits_of(theirs.chunk(0));
            members.extend(
                (both as i32 == colour && colour != NO_COLOUR).then_some(((both >> 32) as i32, peer)),
            );
        }
        members.sort_unstable();
        let members: Vec<usize> = members.into_iter().map(|(_, peer)| peer).collect();
        self.child(self.children.fetch_add(1, Relaxed), &members)
    }
}

fn initialise_all(out: *mut Box<Shared>, count: usize, devices: *const i32) -> Result {
    let id = u64::from_ne_bytes(new_id().0[0]);
    (0..count).try_for_each(|rank| {
        // SAFETY: the caller passed `count` devices, or null for the first so many.
        let device = if devices.is_null() { rank as i32 } else { unsafe { *devices.add(rank) } };
        let context = runtime::context_of(device).map_err(cuda_failure)?;
        // SAFETY: the caller passed room for `count`.
        join(id, rank, count, (device, context))
            .map(|communicator| unsafe { out.add(rank).write(communicator) })
    })
}

fn close(communicator: Option<&Shared>) -> Result {
    communicator.inspect(|communicator| communicator.links.close());
    Ok(())
}

export! {
    fn ncclGetUniqueId(out: Out<UniqueId>) { give(out, new_id()) }
    fn ncclCommInitRank(out: Out<Box<Shared>>, ranks: i32, id: UniqueId, rank: i32) {
        initialise(out, ranks, id, rank)
    }
    fn ncclCommInitRankConfig(out: Out<Box<Shared>>, ranks: i32, id: UniqueId, rank: i32) {
        initialise(out, ranks, id, rank)
    }
    fn ncclCommInitRankScalable(out: Out<Box<Shared>>, ranks: i32, rank: i32, _ids: i32, first: Option<&UniqueId>) {
        initialise(out, ranks, *first.ok_or(INVALID_ARGUMENT)?, rank)
    }
    fn ncclCommInitAll(out: *mut Box<Shared>, count: i32, devices: *const i32) {
        let count = usize::try_from(count).ok().filter(|_| !out.is_null()).ok_or(INVALID_ARGUMENT)?;
        start_group();
        let joined = initialise_all(out, count, devices);
        if joined.is_err() {
            super::GROUP.take();
        }
        joined.and(end_group())
    }
    fn ncclCommSplit(parent: Option<&Shared>, colour: i32, key: i32, out: Out<Option<Box<Shared>>>) {
        give(out, given(parent)?.split(colour, key)?)
    }
    fn ncclCommShrink(parent: Option<&Shared>, left_out: *const i32, count: u32, out: Out<Option<Box<Shared>>>) {
        let parent = given(parent)?;
        // SAFETY: the caller passed `count` ranks.
        let stays = |rank: &usize| (0..count as usize).all(|at| unsafe { *left_out.add(at) } != *rank as i32);
        give(out, parent.child("shrunk", &Vec::from_iter((0..parent.ranks).filter(stays)))?)
    }
    fn ncclCommRevoke(communicator: Option<&Shared>) { close(communicator) }
    fn ncclCommDestroy(communicator: Option<Box<Shared>>) { close(communicator.as_deref()) }
    fn ncclCommAbort(communicator: Option<Box<Shared>>) { close(communicator.as_deref()) }

    fn ncclCommCount(communicator: Option<&Shared>, out: Out<i32>) {
        give(out, given(communicator)?.ranks as i32)
    }
    fn ncclCommUserRank(communicator: Option<&Shared>, out: Out<i32>) {
        give(out, given(communicator)?.rank as i32)
    }
    fn ncclCommCuDevice(communicator: Option<&Shared>, out: Out<i32>) {
        give(out, given(communicator)?.device)
    }
    // Every error is returned by the call that meets it.
    fn ncclCommGetAsyncError(_communicator: Raw, out: Out<i32>) { give(out, 0) }

    fn ncclRedOpCreatePreMulSum(
        out: Out<u32>, scalar: Raw, data_type: i32, residence: i32, communicator: Option<&Shared>,
    ) {
        let bytes = Element::new(data_type)?.bytes;
        let factor = match residence {
            _ if scalar == 0 => return Err(failure(INVALID_ARGUMENT, "the scalar is null")),
            SCALAR_ON_DEVICE => Factor::At(scalar),
            // SAFETY: the caller passed one element.
            _ => Factor::Bits(bits_of(unsafe { std::slice::from_raw_parts(scalar as *const u8, bytes) })),
        };
        let mut factors = given(communicator)?.factors.lock();
        let free = factors.iter().position(Option::is_none).unwrap_or(factors.len());
        if free == factors.len() {
            factors.push(None);
        }
        factors[free] = Some(factor);
        give(out, (Operation::ALL.len() + free) as u32)
    }
    fn ncclRedOpDestroy(operation: u32, communicator: Option<&Shared>) {
        let index = (operation as usize).wrapping_sub(Operation::ALL.len());
        let made = given(communicator)?.factors.lock().get_mut(index).and_then(Option::take);
        made.map(drop).ok_or_else(|| failure(INVALID_ARGUMENT, format!("the program did not make operation {operation}")))
    }
}
