//! What to do about a leak in a Rust or C++ program, and its words.

use std::fmt::{self, Display, Formatter};

use crate::libraries::spellings::Spelling;

#[derive(Debug, PartialEq)]
pub struct NativeRemedy {
    pub fix: Fix,
    /// The storing statement, if only one is known.
    pub place: Option<String>,
    pub container: String,
}

#[derive(Debug, PartialEq)]
pub enum Fix {
    /// A collection keeps tensors of one element, with or without their graphs.
    StoreNumber {
        library: &'static Spelling,
        has_graph: bool,
    },
    StoreOnHost {
        library: &'static Spelling,
        has_graph: bool,
    },
    /// It is not known what the entries are.
    StoreLess(&'static Spelling),
    /// One tensor is computed from its own last value.
    Detach {
        library: &'static Spelling,
        is_joined: bool,
    },
    DropGradients,
    Reset,
    Bound,
    /// No holder was found.
    FindRustOwner,
    Free,
}

impl Display for NativeRemedy {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Self { fix, place, container } = self;
        let what =
            |has_graph| if has_graph { "every step's whole graph" } else { "a tensor from every step" };
        place.iter().try_for_each(|place| write!(out, "at {place}, "))?;
        match *fix {
            Fix::StoreNumber { library, has_graph } => {
                write!(out, "store `{}` of the tensor: {container} keeps {}", library.number, what(has_graph))
            }
            Fix::StoreOnHost { library, has_graph } => {
                write!(out, "store `{}` of the tensor: {container} keeps {}", library.to_host, what(has_graph))
            }
            Fix::StoreLess(Spelling { number, to_host, detach, .. }) => write!(
                out,
                "a tensor that is kept keeps all that it was computed from. Store `{number}` or `{to_host}` of it; \
                 if it is a running sum or a state, `{detach}`"
            ),
            Fix::Detach { library, is_joined } => {
                write!(out, "store `{}` of the tensor: {container} links every step's graph", library.detach)?;
                out.write_str(if is_joined { ". Each step also makes it longer, so empty it when a sequence ends" } else { "" })
            }
            Fix::DropGradients => write!(
                out,
                "drop each GradStore after the optimizer's step, and keep only the numbers that you need from it: \
                 {container} keeps every step's gradients"
            ),
            Fix::Reset => write!(
                out,
                "each step replaces what is in {container} with a larger block; empty it when a sequence ends, or \
                 keep only its end"
            ),
            Fix::Bound => write!(
                out,
                "{container} keeps memory from every step; remove and free the entries that you are done with, or copy \
                 what you need to the host"
            ),
            Fix::FindRustOwner => out.write_str(
                "drop each step's buffer, or copy what you need to the host; look for a collection that only grows, an \
                 Rc cycle or mem::forget. Trimming the pool will not help",
            ),
            Fix::Free => out.write_str("free each step's block, or allocate once before the loop and reuse it"),
        }
    }
}
