//! Connections to the upstream, kept for reuse.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::{Method, Request, Response};
use hyper::body::Body;
use hyper::client::conn::http1;
use parking_lot::Mutex;
use stipend::BoxError;

use super::Problem;
use super::dial::dial;
use super::download::Download;
use super::multiplexed::Multiplexed;
use super::upload::Upload;
use crate::config::UpstreamUrl;
use crate::log::Seldom;
use crate::serve::conversation::MAX_HEAD_BYTES;
use crate::serve::descriptors::Descriptors;

const MAX_IDLE: usize = 1024;

/// Below the 5 seconds after which Node.js and Apache close an idle connection, so that a request
/// seldom crosses their close on the wire.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// It outlives reloads. A connection remembers its upstream, and is dropped when that changes.
pub struct Pool {
    descriptors: Arc<Descriptors>,
    /// The most recently used is last.
    idle: Mutex<VecDeque<(Connection, Instant)>>,
    multiplexed: Multiplexed,
    failures: AtomicU64,
}

struct Connection {
    upstream: UpstreamUrl,
    sender: http1::SendRequest<Upload>,
}

impl Pool {
    pub fn new(descriptors: Arc<Descriptors>) -> Arc<Self> {
        let (idle, multiplexed, failures) = Default::default();
        Arc::new(Self { descriptors, idle, multiplexed, failures })
    }

    pub(super) async fn send(
        self: &Arc<Self>,
        upstream: &UpstreamUrl,
        mut request: Request<Upload>,
    ) -> Result<Response<Download>, BoxError> {
        if upstream.is_http2 {
            return Box::pin(self.multiplexed.send(upstream, &self.descriptors, request)).await;
        }
        if let Some(mut connection) = self.check_out(upstream) {
            // The upstream may have just closed this connection. Only a request that was never
            // written, or that changes nothing, is sent again.
            let spare = copy_if_safe(&request);
            match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    self.check_in(connection);
                    return Ok(response.map(|body| Download::new(body, None)));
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
    ) -> Result<Response<Download>, BoxError> {
        let stream = dial(upstream, &self.descriptors).await?;
        let (mut sender, driver) =
            http1::Builder::new().max_buf_size(MAX_HEAD_BYTES).handshake(stream).await?;
        tokio::spawn(driver.with_upgrades());
        let response = sender.send_request(request).await?;
        self.check_in(Connection { upstream: upstream.clone(), sender });
        Ok(response.map(|body| Download::new(body, None)))
    }

    fn check_out(&self, upstream: &UpstreamUrl) -> Option<Connection> {
        let mut idle = self.idle.lock();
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

    pub fn close_idle(&self) {
        let mut idle = self.idle.lock();
        while idle.pop_front_if(|(_, since)| since.elapsed() > IDLE_TIMEOUT).is_some() {}
        self.multiplexed.close_idle();
    }

    /// Requests that got no response from the upstream.
    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    /// Counts a failure and logs it, unless one was logged a moment ago.
    pub(super) fn note_failure(
        &self,
        upstream: &UpstreamUrl,
        cause: &str,
        problem: Problem,
    ) -> Problem {
        static LINES: Seldom = Seldom::new();
        self.failures.fetch_add(1, Relaxed);
        if LINES.is_due() {
            tracing::error!(%upstream, cause, status = problem.0.as_u16(), "a request to the upstream failed");
        }
        problem
    }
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
