//! Keeps a buffer from each step in the container that the first argument names.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::c_void;
use std::rc::Rc;
use std::sync::{Arc, Mutex, mpsc};

unsafe extern "C" {
    fn cuInit(flags: u32) -> i32;
    fn cuDevicePrimaryCtxRetain(context: *mut *mut c_void, device: i32) -> i32;
    fn cuCtxSetCurrent(context: *mut c_void) -> i32;
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize) -> i32;
    fn cuMemFree_v2(address: u64) -> i32;
}

struct Buffer(u64);

impl Buffer {
    fn new(bytes: usize) -> Self {
        let mut address = 0;
        // SAFETY: the pointer is valid for the call.
        assert_eq!(unsafe { cuMemAlloc_v2(&mut address, bytes) }, 0);
        Self(address)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the block is this value's alone.
        unsafe { cuMemFree_v2(self.0) };
    }
}

#[derive(Default)]
struct Server {
    sessions: Arc<Mutex<HashMap<usize, Buffer>>>,
    replay: Option<Box<VecDeque<(usize, Buffer)>>>,
    sorted: BTreeMap<usize, Buffer>,
}

struct Node {
    _buffer: Buffer,
    own: RefCell<Option<Rc<Node>>>,
}

static CACHE: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());

fn main() {
    let (mode, mut context) = (std::env::args().nth(1).unwrap(), std::ptr::null_mut());
    // SAFETY: the pointer is valid for the call.
    unsafe {
        assert_eq!(cuInit(0) | cuDevicePrimaryCtxRetain(&mut context, 0) | cuCtxSetCurrent(context), 0)
    };
    let _weights = Buffer::new(4 << 20);
    let mut history = Vec::new();
    let mut by_step = BTreeMap::new();
    let mut server = Server::default();
    let mut callbacks: Vec<Box<dyn Fn() -> u64>> = Vec::new();
    let (sender, unread) = mpsc::channel();
    for step in 0..std::env::args().nth(2).map_or(40, |steps| steps.parse().unwrap()) {
        let _scratch = Buffer::new(2 << 20);
        let output = Buffer::new(1 << 20);
        match mode.as_str() {
            "local" => history.push(output),
            "table" => drop(server.sessions.lock().unwrap().insert(step, output)),
            "queue" => server.replay.get_or_insert_default().push_back((step, output)),
            "tree" => drop(server.sorted.insert(step, output)),
            "own-tree" => drop(by_step.insert(step as u16, output)),
            "global" => CACHE.lock().unwrap().push(output),
            "closure" => callbacks.push(Box::new(move || { &output }.0)),
            "channel" => sender.send(output).unwrap(),
            "forgotten" => std::mem::forget(output),
            "cycle" => {
                let node = Rc::new(Node { _buffer: output, own: RefCell::default() });
                node.own.replace(Some(node.clone()));
            }
            _ => {}
        }
    }
    drop(unread);
    CACHE.lock().unwrap().clear();
    println!("done");
}
