//! Each collective, as what one rank sends and what it receives.

use super::communicator::{Factor, Shared, given};
use super::links::Lane;
use super::payload::{Buffer, Payload};
use super::reduction::{Element, Operation, bits_of};
use super::{INVALID_ARGUMENT, INVALID_USAGE, Task, cuda_failure, failure, submit};
use crate::driver::{Raw, Touch, at};
use crate::{Result, runtime, simulator};

struct Exchange {
    communicator: Shared,
    stream: Raw,
    element: Element,
    bytes: usize,
    lane: Lane,
    /// The buffers to send, each with the rank that receives it.
    sends: Vec<(usize, Buffer)>,
    receives: Vec<(usize, Buffer)>,
    /// If this is set, the received parts are reduced into one buffer.
    operation: Option<Operation>,
    factor: Option<Factor>,
}

/// The ranks at the other end, and where each one's part lies.
#[derive(Clone, Copy)]
enum Peers {
    One(usize),
    /// They all have the same buffer.
    All,
    /// They have consecutive parts of the buffer.
    Each,
    Nobody,
}

impl Exchange {
    fn new(communicator: Option<&Shared>, count: usize, data_type: i32, stream: Raw) -> Result<Self> {
        let (communicator, element) = (given(communicator)?.clone(), Element::new(data_type)?);
        let bytes = count.checked_mul(element.bytes).ok_or(INVALID_ARGUMENT)?;
        let (sends, receives, operation, factor) = Default::default();
        Ok(Self {
            communicator,
            stream,
            element,
            bytes,
            lane: Lane::Collective,
            sends,
            receives,
            operation,
            factor,
        })
    }

    fn reducing(self, operation: u32) -> Result<Self> {
        if let Some(operation) = Operation::ALL.get(operation as usize) {
            return Ok(Self { operation: Some(*operation), ..self });
        }
        let factor = self
            .communicator
            .factors
            .lock()
            .get(operation as usize - Operation::ALL.len())
            .copied()
            .flatten();
        let factor =
            factor.ok_or_else(|| failure(INVALID_ARGUMENT, format!("{operation} is not a reduction")))?;
        Ok(Self { operation: Some(Operation::Sum), factor: Some(factor), ..self })
    }

    fn rank(&self, rank: i32) -> Result<Peers> {
        let ranks = self.communicator.ranks;
        let known = usize::try_from(rank).ok().filter(|rank| *rank < ranks);
        known
            .map(Peers::One)
            .ok_or_else(|| failure(INVALID_ARGUMENT, format!("there is no rank {rank} among {ranks}")))
    }

    fn at_root(&self, root: i32, peers: Peers) -> Peers {
        if root as usize == self.communicator.rank { peers } else { Peers::Nobody }
    }

    fn parts(&self, address: Raw, peers: Peers) -> Vec<(usize, Buffer)> {
        let (buffer, all) = (Buffer { address, bytes: self.bytes }, 0..self.communicator.ranks);
        match peers {
            Peers::One(peer) => vec![(peer, buffer)],
            Peers::All => all.map(|peer| (peer, buffer)).collect(),
            Peers::Each => all.map(|peer| (peer, buffer.nth(peer))).collect(),
            Peers::Nobody => Vec::new(),
        }
    }

    fn submit(self, (source, to): (Raw, Peers), (target, from): (Raw, Peers)) -> Result {
        submit(Self { sends: self.parts(source, to), receives: self.parts(target, from), ..self })
    }

    /// Queues the collective on its stream, so that the race checker sees its buffers, and waits until the
    /// stream reaches it. Returns true if the stream is being captured.
    fn enqueue(&self) -> Result<bool> {
        let touch = |writes| {
            move |&(_, Buffer { address, bytes }): &(usize, Buffer)| Touch { address, bytes, writes }
        };
        let footprint =
            Vec::from_iter(self.sends.iter().map(touch(false)).chain(self.receives.iter().map(touch(true))));
        let (driver, mut own, mut capture) = (runtime::loaded(false)?, 0usize, 0);
        driver.cuCtxGetCurrent(at(&mut own))?;
        driver.cuCtxSetCurrent(self.communicator.context)?;
        let outcome = driver
            .routine(self.stream, c"an NCCL call", &footprint, None, ())
            .and_then(|()| driver.cuStreamIsCapturing(self.stream, at(&mut capture)))
            .and_then(|()| if capture == 0 { driver.cuStreamSynchronize(self.stream) } else { Ok(()) });
        driver.cuCtxSetCurrent(own).and(outcome).map(|()| capture != 0)
    }

    fn load(&self, buffer: Buffer) -> Payload {
        let mut payload = Payload::load(buffer);
        let bits = |factor| match factor {
            Factor::Bits(bits) => bits,
            Factor::At(address) => {
                bits_of(Payload::load(Buffer { address, bytes: self.element.bytes }).chunk(0))
            }
        };
        self.factor.inspect(|factor| self.element.scale(&mut payload, bits(*factor)));
        payload
    }

    fn receive(&self, peer: usize) -> Result<Payload> {
        let payload = self.communicator.links.receive(peer, self.lane)?;
        if payload.bytes != self.bytes {
            let cause =
                format!("rank {peer} sent {} bytes, where this rank expects {}", payload.bytes, self.bytes);
            return Err(failure(INVALID_USAGE, cause));
        }
        Ok(payload)
    }
}

impl Task for Exchange {
    fn begin(&mut self) -> Result {
        if self.enqueue().map_err(cuda_failure)? {
            simulator::limit(
                "an NCCL call in a CUDA graph moves no data; to get its results, run without graphs",
            );
            self.receives.clear();
            return Ok(());
        }
        for alike in self.sends.chunk_by(|one, next| one.1.address == next.1.address) {
            let payload = self.load(alike[0].1);
            alike
                .iter()
                .try_for_each(|(peer, _)| self.communicator.links.send(*peer, self.lane, &payload))?;
        }
        Ok(())
    }

    fn end(&mut self) -> Result {
        let parts = self.receives.iter().map(|(peer, _)| self.receive(*peer)).collect::<Result<Vec<_>>>()?;
        match (self.operation, self.receives.first()) {
            (Some(operation), Some((_, target))) => {
                self.element.reduce(operation, &parts).store(target.address)
            }
            _ => parts.iter().zip(&self.receives).for_each(|(part, (_, target))| part.store(target.address)),
        }
        Ok(())
    }
}

fn broadcast(call: Exchange, source: Raw, target: Raw, root: i32) -> Result {
    let (to, from) = (call.at_root(root, Peers::All), call.rank(root)?);
    call.submit((source, to), (target, from))
}

/// `fn name / nameConfig (arguments) body`. The second takes tuning options too, after the same arguments.
macro_rules! collectives {
    ($(fn $name:ident $(/ $tuned:ident)? ($($arguments:tt)*) $body:block)*) => {
        $(collectives!(@each [$name $($tuned)?] ($($arguments)*) $body);)*
    };
    (@each [$($name:ident)+] $arguments:tt $body:block) => { export! { $(fn $name $arguments $body)+ } };
}

collectives! {
    fn ncclAllReduce / ncclAllReduceConfig(
        source: Raw, target: Raw, count: usize, kind: i32, how: u32, among: Option<&Shared>, stream: Raw,
    ) {
        Exchange::new(among, count, kind, stream)?.reducing(how)?.submit((source, Peers::All), (target, Peers::All))
    }
    fn ncclReduceScatter / ncclReduceScatterConfig(
        source: Raw, target: Raw, count: usize, kind: i32, how: u32, among: Option<&Shared>, stream: Raw,
    ) {
        Exchange::new(among, count, kind, stream)?.reducing(how)?.submit((source, Peers::Each), (target, Peers::All))
    }
    fn ncclReduce / ncclReduceConfig(
        source: Raw, target: Raw, count: usize, kind: i32, how: u32, root: i32, among: Option<&Shared>, stream: Raw,
    ) {
        let call = Exchange::new(among, count, kind, stream)?.reducing(how)?;
        let (to, from) = (call.rank(root)?, call.at_root(root, Peers::All));
        call.submit((source, to), (target, from))
    }
    fn ncclAllGather / ncclAllGatherConfig(
        source: Raw, target: Raw, count: usize, kind: i32, among: Option<&Shared>, stream: Raw,
    ) {
        Exchange::new(among, count, kind, stream)?.submit((source, Peers::All), (target, Peers::Each))
    }
    fn ncclAlltoAll / ncclAlltoAllConfig(
        source: Raw, target: Raw, count: usize, kind: i32, among: Option<&Shared>, stream: Raw,
    ) {
        Exchange::new(among, count, kind, stream)?.submit((source, Peers::Each), (target, Peers::Each))
    }
    fn ncclBroadcast / ncclBroadcastConfig(
        source: Raw, target: Raw, count: usize, kind: i32, root: i32, among: Option<&Shared>, stream: Raw,
    ) {
        broadcast(Exchange::new(among, count, kind, stream)?, source, target, root)
    }
    fn ncclBcast(buffer: Raw, count: usize, kind: i32, root: i32, among: Option<&Shared>, stream: Raw) {
        broadcast(Exchange::new(among, count, kind, stream)?, buffer, buffer, root)
    }
    fn ncclGather / ncclGatherConfig(
        source: Raw, target: Raw, count: usize, kind: i32, root: i32, among: Option<&Shared>, stream: Raw,
    ) {
        let call = Exchange::new(among, count, kind, stream)?;
        let (to, from) = (call.rank(root)?, call.at_root(root, Peers::Each));
        call.submit((source, to), (target, from))
    }
    fn ncclScatter / ncclScatterConfig(
        source: Raw, target: Raw, count: usize, kind: i32, root: i32, among: Option<&Shared>, stream: Raw,
    ) {
        let call = Exchange::new(among, count, kind, stream)?;
        let (to, from) = (call.at_root(root, Peers::Each), call.rank(root)?);
        call.submit((source, to), (target, from))
    }
    fn ncclSend(source: Raw, count: usize, kind: i32, peer: i32, among: Option<&Shared>, stream: Raw) {
        let call = Exchange { lane: Lane::PointToPoint, ..Exchange::new(among, count, kind, stream)? };
        call.rank(peer).and_then(|to| call.submit((source, to), (0, Peers::Nobody)))
    }
    fn ncclRecv(target: Raw, count: usize, kind: i32, peer: i32, among: Option<&Shared>, stream: Raw) {
        let call = Exchange { lane: Lane::PointToPoint, ..Exchange::new(among, count, kind, stream)? };
        call.rank(peer).and_then(|from| call.submit((0, Peers::Nobody), (target, from)))
    }
}
