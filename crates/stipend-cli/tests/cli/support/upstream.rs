//! An API to stand behind Stipend.
//!
//! It echoes each request's body, and upgrades to an echoing WebSocket. These request headers
//! change its answer:
//!
//! | Header | Effect |
//! |---|---|
//! | `Want-Status: 503` | That status |
//! | `Want-Header: X-Cost=40` | That header |
//! | `Want-Bytes: 900` | A body of that length |
//! | `Want-Hold: 1` | No answer until [`Upstream::release`] |
//! | `Want-Events: 5` | That many events, each after a release |

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::request::Parts;
use http::{HeaderName, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use stipend_testkit::wait_until;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

pub struct Upstream {
    pub port: u16,
    state: Arc<State>,
    _runtime: Runtime,
}

struct State {
    seen: Mutex<Vec<Parts>>,
    connections: AtomicUsize,
    releases: Semaphore,
}

impl Upstream {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(State {
            seen: Mutex::default(),
            connections: 0.into(),
            releases: Semaphore::new(0),
        });
        let shared = state.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let state = shared.clone();
                state.connections.fetch_add(1, SeqCst);
                tokio::spawn(async move {
                    let service = service_fn(|request| answer(state.clone(), request));
                    let protocols = auto::Builder::new(TokioExecutor::new());
                    let _ = protocols
                        .serve_connection_with_upgrades(TokioIo::new(stream), service)
                        .await;
                });
            }
        });
        Self { port, state, _runtime: runtime }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The head of every request so far.
    pub fn seen(&self) -> Vec<Parts> {
        self.state.seen.lock().clone()
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) {
        wait_until("requests to reach the upstream", || self.seen().len() >= count);
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }

    /// Lets this many held answers or events go.
    pub fn release(&self, count: usize) {
        self.state.releases.add_permits(count);
    }
}

async fn answer(
    state: Arc<State>,
    mut request: Request<Incoming>,
) -> Result<Response<UnsyncBoxBody<Bytes, hyper::Error>>, Infallible> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    state.seen.lock().push(head.clone());
    let want = |name: &str| head.headers.get(name).map(|value| value.to_str().unwrap());

    let mut response = Response::builder().status(want("want-status").unwrap_or("200"));
    for header in head.headers.get_all("want-header") {
        let (name, value) = header.to_str().unwrap().split_once('=').unwrap();
        response = response.header(name.parse::<HeaderName>().unwrap(), value);
    }
    if want("want-hold").is_some() {
        state.releases.acquire().await.unwrap().forget();
    }
    if let (Some("websocket"), Some(key)) = (want("upgrade"), want("sec-websocket-key")) {
        tokio::spawn(async move {
            let socket = TokioIo::new(upgrade.await.unwrap());
            let (sink, source) =
                WebSocketStream::from_raw_socket(socket, Role::Server, None).await.split();
            let _ = source.forward(sink).await;
        });
        response =
            response.status(101).header("connection", "upgrade").header("upgrade", "websocket");
        response = response.header("sec-websocket-accept", derive_accept_key(key.as_bytes()));
    }
    if let Some(length) = want("want-bytes") {
        let body = Full::from(vec![b'a'; length.parse().unwrap()]).map_err(|never| match never {});
        return Ok(response.body(body.boxed_unsync()).unwrap());
    }
    let Some(events) = want("want-events") else {
        return Ok(response.body(body.boxed_unsync()).unwrap());
    };
    let events = stream::iter(0..events.parse::<u32>().unwrap()).then(move |number| {
        let state = state.clone();
        async move {
            state.releases.acquire().await.unwrap().forget();
            Ok(Frame::data(format!("data: {number}\n\n").into()))
        }
    });
    Ok(response.body(StreamBody::new(events).boxed_unsync()).unwrap())
}
