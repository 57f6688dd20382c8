//! Adds PyTorch to the picture: tensors, autograd graphs, and what models and optimizers use their tensors for.
//!
//! A tensor's Python object and its C++ one keep each other alive, so they are one vertex.

use vramtrace_capture::Role;
use vramtrace_holders::{LabelId, Member, Vertex};

use super::classes::{Class, Kind};
use super::describe::{Describer, Pending};
use super::labels::{Plain, Use};
use super::object::Object;
use crate::memory::WORD;
use crate::torch::graph::{self, Link};

impl Describer<'_> {
    /// Adds what the C++ side of one of PyTorch's objects refers to.
    pub fn torch_object(&mut self, object: Object, class: Class) {
        let (torch, memory, mut links) = (&mut self.torch.reader, &mut self.reader.memory, Vec::new());
        match class.kind {
            Kind::Tensor => match torch.tensor_of(memory, object.address()) {
                Some(tensor) => {
                    self.torch.read += 1;
                    return self.tensor(tensor, Some(object));
                }
                None => self.torch.unread += 1,
            },
            Kind::Storage => torch.python_storage(memory, object.address(), &mut links),
            Kind::Node => links.extend(torch.node_of(memory, object.address()).map(Link::Graph)),
            _ => {
                let words = memory.words(object.address(), usize::from(class.known_size) / WORD);
                torch.saved(memory, &words, &mut links);
            }
        }
        self.add_links(links);
    }

    pub fn tensor(&mut self, tensor: usize, python: Option<Object>) {
        let (vertex, mut links) = (self.picture.current(), Vec::new());
        self.torch.reader.tensor(&mut self.reader.memory, tensor, &mut links);
        if let Some(python) = python {
            let data = links.iter().find_map(|link| {
                if let Link::Data(data) = link { self.reader.blocks.get(data) } else { None }
            });
            let size = data.map_or(0, |&block| self.picture.blocks[block as usize].size);
            let elements = graph::Reader::elements(&mut self.reader.memory, tensor, python.address());
            let shown = elements.and_then(|(count, bytes)| count.checked_mul(bytes));
            self.picture
                .graphs
                .extend(links.iter().any(|link| matches!(link, Link::Graph(_))).then_some(vertex));
            self.picture.scalars.extend(elements.filter(|&(count, _)| count == 1).map(|_| vertex));
            self.picture.shown.extend(shown.filter(|&shown| shown < size).map(|shown| (vertex, shown)));
            if python.is_instance(self.torch.parameter) {
                self.picture.roles.push((vertex, Role::Parameter, Some(vertex)));
            }
        }
        self.add_links(links);
    }

    pub fn node(&mut self, node: usize) {
        let mut links = Vec::new();
        self.torch.reader.node(&mut self.reader.memory, node, &mut links);
        self.add_links(links);
    }

    fn add_links(&mut self, links: Vec<Link>) {
        for link in links {
            let (to, label) = match link {
                Link::Data(address) => (self.reader.blocks.get(&address).copied(), Plain::Inner),
                Link::Heap(address) => (self.reader.heap_block(address), Plain::Inner),
                Link::Gradient(tensor) => (Some(self.tensor_vertex(tensor)), Plain::Gradient),
                Link::Base(tensor) => (Some(self.tensor_vertex(tensor)), Plain::Base),
                Link::Part(tensor) | Link::Leaf(tensor) => (Some(self.tensor_vertex(tensor)), Plain::Inner),
                Link::Saved(tensor) => (Some(self.tensor_vertex(tensor)), Plain::Saved),
                Link::Graph(node) => (Some(self.native_vertex(node, Pending::Node(node))), Plain::Graph),
                Link::Next(node) => (Some(self.native_vertex(node, Pending::Node(node))), Plain::Inner),
                Link::Packed(object) => (self.vertex(object), Plain::Packed),
                Link::Context(object) => {
                    (self.python_vertex(object, Kind::FunctionContext), Plain::FunctionContext)
                }
                Link::Hook(object) => (self.python_vertex(object, Kind::Dict), Plain::NodeHook),
            };
            let Some(to) = to else { continue };
            self.picture.link(to, label as LabelId);
            if let Link::Gradient(_) = link {
                self.picture.roles.push((to, Role::Gradient, Some(self.picture.current())));
            }
        }
    }

    fn python_vertex(&mut self, address: usize, kind: Kind) -> Option<Vertex> {
        self.heap.leading(address).filter(|&(object, _)| self.reader.classes.kind(object) == kind)?;
        self.vertex(address)
    }

    fn tensor_vertex(&mut self, tensor: usize) -> Vertex {
        let slots = graph::Reader::python_slots(&mut self.reader.memory, tensor);
        let python = slots.into_iter().find_map(|address| self.python_vertex(address, Kind::Tensor));
        python.unwrap_or_else(|| self.native_vertex(tensor, Pending::Tensor(tensor)))
    }

    fn native_vertex(&mut self, address: usize, pending: Pending) -> Vertex {
        self.torch.natives.get(&address).copied().unwrap_or_else(|| {
            let vertex = self.add_native(pending);
            *self.torch.natives.entry(address).or_insert(vertex)
        })
    }

    /// Notes an optimizer's state. Returns true for one of the tables whose entries a model shows as its own
    /// attributes, which it has then described.
    pub fn model_attribute(&mut self, owner: Object, name: Object, table: Object) -> bool {
        const TABLES: [(&std::ffi::CStr, Member); 3] = [
            (c"_modules", Member::Submodule),
            (c"_parameters", Member::Parameter),
            (c"_buffers", Member::Buffer),
        ];
        if !table.is_dict() {
            if name.is(c"param_groups") && owner.is_instance(self.torch.optimizer) {
                self.optimizer(owner, table);
            }
            return false;
        }
        if name.is(c"state") && owner.is_instance(self.torch.optimizer) {
            self.optimizer_state(table);
        }
        let member = TABLES.iter().find(|(table, _)| name.is(table)).map(|&(_, member)| member);
        let Some(member) = member.filter(|_| owner.is_instance(self.torch.module) && self.absorb(table))
        else {
            return false;
        };
        for (name, value) in table.entries() {
            self.labels.note_member(name);
            if self.leads(value) {
                let label = self.labels.named(name, Use::Member(member), owner.class().address());
                let buffer = self.link(value.address(), label).filter(|_| member == Member::Buffer);
                self.picture.roles.extend(buffer.map(|buffer| (buffer, Role::Buffer, None)));
            }
        }
        true
    }

    fn optimizer_state(&mut self, table: Object) {
        for (parameter, state) in table.entries() {
            let parameter = self.python_vertex(parameter.address(), Kind::Tensor);
            for (_, value) in state.entries() {
                let is_list = self.leads(value) && self.reader.classes.kind(value) == Kind::Collection;
                for tensor in if is_list { self.leading_referents(value) } else { vec![value] } {
                    let tensor = self.python_vertex(tensor.address(), Kind::Tensor);
                    self.picture.roles.extend(tensor.map(|tensor| (tensor, Role::OptimizerState, parameter)));
                }
            }
        }
    }
}
