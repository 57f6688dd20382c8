//! Work on streams: submitted now, or captured into a graph for later.

pub mod capture;
pub mod clock;
pub mod copy;
pub mod event;
pub mod graph;
pub mod kernel;
pub mod order;
pub mod race;
pub mod stream;

use std::sync::Arc;

use crate::abi::{INVALID_VALUE, Result};
use crate::gpu::Gpu;
use crate::memory::Kind;
use crate::memory::piece::Piece;
use crate::memory::pool::Allocation;
use order::Action;
use race::{Engine, Touch};
use stream::Stream;

const ALLOCATION: &str = "the allocation";

pub type Body = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone)]
pub enum Work {
    /// A kernel that the simulator cannot run. It takes its place in the stream and does nothing.
    Foreign,
    /// A kernel with no body has its accesses checked, but changes no memory.
    Kernel {
        name: &'static str,
        footprint: Vec<Touch>,
        body: Option<Body>,
    },
    Copy(copy::Transfer),
    Fill(copy::Fill),
    Host(Body),
    Allocate(Allocation),
    Free(u64),
}

impl Gpu {
    pub fn submit(&mut self, stream: Stream, work: Work) -> Result {
        match self.capture_of(stream)? {
            Some(capture) => self.add_node(capture, stream, work),
            None => self.execute(stream, work),
        }
    }

    fn execute(&mut self, stream: Stream, work: Work) -> Result {
        match work {
            Work::Foreign => drop(self.advance(stream.id)),
            Work::Kernel { name, footprint, body } => self.run_kernel(stream, name, &footprint, body)?,
            Work::Copy(transfer) => self.transfer(stream, transfer)?,
            Work::Fill(fill) => self.fill(stream, fill)?,
            Work::Host(body) => {
                let (stamp, after) = self.advance(stream.id);
                self.perform(stamp, after, Action::Host(Box::new(move || body())));
            }
            Work::Allocate(allocation) => {
                self.memory.commit(&allocation)?;
                self.claim_whole(stream, ALLOCATION, allocation.backing.address)?;
            }
            Work::Free(address) => {
                self.claim_whole(stream, "the free", address)?;
                self.memory.release(address);
            }
        }
        Ok(())
    }

    /// Allocating and freeing in stream order conflict with every use of the block.
    fn claim_whole(&mut self, stream: Stream, what: &'static str, address: u64) -> Result {
        let region = self.memory.regions.get(&address);
        let region = region.filter(|region| matches!(region.kind, Kind::Plain | Kind::Pooled { .. }));
        let backing = region.ok_or(INVALID_VALUE)?.backing.clone();
        let (stamp, after) = self.advance(stream.id);
        let whole = Piece { range: address..address + backing.bytes, backing };
        self.check_races(what, &[whole], true, stamp, &after);
        Ok(())
    }

    fn run_kernel(
        &mut self,
        stream: Stream,
        name: &'static str,
        footprint: &[Touch],
        body: Option<Body>,
    ) -> Result {
        let reach = |touch: &Touch| self.reach(name, *touch, Engine::Kernel, stream);
        let reached = match footprint.iter().map(reach).collect::<Result<Vec<_>>>() {
            Ok(reached) => reached,
            // A real kernel faults after its launch has returned.
            Err(error) => {
                stream.context.poison(error);
                return Ok(());
            }
        };
        let (stamp, after) = self.advance(stream.id);
        for (touch, pieces) in footprint.iter().zip(&reached) {
            self.check_races(name, pieces, touch.writes, stamp, &after);
        }
        if let Some(body) = body {
            let effect = move || {
                reached.iter().flatten().for_each(|piece| piece.backing.will_write(piece.range.clone()));
                body();
            };
            self.perform(stamp, after, Action::Device(Box::new(effect)));
        }
        Ok(())
    }
}
