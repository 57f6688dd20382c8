//! Whole searches of made-up heaps.

use vramtrace_capture::{Block, Holding, OriginId, Root, Step};
use vramtrace_holders::{Kind, Label, Object, Picture, Rank, RootReference, Vertex, search};

const SIZE: u64 = 1024;

/// Blocks of one origin, oldest first, and objects that can be linked in any order.
struct Heap {
    picture: Picture,
    references: Vec<Vec<(Vertex, Option<Step>)>>,
}

impl Heap {
    fn new(blocks: u64) -> Self {
        let block = |birth| Block {
            address: birth * SIZE,
            size: SIZE,
            birth,
            origin: OriginId(1),
            ..Block::default()
        };
        Self { picture: Picture::new((0..blocks).map(block).collect()), references: Vec::new() }
    }

    fn object(&mut self, step: Option<Step>, referents: impl IntoIterator<Item = Vertex>) -> Vertex {
        self.references.push(referents.into_iter().map(|to| (to, step.clone())).collect());
        self.picture.add(Object { kind: Kind::Collected, is_held_from_outside: false, name: 0 })
    }

    fn list(&mut self, entries: impl IntoIterator<Item = Vertex>) -> Vertex {
        self.object(Some(Step::Item), entries)
    }

    fn tensors(&mut self) -> Vec<Vertex> {
        (0..self.picture.blocks.len() as Vertex).map(|block| self.object(None, [block])).collect()
    }

    fn name(&mut self, name: &str, to: Vertex) {
        let root = Root::Global { module: None, name: name.into() };
        self.picture.roots.push(RootReference { root, rank: Rank::User, cost: 0, to });
    }

    fn search(mut self) -> Vec<Holding> {
        for references in self.references {
            for (to, step) in references {
                self.picture.labels.push(Label {
                    cost: 2 * u8::from(step.is_some()),
                    is_hidden: step.is_none(),
                    step,
                    ..Label::default()
                });
                self.picture.link(to, self.picture.labels.len() as u32 - 1);
            }
            self.picture.end_references();
        }
        search(self.picture)
    }
}

/// The holder, its container, the blocks that it alone keeps, and the other holders.
fn only(holdings: Vec<Holding>) -> (String, String, u64, Vec<String>) {
    let [holding] = &holdings[..] else { panic!("{holdings:#?}") };
    let path = holding.holder.as_ref().unwrap();
    let container = path.prefix(holding.container.unwrap() as usize).to_string();
    let others = holding.also.iter().map(ToString::to_string).collect();
    (path.to_string(), container, holding.retained_bytes.unwrap() / SIZE, others)
}

#[test]
fn the_container_is_the_one_whose_entries_were_filled_in_turn() {
    for (is_interleaved, container) in [(false, "outer"), (true, "outer[*]")] {
        let mut heap = Heap::new(12);
        let tensors = heap.tensors();
        let part = |part| (0..12).filter(move |at| part == if is_interleaved { at % 3 } else { at / 4 });
        let inner: Vec<_> = (0..3).map(|number| heap.list(part(number).map(|at| tensors[at]))).collect();
        let outer = heap.list(inner);
        heap.name("outer", outer);
        assert_eq!(only(heap.search()), ("outer[*][*]".into(), container.into(), 12, vec![]));
    }
}

#[test]
fn another_name_for_the_container_is_no_second_holder_and_nor_is_the_latest_entry() {
    let mut heap = Heap::new(10);
    let tensors = heap.tensors();
    let kept = heap.list(tensors.clone());
    heap.name("latest", tensors[9]);
    heap.name("kept", kept);
    heap.name("alias", kept);
    assert_eq!(only(heap.search()), ("kept[*]".into(), "kept".into(), 9, vec![]));
}

#[test]
fn every_reference_that_must_be_cut_is_listed() {
    let mut heap = Heap::new(4);
    let tensors = heap.tensors();
    for name in ["a", "b", "c", "d", "e"] {
        let list = heap.list(tensors.clone());
        heap.name(name, list);
    }
    tensors.iter().enumerate().for_each(|(at, &tensor)| heap.name(&format!("_{at}"), tensor));
    let (holder, _, retained, others) = only(heap.search());
    assert_eq!((holder.as_str(), retained), ("a[*]", 0));
    assert_eq!(others, ["b[*]", "c[*]", "d[*]", "e[*]", "_0", "_1", "_2", "_3"]);
}

#[test]
fn a_long_chain_whose_blocks_a_list_has_too_needs_no_recursion() {
    let mut heap = Heap::new(100_000);
    let tensors = heap.tensors();
    let start = heap.object(None, []);
    let chain = tensors.iter().fold(start, |rest, &tensor| heap.object(None, [rest, tensor]));
    let (list, total) = (heap.list(tensors), heap.object(Some(Step::Graph), [chain]));
    heap.name("total", total);
    heap.name("kept", list);
    assert_eq!(
        only(heap.search()),
        ("kept[*]".into(), "kept".into(), 0, vec!["total -> autograd graph".into()])
    );
}

#[test]
fn a_block_that_nothing_leads_to_has_no_holder() {
    let found = Heap::new(2).search();
    assert_eq!(found, [Holding { origin: OriginId(1), bytes: 2 * SIZE, blocks: 2, ..Holding::default() }]);
}
