//! Divides the process's file descriptors, so that clients cannot use up those that the upstream,
//! the store and a reload need.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf, Ready};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

use super::counter::{CountGuard, Counter};
use crate::failure::Failure;

/// For listeners, stores, files and name lookups. It also covers the few extra sockets that
/// threads can open when they check the limit at the same time.
const RESERVED: usize = 128;

const MAX_JOINED: usize = 2_048;

pub struct Descriptors {
    usable: usize,
    clients: Counter,
    upstream: Counter,
}

impl Descriptors {
    /// Raises the process's soft limit, which is commonly 1,024, as far as its hard limit allows.
    pub fn raise_limit() -> Result<Self, Failure> {
        let limit = rlimit::increase_nofile_limit(u64::MAX)
            // A sandbox may forbid it.
            .or_else(|_| rlimit::Resource::NOFILE.get_soft())
            .map_err(|error| {
                Failure::Running(format!("cannot read the limit of open files: {error}"))
            })?;
        let limit = usize::try_from(limit).unwrap_or(usize::MAX);
        Ok(Self {
            usable: limit - RESERVED.min(limit / 2),
            clients: Counter::default(),
            upstream: Counter::default(),
        })
    }

    /// Clients' connections, on all listeners.
    pub fn clients(&self) -> usize {
        self.clients.count()
    }

    /// `configured`, or fewer so that a quarter of the descriptors is left for the upstream.
    pub fn max_clients(&self, configured: usize) -> usize {
        configured.min(self.usable - self.usable / 4)
    }

    pub fn has_room_for_client(&self, configured: usize) -> bool {
        self.clients() < self.max_clients(configured) && self.has_room()
    }

    pub fn for_client(&self) -> CountGuard {
        self.clients.guard()
    }

    pub fn for_upstream(&self) -> Option<CountGuard> {
        self.has_room().then(|| self.upstream.guard())
    }

    fn has_room(&self) -> bool {
        self.clients() + self.upstream.count() < self.usable
    }
}

pub type Stream = Either<TcpStream, UnixStream>;

/// A socket that is counted until it closes, also after it has become a WebSocket.
pub struct Socket {
    /// Only a [`SocketWatch`] ever contends for it.
    stream: Arc<Mutex<Stream>>,
    _guards: Vec<CountGuard>,
}

impl Socket {
    pub fn new(stream: Stream, guards: Vec<CountGuard>) -> Self {
        if let Stream::Left(stream) = &stream {
            // It fails only if the peer has gone, which the first read shows too.
            let _ = stream.set_nodelay(true);
        }
        Self { stream: Arc::new(stream.into()), _guards: guards }
    }

    pub fn watch(&self) -> SocketWatch {
        SocketWatch(Arc::downgrade(&self.stream))
    }
}

/// Sees whether a socket has unread bytes or has been closed by its peer, without reading it.
#[derive(Default)]
pub struct SocketWatch(Weak<Mutex<Stream>>);

impl SocketWatch {
    /// What the runtime has last been told. It makes no system call.
    pub fn readiness(&self) -> Option<Ready> {
        match &*self.0.upgrade()?.try_lock()? {
            Stream::Left(stream) => stream.ready(Interest::READABLE).now_or_never()?.ok(),
            Stream::Right(stream) => stream.ready(Interest::READABLE).now_or_never()?.ok(),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.lock()).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // `send` is faster than `writev`, by more than it takes to copy a short response.
        if parts.iter().map(|part| part.len()).sum::<usize>() <= MAX_JOINED {
            let mut joined = SmallVec::<[u8; MAX_JOINED]>::new();
            parts.iter().for_each(|part| joined.extend_from_slice(part));
            return self.poll_write(context, &joined);
        }
        Pin::new(&mut *self.stream.lock()).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_shutdown(context)
    }
}
