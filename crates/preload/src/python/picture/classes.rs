//! What kind of object a class makes, and the names of its fields.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use vramtrace::internal::stack::PythonLayout;

use super::object::{Object, Traverse, api};

const IMMUTABLE: u64 = 1 << 8;
const HAVE_GC: u64 = 1 << 14;
const TP_BASE: c_int = 48;
const TP_TRAVERSE: c_int = 71;
const TP_MEMBERS: c_int = 72;
const TP_GETSET: c_int = 73;
const MEMBER_INT: c_int = 1;
const MEMBER_OBJECTS: [c_int; 2] = [6, 16];
const RECENT: usize = 256;

/// By the nearest ancestor that is written in C and known here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Other,
    Dict,
    Tuple,
    /// A list, a set or a deque.
    Collection,
    /// A string or `bytes`, whose contents are inside it.
    Text,
    ByteArray,
    Class,
    Module,
    Function,
    BuiltInFunction,
    Code,
    Frame,
    Traceback,
    Generator,
    Exception,
    /// Paths leave out its references: a cell, or a mapping proxy.
    Wrapper,
    Cache,
    ThreadLocal,
    Context,
    ContextTable,
    ContextVariable,
    Array,
    Tensor,
    Storage,
    /// The `ctx` of a custom autograd Function.
    FunctionContext,
    /// The Python side of one of PyTorch's own autograd nodes.
    Node,
}

fn kind_named(name: &[u8]) -> Option<Kind> {
    Some(match name {
        b"dict" => Kind::Dict,
        b"tuple" => Kind::Tuple,
        b"list" | b"set" | b"frozenset" | b"collections.deque" => Kind::Collection,
        b"str" | b"bytes" => Kind::Text,
        b"bytearray" => Kind::ByteArray,
        b"type" => Kind::Class,
        b"module" => Kind::Module,
        b"function" => Kind::Function,
        b"builtin_function_or_method" => Kind::BuiltInFunction,
        b"code" => Kind::Code,
        b"frame" => Kind::Frame,
        b"traceback" => Kind::Traceback,
        b"generator" | b"coroutine" | b"async_generator" => Kind::Generator,
        b"BaseException" => Kind::Exception,
        b"cell" | b"mappingproxy" => Kind::Wrapper,
        b"functools._lru_cache_wrapper" => Kind::Cache,
        b"_thread._local" => Kind::ThreadLocal,
        b"_contextvars.Context" => Kind::Context,
        b"hamt" | b"hamt_bitmap_node" | b"hamt_array_node" | b"hamt_collision_node" => Kind::ContextTable,
        b"_contextvars.ContextVar" => Kind::ContextVariable,
        b"numpy.ndarray" => Kind::Array,
        b"torch._C.TensorBase" => Kind::Tensor,
        b"torch._C.StorageBase" => Kind::Storage,
        b"torch._C._FunctionBase" => Kind::FunctionContext,
        _ => return None,
    })
}

#[derive(Clone, Copy)]
pub struct Class {
    pub kind: Kind,
    /// It is the known class itself, and no subclass.
    pub is_exact: bool,
    /// The size of the known class's instances.
    pub known_size: u16,
    pub traverse: Option<Traverse>,
}

/// A `PyMemberDef`. The interpreter reads these fields itself, so their offsets are right in every version.
#[repr(C)]
struct MemberDefinition {
    name: *const c_char,
    kind: c_int,
    offset: usize,
    flags: c_int,
    documentation: *const c_char,
}

/// A field of a class that is written in C, or one of `__slots__`.
pub struct Field {
    pub name: String,
    offset: usize,
    is_object: bool,
}

pub struct Classes {
    pub layout: &'static PythonLayout,
    recent: Vec<Option<(Object, Class)>>,
    known: FxHashMap<Object, Class>,
    fields: FxHashMap<Object, Rc<[Field]>>,
}

impl Classes {
    pub fn new(layout: &'static PythonLayout) -> Self {
        Self { layout, recent: vec![None; RECENT], known: FxHashMap::default(), fields: FxHashMap::default() }
    }

    /// The class of an object.
    #[inline]
    pub fn of(&mut self, object: Object) -> Class {
        let class = object.class();
        let place = (class.address() >> 5 ^ class.address() >> 13) % RECENT;
        match self.recent[place] {
            Some((recent, found)) if recent == class => found,
            _ => {
                let layout = self.layout;
                let found = *self.known.entry(class).or_insert_with(|| examine(layout, class));
                self.recent[place] = Some((class, found));
                found
            }
        }
    }

    pub fn kind(&mut self, object: Object) -> Kind {
        self.of(object).kind
    }

    /// The name of an object's class, without its module.
    pub fn name(&self, object: Object) -> String {
        self.own_name(object.class())
    }

    pub fn own_name(&self, class: Object) -> String {
        let name = String::from_utf8_lossy(name_of(self.layout, class));
        name.rsplit('.').next().unwrap_or_default().into()
    }

    /// Where an object's `__dict__` is, if it has one at a fixed place.
    pub fn dict_offset(&self, object: Object) -> Option<usize> {
        // SAFETY: it is a field of every class.
        usize::try_from(unsafe { read::<isize>(object.class(), self.layout.type_dict_offset) })
            .ok()
            .filter(|&at| at > 0)
    }

    pub fn fields(&mut self, object: Object) -> Rc<[Field]> {
        let list = |class: &Object| ancestry(*class).flat_map(fields_of).collect();
        self.fields.entry(object.class()).or_insert_with_key(list).clone()
    }

    /// The object in one of an object's fields.
    pub fn field(&mut self, object: Object, name: &str) -> Option<Object> {
        self.fields(object).iter().find(|field| field.name == name)?.read(object)
    }

    pub fn number(&mut self, object: Object, name: &str) -> Option<usize> {
        let offset = self.fields(object).iter().find(|field| field.name == name && !field.is_object)?.offset;
        // SAFETY: the object's own class says that it has an `int` there.
        usize::try_from(unsafe { read::<c_int>(object, offset) }).ok()
    }
}

impl Field {
    /// `object` is the one that this field was listed for, or another of its class.
    pub fn read(&self, object: Object) -> Option<Object> {
        // SAFETY: the object's own class says that it has a reference, or null, there.
        self.is_object.then(|| unsafe { Object::at(read(object, self.offset)) })?
    }
}

/// # Safety
/// The object has a `T` at that offset.
unsafe fn read<T>(object: Object, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { object.raw().byte_add(offset).cast::<T>().read() }
}

fn slot(class: Object, slot: c_int) -> *mut c_void {
    // SAFETY: only classes are passed here.
    unsafe { (api().PyType_GetSlot)(class.raw(), slot) }
}

/// A class, and the bases whose layout it extends.
pub fn ancestry(class: Object) -> impl Iterator<Item = Object> {
    // SAFETY: a class keeps its base alive.
    std::iter::successors(Some(class), |&class| unsafe { Object::at(slot(class, TP_BASE)) })
}

/// Whether a class is written in C. One that Python code makes is never immutable.
pub fn is_native(class: Object) -> bool {
    // SAFETY: only classes are passed here.
    unsafe { (api().PyType_GetFlags)(class.raw()) & IMMUTABLE != 0 }
}

fn name_of<'a>(layout: &PythonLayout, class: Object) -> &'a [u8] {
    // SAFETY: every class has a name, which lasts as long as the picture.
    unsafe { CStr::from_ptr(read(class, layout.type_name)) }.to_bytes()
}

#[cold]
fn examine(layout: &PythonLayout, class: Object) -> Class {
    // SAFETY: these are classes.
    let flags = |class: Object| unsafe { (api().PyType_GetFlags)(class.raw()) };
    // No class of the program's can pass for a known one by its name.
    let mut native = ancestry(class).filter(|&base| is_native(base));
    let known = native.find_map(|base| {
        let kind = kind_named(name_of(layout, base)).or_else(|| is_node(base).then_some(Kind::Node))?;
        Some((base, kind))
    });
    let (base, kind) = known.unwrap_or((class, Kind::Other));
    // SAFETY: that slot is a `traverseproc`, and every class has a size.
    let (traverse, size) = unsafe {
        (
            std::mem::transmute::<*mut c_void, Option<Traverse>>(slot(class, TP_TRAVERSE)),
            read::<usize>(base, layout.type_size),
        )
    };
    let traverse = traverse.filter(|_| flags(class) & HAVE_GC != 0);
    Class { kind, is_exact: base == class, known_size: size as u16, traverse }
}

/// PyTorch's classes of nodes have no common base, but each has this property.
fn is_node(class: Object) -> bool {
    let properties = slot(class, TP_GETSET).cast::<[*const c_char; 5]>();
    // SAFETY: a table of `PyGetSetDef`s ends at a null name.
    !properties.is_null()
        && unsafe {
            let names = (0..).map(|at| properties.add(at).cast::<*const c_char>().read());
            names.take_while(|name| !name.is_null()).any(|name| CStr::from_ptr(name) == c"next_functions")
        }
}

fn fields_of(class: Object) -> Vec<Field> {
    let table = slot(class, TP_MEMBERS).cast::<MemberDefinition>();
    if table.is_null() {
        return Vec::new();
    }
    // SAFETY: the table ends at a null name.
    unsafe {
        let members = (0..).map(|at| table.add(at)).take_while(|&member| !(*member).name.is_null());
        let members = members
            .map(|member| &*member)
            .filter(|member| member.kind == MEMBER_INT || MEMBER_OBJECTS.contains(&member.kind));
        let field = |member: &MemberDefinition| Field {
            name: CStr::from_ptr(member.name).to_string_lossy().into(),
            offset: member.offset,
            is_object: member.kind != MEMBER_INT,
        };
        members.map(field).filter(|field| field.name != "__weakref__").collect()
    }
}
