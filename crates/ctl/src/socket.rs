//! The two ends.
//!
//! The socket is an abstract one, so a kill leaves nothing behind. Such a socket has no
//! permissions, and anyone can take its name, so each end asks the kernel who the other is.

use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use nix::sys::signal::{Signal, raise};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr, connect, getsockopt, send, socket,
    sockopt,
};
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;

use crate::{PowerCut, Reply, Request};

const MAX_REQUEST_BYTES: usize = 4096;
/// How long one client can keep the others waiting, with its request and again with the reply.
const SERVER_PATIENCE: Duration = Duration::from_secs(5);
/// Trimming a large heap takes a while.
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Why a process gave no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing has that id.
    #[error("there is no process {0}")]
    NoSuchProcess(u32),
    /// It has not opened the socket.
    #[error(
        "process {0} has no control socket; start it with HUYGENS_CTL=1 and let it open a NIC, and ask from its network namespace"
    )]
    NotListening(u32),
    /// It is not the caller's.
    #[error("process {process} belongs to user {user}; ask as that user")]
    OtherUser {
        /// Its id.
        process: u32,
        /// The id of its user.
        user: u32,
    },
    /// It, or whoever has the name of its socket, would not do it.
    #[error("process {0} refused: {1}")]
    Refused(u32, String),
    /// The connection failed, or the reply made no sense.
    #[error("process {0} did not answer: {1}; check that it is running, and not stopped")]
    Failed(u32, io::Error),
}

/// The calling process's socket.
#[derive(Debug)]
pub struct Listener(UnixListener);

impl Listener {
    /// Takes the socket's name.
    ///
    /// # Errors
    /// If something else has it, such as another copy of this library.
    pub fn bind() -> io::Result<Self> {
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(name_of(process::id()))?).map(Self)
    }

    /// Answers this user's requests, one at a time, for ever.
    pub fn serve(&self, answer: impl Fn(Request) -> Result<Reply, String>) -> ! {
        loop {
            match self.0.accept() {
                // A client that leaves or stalls has only itself to blame.
                Ok((stream, _)) => drop(serve_one(&stream, &answer)),
                Err(_) => thread::sleep(PAUSE_AFTER_FAILURE),
            }
        }
    }
}

fn serve_one(
    stream: &UnixStream,
    answer: impl Fn(Request) -> Result<Reply, String>,
) -> io::Result<()> {
    if getsockopt(stream, sockopt::PeerCredentials)?.uid() != geteuid().as_raw() {
        return Ok(());
    }
    let line = Timed::new(stream, SERVER_PATIENCE).read_line(MAX_REQUEST_BYTES)?;
    let reply = serde_json::from_slice(&line)
        .map_err(|error| format!("its version of Huygens does not know that request: {error}"))
        .and_then(answer);
    let sent = Timed::new(stream, SERVER_PATIENCE).write_line(&reply);
    if matches!(reply, Ok(Reply::PowerCut(_))) {
        raise(Signal::SIGKILL)?;
    }
    sent
}

/// Cuts the power of a process of the same user, and returns when that has let go of its files.
///
/// # Errors
/// As [`ask`], or if the process is still there 30 s later.
pub fn cut_power(process: u32) -> Result<PowerCut, Error> {
    let reply = ask(process, Request::PowerCut)?;
    let deadline = Instant::now() + CLIENT_PATIENCE;
    while !has_ended(process) {
        if Instant::now() > deadline {
            return Err(Error::Failed(process, io::ErrorKind::TimedOut.into()));
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(reply)
}

/// A process looks dead as soon as its first thread is, while the others still hold its files.
fn has_ended(process: u32) -> bool {
    let Ok(status) = fs::read(format!("/proc/{process}/status")) else { return true };
    let status = String::from_utf8_lossy(&status);
    status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n")
}

/// Sends `request` to a process of the same user, and returns its reply.
///
/// # Errors
/// If there is none within 30 s, or it is not a `T`.
pub fn ask<T: DeserializeOwned>(process: u32, request: Request) -> Result<T, Error> {
    let failed = |cause: io::Error| Error::Failed(process, cause);
    let exists = Path::new(&format!("/proc/{process}")).exists();
    // A dead process's children may still hold its socket.
    let stream = match connect_to(process) {
        _ if !exists => Err(Error::NoSuchProcess(process)),
        Err(nix::Error::ECONNREFUSED) => Err(Error::NotListening(process)),
        connected => connected.map_err(|cause| failed(cause.into())),
    }?;
    let owner = getsockopt(&stream, sockopt::PeerCredentials).map_err(|it| failed(it.into()))?;
    if owner.pid().cast_unsigned() != process {
        return Err(Error::NotListening(process));
    } else if owner.uid() != geteuid().as_raw() {
        return Err(Error::OtherUser { process, user: owner.uid() });
    }
    let mut stream = Timed::new(&stream, CLIENT_PATIENCE);
    let line = stream.write_line(&request).and_then(|()| stream.read_line(usize::MAX));
    let reply: Result<T, String> =
        serde_json::from_slice(&line.map_err(failed)?).map_err(|cause| failed(cause.into()))?;
    reply.map_err(|why| Error::Refused(process, why))
}

fn name_of(process: u32) -> String {
    format!("huygens/ctl/{process}")
}

/// It does not wait for room in the queue of a listener that has stopped.
fn connect_to(process: u32) -> nix::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let stream = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    connect(stream.as_raw_fd(), &UnixAddr::new_abstract(name_of(process).as_bytes())?)?;
    Ok(stream.into())
}

/// A stream with one deadline for all that is done with it.
struct Timed<'stream> {
    stream: &'stream UnixStream,
    deadline: Instant,
}

impl<'stream> Timed<'stream> {
    fn new(stream: &'stream UnixStream, patience: Duration) -> Self {
        Self { stream, deadline: Instant::now() + patience }
    }

    /// Up to and with a line's end, or what there is until the stream ends or `max_bytes` are read.
    fn read_line(&mut self, max_bytes: usize) -> io::Result<Vec<u8>> {
        let (mut line, mut chunk) = (Vec::new(), [0; MAX_REQUEST_BYTES]);
        while line.len() < max_bytes && !line.ends_with(b"\n") {
            self.arm()?;
            match self.stream.read(&mut chunk) {
                Ok(0) => break,
                Ok(length) => line.extend(&chunk[..length]),
                Err(error) if is_transient(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(line)
    }

    fn write_line(&mut self, value: &impl serde::Serialize) -> io::Result<()> {
        let mut buffered = BufWriter::new(self);
        serde_json::to_writer(&mut buffered, value)?;
        buffered.write_all(b"\n").and_then(|()| buffered.flush())
    }

    fn arm(&self) -> io::Result<()> {
        let left = self.deadline.checked_duration_since(Instant::now());
        let left = Some(left.filter(|left| !left.is_zero()).ok_or(io::ErrorKind::TimedOut)?);
        self.stream.set_nonblocking(false)?;
        self.stream.set_read_timeout(left).and_then(|()| self.stream.set_write_timeout(left))
    }
}

impl Write for Timed<'_> {
    /// With no `SIGPIPE`, which would kill a C program.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.arm()?;
        Ok(send(self.stream.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// After a timeout, the next [`Timed::arm`] reports it.
fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock)
}
