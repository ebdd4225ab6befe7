//! Connections to the upstream, kept for reuse.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response};
use hyper::body::{Body, Incoming};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use stipend::BoxError;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::Problem;
use super::upload::Upload;
use crate::config::UpstreamUrl;

const MAX_IDLE: usize = 1024;

/// Below the 5 seconds after which Node.js and Apache close an idle connection, so that a request
/// seldom crosses their close on the wire.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

const FAILURE_LOG_PAUSE: Duration = Duration::from_secs(10);

/// It outlives reloads. A connection remembers its upstream, and is dropped when that changes.
#[derive(Default)]
pub struct Pool {
    /// The most recently used is last.
    idle: Mutex<VecDeque<(Connection, Instant)>>,
    multiplexed: tokio::sync::Mutex<Option<(UpstreamUrl, http2::SendRequest<Upload>)>>,
    last_logged: Mutex<Option<Instant>>,
}

struct Connection {
    upstream: UpstreamUrl,
    sender: http1::SendRequest<Upload>,
}

impl Pool {
    pub(super) async fn send(
        self: &Arc<Self>,
        upstream: &UpstreamUrl,
        mut request: Request<Upload>,
    ) -> Result<Response<Incoming>, BoxError> {
        if upstream.is_http2 {
            return Box::pin(self.send_multiplexed(upstream, request)).await;
        }
        if let Some(mut connection) = self.check_out(upstream) {
            // The upstream may have just closed this connection. Only a request that was never
            // written, or that changes nothing, is sent again.
            let spare = copy_if_safe(&request);
            match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    self.check_in(connection);
                    return Ok(response);
                }
                Err(mut failure) => match failure.take_message().or(spare) {
                    Some(again) => request = again,
                    None => return Err(failure.into_error().into()),
                },
            }
        }
        Box::pin(self.send_on_new_connection(upstream, request)).await
    }

    async fn send_on_new_connection(
        self: &Arc<Self>,
        upstream: &UpstreamUrl,
        request: Request<Upload>,
    ) -> Result<Response<Incoming>, BoxError> {
        let (mut sender, driver) = http1::handshake(connect(upstream).await?).await?;
        tokio::spawn(driver.with_upgrades());
        let response = sender.send_request(request).await?;
        self.check_in(Connection { upstream: upstream.clone(), sender });
        Ok(response)
    }

    async fn send_multiplexed(
        &self,
        upstream: &UpstreamUrl,
        request: Request<Upload>,
    ) -> Result<Response<Incoming>, BoxError> {
        let mut shared = self.multiplexed.lock().await;
        let mut sender = match &*shared {
            Some((url, sender)) if url == upstream && !sender.is_closed() => sender.clone(),
            _ => {
                let (sender, driver) =
                    http2::handshake(TokioExecutor::new(), connect(upstream).await?).await?;
                tokio::spawn(driver);
                shared.insert((upstream.clone(), sender)).1.clone()
            }
        };
        drop(shared);
        Ok(sender.send_request(request).await?)
    }

    fn check_out(&self, upstream: &UpstreamUrl) -> Option<Connection> {
        let (mut idle, now) = (self.idle.lock(), Instant::now());
        while idle.pop_front_if(|(_, since)| now - *since > IDLE_TIMEOUT).is_some() {}
        let mut newest_first =
            std::iter::from_fn(|| idle.pop_back()).map(|(connection, _)| connection);
        newest_first
            .find(|connection| connection.sender.is_ready() && connection.upstream == *upstream)
    }

    /// Keeps the connection, once the response that is on it has ended.
    fn check_in(self: &Arc<Self>, mut connection: Connection) {
        if connection.sender.is_ready() {
            return self.keep(connection);
        }
        let pool = self.clone();
        tokio::spawn(async move {
            if connection.sender.ready().await.is_ok() {
                pool.keep(connection);
            }
        });
    }

    fn keep(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push_back((connection, Instant::now()));
        }
    }

    /// Logs a failure, unless one was logged a moment ago.
    pub(super) fn note_failure(
        &self,
        upstream: &UpstreamUrl,
        cause: &str,
        problem: Problem,
    ) -> Problem {
        let mut last_logged = self.last_logged.lock();
        if last_logged.is_none_or(|last| last.elapsed() >= FAILURE_LOG_PAUSE) {
            *last_logged = Some(Instant::now());
            tracing::error!(%upstream, cause, status = problem.0.as_u16(), "a request to the upstream failed");
        }
        problem
    }
}

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

async fn connect(upstream: &UpstreamUrl) -> Result<TokioIo<Stream>, BoxError> {
    let (host, port) = upstream.socket();
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    let Some(verifier) = upstream.verifier.clone() else {
        return Ok(TokioIo::new(Either::Left(stream)));
    };
    let stream = TlsConnector::from(verifier).connect(host.to_owned().try_into()?, stream).await?;
    Ok(TokioIo::new(Either::Right(Box::new(stream))))
}

fn copy_if_safe(request: &Request<Upload>) -> Option<Request<Upload>> {
    let is_safe =
        matches!(*request.method(), Method::GET | Method::HEAD) && request.body().is_end_stream();
    is_safe.then(|| {
        let mut copy = Request::new(Upload::default());
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.headers_mut() = request.headers().clone();
        copy
    })
}
