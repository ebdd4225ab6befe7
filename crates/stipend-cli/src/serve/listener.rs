//! Accepts connections, and speaks HTTP/1.1 and HTTP/2 on them, with or without TLS.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use stipend::BoxError;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::TlsAcceptor;

use super::Server;
use super::certificate::Certificate;
use crate::failure::Failure;
use crate::tls::Tls;

const MAX_CONNECTIONS: usize = 50_000;
pub const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_STREAMS: u32 = 256;
const BACKLOG: u32 = 4096;

/// For a request's head to arrive, and for an idle connection. It is above the 60 seconds for
/// which load balancers commonly reuse one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// In a request's extensions, if it came over TLS.
#[derive(Clone, Copy)]
pub struct OverTls;

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    certificate: Option<Certificate>,
}

/// Answers one request from a peer.
pub trait Handler: Clone + Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
    type Future: Future<Output = Response<Self::Body>> + Send + 'static;

    fn answer(&self, server: Arc<Server>, request: Request<Incoming>, peer: IpAddr)
    -> Self::Future;
}

impl<F, Answer, B> Handler for F
where
    F: Fn(Arc<Server>, Request<Incoming>, IpAddr) -> Answer + Clone + Send + Sync + 'static,
    Answer: Future<Output = Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
    type Future = Answer;

    fn answer(&self, server: Arc<Server>, request: Request<Incoming>, peer: IpAddr) -> Answer {
        self(server, request, peer)
    }
}

impl Listener {
    /// `key` is the configuration key that gave the address.
    pub async fn bind(key: &str, address: SocketAddr) -> Result<Self, Failure> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            std::io::Result::Ok(Self { address: socket.local_addr()?, socket, certificate: None })
        };
        bind().map_err(|error| {
            Failure::Running(format!("cannot listen on {address} (`{key}`): {error}"))
        })
    }

    /// With a certificate, the listener speaks TLS and nothing else.
    pub fn with_tls(self, tls: Option<&Tls>) -> Self {
        Self { certificate: tls.map(Certificate::new), ..self }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves in the background, until the drain begins.
    pub fn serve(self, server: &Arc<Server>, handler: impl Handler) {
        let (server, shutdown) = (server.clone(), server.shutdown.clone());
        shutdown.spawn(async move {
            let renewals =
                OptionFuture::from(self.certificate.as_ref().map(Certificate::follow_renewals));
            tokio::select! {
                Some(()) = renewals => {}
                () = self.accept_all(&server, handler) => {}
                () = server.shutdown.begun() => {}
            }
        });
    }

    async fn accept_all(&self, server: &Arc<Server>, handler: impl Handler) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let mut is_failing = false;
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    is_failing = false;
                    // Past the limit, the connection is closed at once.
                    if let Ok(place) = room.clone().try_acquire_owned() {
                        let _ = stream.set_nodelay(true);
                        let talk = Conversation {
                            server: server.clone(),
                            handler: handler.clone(),
                            peer: peer.ip().to_canonical(),
                            _place: place,
                        };
                        match self.certificate.as_ref().map(Certificate::acceptor) {
                            Some(tls) => server.shutdown.spawn(talk.over_tls(tls, stream)),
                            None => server.shutdown.spawn(talk.over(stream, None)),
                        }
                    }
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::error!(%error, "cannot accept connections on {}", self.address);
                    }
                    // Usually no file descriptor is left, and only time frees one.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

struct Conversation<H> {
    server: Arc<Server>,
    handler: H,
    peer: IpAddr,
    _place: OwnedSemaphorePermit,
}

impl<H: Handler> Conversation<H> {
    async fn over_tls(self, tls: TlsAcceptor, stream: TcpStream) {
        let handshake = tokio::select! {
            handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)) => handshake,
            () = self.server.shutdown.begun() => return,
        };
        if let Ok(Ok(stream)) = handshake {
            self.over(stream, Some(OverTls)).await;
        }
    }

    async fn over(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        tls: Option<OverTls>,
    ) {
        let Self { server, handler, peer, .. } = &self;
        let mut protocols = auto::Builder::new(TokioExecutor::new());
        protocols
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES);
        protocols
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(IDLE_TIMEOUT)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD_BYTES as u32);

        let was_used = AtomicBool::new(false);
        let service = service_fn(|mut request: Request<Incoming>| {
            tls.and_then(|mark| request.extensions_mut().insert(mark));
            was_used.store(true, Relaxed);
            handler.answer(server.clone(), request, *peer).map(Ok::<_, Infallible>)
        });
        // hyper's own time-out covers neither an idle HTTP/2 connection nor one that has sent nothing.
        let idle = async {
            loop {
                tokio::time::sleep(IDLE_TIMEOUT).await;
                if !was_used.swap(false, Relaxed) {
                    break;
                }
            }
        };
        let mut connection =
            pin!(protocols.serve_connection_with_upgrades(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = idle => {}
            () = server.shutdown.begun() => {}
        }
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
