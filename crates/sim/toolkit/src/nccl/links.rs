//! One rank's connections to all the others. They are abstract Unix sockets, so a killed job leaves no file.

use std::io::{self, BufReader, BufWriter, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;

use super::payload::{Payload, read_word, write_word};
use super::{REMOTE_ERROR, SYSTEM_ERROR, failure};
use crate::{Result, simulator};

const TIMEOUT: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_millis(5);

/// Messages of one lane arrive in order. A send may be received after a later collective.
#[derive(Clone, Copy)]
pub enum Lane {
    Collective,
    PointToPoint,
}

struct Peer {
    socket: OnceLock<UnixStream>,
    sending: Mutex<()>,
    /// The senders wait here until the thread that reads the socket takes them. A rank keeps its own, to send
    /// to itself.
    deliveries: Mutex<Option<[Sender<Payload>; 2]>>,
    inboxes: [Mutex<Receiver<Payload>>; 2],
}

pub struct Links {
    id: u64,
    rank: usize,
    listener: Mutex<Option<UnixListener>>,
    peers: Vec<Peer>,
}

fn address(id: u64, rank: usize) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("vramtrace-sim-nccl-{id:016x}-{rank}"))
}

fn system_failure(error: io::Error) -> i32 {
    failure(SYSTEM_ERROR, format!("the ranks cannot be connected: {error}"))
}

fn gone(peer: usize) -> i32 {
    failure(REMOTE_ERROR, format!("rank {peer} has exited, or the communicator was closed"))
}

/// Checks the peer's user, since an abstract socket has no permissions of its own.
fn is_same_user(socket: &UnixStream) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the socket is open, and `size` is the room in `peer`.
    unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut size,
        );
        peer.uid == libc::geteuid()
    }
}

/// Writes without SIGPIPE, which would end a C program whose peer has gone.
struct NoSigpipe<'a>(&'a UnixStream);

impl Write for NoSigpipe<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: the socket is open, and the slice is that long.
        let sent =
            unsafe { libc::send(self.0.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) };
        usize::try_from(sent).map_err(|_| io::Error::last_os_error())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn deliver(socket: UnixStream, deliveries: &[Sender<Payload>; 2]) -> Option<()> {
    // SAFETY: the set is filled before it is used. The program's signals are for its own threads.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
    let mut socket = BufReader::new(socket);
    loop {
        let lane = deliveries.get(read_word(&mut socket).ok()?)?;
        lane.send(Payload::receive(&mut socket).ok()?).ok()?;
    }
}

impl Links {
    pub fn listen(id: u64, rank: usize, ranks: usize) -> Result<Self> {
        let listener =
            address(id, rank).and_then(|name| UnixListener::bind_addr(&name)).map_err(system_failure)?;
        let peer = |_| {
            let (collective, point_to_point) = (channel(), channel());
            Peer {
                socket: OnceLock::new(),
                sending: Mutex::new(()),
                deliveries: Mutex::new(Some([collective.0, point_to_point.0])),
                inboxes: [collective.1, point_to_point.1].map(Mutex::new),
            }
        };
        Ok(Self { id, rank, listener: Mutex::new(Some(listener)), peers: (0..ranks).map(peer).collect() })
    }

    /// Waits until each lower rank listens.
    pub fn connect(&self) -> Result {
        let connect_to = |peer| {
            let socket = loop {
                match UnixStream::connect_addr(&address(self.id, peer)?) {
                    Err(error) if matches!(error.raw_os_error(), Some(libc::ECONNREFUSED | libc::EINTR)) => {
                        std::thread::sleep(RETRY);
                    }
                    outcome => break outcome?,
                }
            };
            if !is_same_user(&socket) {
                return Err(io::Error::other(format!("rank {peer} belongs to another user")));
            }
            write_word(&mut NoSigpipe(&socket), self.rank)?;
            self.attach(peer, socket)
        };
        (0..self.rank).try_for_each(connect_to).map_err(system_failure)
    }

    /// Waits until each higher rank has connected.
    pub fn accept(&self) -> Result {
        let Some(listener) = self.listener.lock().take() else { return Ok(()) };
        let ours = listener.incoming().filter(|socket| socket.as_ref().map_or(true, is_same_user));
        let attach = |socket: io::Result<UnixStream>| {
            let mut socket = socket?;
            self.attach(read_word(&mut socket)?, socket)
        };
        ours.take(self.peers.len() - self.rank - 1).try_for_each(attach).map_err(system_failure)
    }

    fn attach(&self, rank: usize, socket: UnixStream) -> io::Result<()> {
        let stranger =
            || io::Error::other(format!("rank {rank} joined twice, or counts the ranks differently"));
        let peer = self.peers.get(rank).ok_or_else(stranger)?;
        let (deliveries, reader) = (peer.deliveries.lock().take().ok_or_else(stranger)?, socket.try_clone()?);
        let _ = peer.socket.set(socket);
        std::thread::Builder::new()
            .name("sim-nccl".into())
            .spawn(move || deliver(reader, &deliveries))
            .map(drop)
    }

    pub fn send(&self, rank: usize, lane: Lane, payload: &Payload) -> Result {
        let peer = &self.peers[rank];
        if rank == self.rank {
            let sent =
                peer.deliveries.lock().as_ref().map(|lanes| lanes[lane as usize].send(payload.clone()));
            return sent.and_then(|sent| sent.ok()).ok_or_else(|| gone(rank));
        }
        let _alone = peer.sending.lock();
        let mut out = BufWriter::new(NoSigpipe(peer.socket.get().ok_or_else(|| gone(rank))?));
        let sent = write_word(&mut out, lane as usize).and_then(|()| payload.send(&mut out));
        sent.and_then(|()| out.flush()).map_err(|_| gone(rank))
    }

    pub fn receive(&self, rank: usize, lane: Lane) -> Result<Payload> {
        let inbox = self.peers[rank].inboxes[lane as usize].lock();
        loop {
            match inbox.recv_timeout(TIMEOUT) {
                Ok(payload) => return Ok(payload),
                Err(RecvTimeoutError::Disconnected) => return Err(gone(rank)),
                Err(RecvTimeoutError::Timeout) => simulator::limit(&format!(
                    "rank {} has waited two minutes for rank {rank}. The simulated NCCL returns from a call only \
                     once the other ranks have made theirs, so put calls that need each other in one group, as \
                     batch_isend_irecv does",
                    self.rank
                )),
            }
        }
    }

    /// Also wakes this rank's threads that are waiting to receive.
    pub fn close(&self) {
        for peer in &self.peers {
            peer.deliveries.lock().take();
            peer.socket.get().map(|socket| socket.shutdown(Shutdown::Both));
        }
    }
}
