//! Reads frames and threads, whose layout is private. A wrong offset gives an address that is no object's.

use std::rc::Rc;

use super::Reader;
use super::classes::Kind;
use super::object::{Object, api};
use crate::memory::WORD;

/// `CO_OPTIMIZED`: the code is a function's, and keeps its variables in its frame.
const IS_FUNCTION: usize = 1;
/// From 3.14 a frame's references carry flags in these bits.
const TAGS: usize = 3;
/// Frames of this owner and above mark a call from C into the interpreter.
const FIRST_HIDDEN_OWNER: u8 = 3;
/// A list that is longer than this has a loop in it.
const LONGEST_LIST: usize = 1 << 22;

/// What a frame's code says of it.
pub struct Code {
    pub object: Object,
    pub file: String,
    pub function: String,
    pub is_function: bool,
    pub is_users: bool,
    /// Of its arguments, other variables, cells and captured variables, in that order.
    pub names: Vec<String>,
    stack_size: usize,
}

#[derive(Clone)]
pub struct Frame {
    pub address: usize,
    pub code: Rc<Code>,
}

impl Reader {
    /// `code` is a code object.
    pub fn code(&mut self, code: Object) -> Rc<Code> {
        if let Some(known) = self.codes.get(&code) {
            return known.clone();
        }
        let classes = &mut self.classes;
        let tuples = match classes.layout.code_slot_names {
            Some(offset) => vec![
                self.memory
                    .at(code.address(), offset)
                    .and_then(|names| Object::checked(&mut self.memory, names)),
            ],
            None => {
                ["co_varnames", "co_cellvars", "co_freevars"].map(|field| classes.field(code, field)).into()
            }
        };
        let name = classes
            .field(code, "co_qualname")
            .or(classes.field(code, "co_name"))
            .map(Object::text)
            .unwrap_or_default();
        let file = classes.field(code, "co_filename").map(Object::text).unwrap_or_default();
        let described = Code {
            object: code,
            function: name.rsplit("<locals>.").next().unwrap_or_default().into(),
            is_function: classes.number(code, "co_flags").unwrap_or(0) & IS_FUNCTION != 0,
            is_users: super::is_users_file(&file),
            file,
            names: tuples.into_iter().flatten().flat_map(Object::items).flatten().map(Object::text).collect(),
            stack_size: classes.number(code, "co_stacksize").unwrap_or(0),
        };
        self.codes.entry(code).or_insert(Rc::new(described)).clone()
    }

    fn frame_at(&mut self, address: usize) -> Option<Frame> {
        let code = self.memory.at(address, self.classes.layout.frame_code)? & !TAGS;
        let code =
            Object::checked(&mut self.memory, code).filter(|&code| self.classes.kind(code) == Kind::Code)?;
        Some(Frame { address, code: self.code(code) })
    }

    /// The frame of a frame object, or that which a generator has inside it.
    pub fn frame_of(&mut self, object: Object) -> Option<Frame> {
        let layout = self.classes.layout;
        let address = match (self.classes.kind(object), layout.frame_of_object) {
            (Kind::Frame, Some(offset)) => self.memory.at(object.address(), offset)?,
            (Kind::Frame, None) => object.address(),
            (Kind::Generator, _) => object.address() + layout.frame_of_generator?,
            _ => return None,
        };
        self.frame_at(address)
    }

    /// Each variable's address, which may be null, in the order of the code's names.
    pub fn variables(&mut self, frame: &Frame) -> Vec<usize> {
        self.slots(frame, 0, frame.code.names.len())
    }

    /// The addresses on the frame's value stack, and of its `locals()`. Some are stale, so only compare them.
    pub fn temporaries(&mut self, frame: &Frame) -> Vec<usize> {
        let mut found = self.slots(frame, frame.code.names.len(), frame.code.stack_size);
        found.extend(self.memory.at(frame.address, self.classes.layout.frame_locals));
        found
    }

    fn slots(&mut self, frame: &Frame, first: usize, count: usize) -> Vec<usize> {
        let start = frame.address + self.classes.layout.frame_slots + first * WORD;
        self.memory.words(start, count).into_iter().map(|word| word & !TAGS).collect()
    }

    pub fn globals(&mut self, frame: &Frame) -> Option<Object> {
        let address = self.memory.at(frame.address, self.classes.layout.frame_globals)?;
        Object::checked(&mut self.memory, address).filter(|globals| globals.is_dict())
    }

    fn list(&mut self, first: Option<usize>, next: usize) -> Vec<usize> {
        let nodes = std::iter::successors(first, |&node| self.memory.at(node, next));
        nodes.take_while(|&node| node != 0).take(LONGEST_LIST).collect()
    }

    /// Each thread's state, oldest first.
    pub fn threads(&mut self) -> Vec<usize> {
        // SAFETY: both only read a pointer.
        let newest = unsafe { (api().PyInterpreterState_ThreadHead)((api().PyInterpreterState_Main)()) };
        self.list(Some(newest as usize), self.classes.layout.thread_next).into_iter().rev().collect()
    }

    /// A thread's frames, outermost first.
    pub fn stack(&mut self, thread: usize) -> Vec<Frame> {
        let layout = self.classes.layout;
        let top = self.memory.at(thread, layout.thread_frame);
        let top = layout.cframe_frame.map_or(top, |offset| self.memory.at(top?, offset));
        let frames = self.list(top, layout.frame_previous).into_iter().rev();
        let frame = |address: usize| {
            let owner = layout.frame_owner.and_then(|offset| self.memory.byte(address + offset));
            owner.is_none_or(|owner| owner < FIRST_HIDDEN_OWNER).then(|| self.frame_at(address))?
        };
        frames.filter_map(frame).collect()
    }

    /// The exceptions that a thread is handling. Only compare them.
    pub fn handled_exceptions(&mut self, thread: usize) -> Vec<usize> {
        let layout = self.classes.layout;
        let first = self.memory.at(thread, layout.thread_handled);
        let entries = self.list(first, layout.handled_previous);
        entries.into_iter().filter_map(|entry| self.memory.at(entry, layout.handled_value)).collect()
    }
}
