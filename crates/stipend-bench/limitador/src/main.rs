//! Limitador's library behind the same gRPC stack and allocator as Stipend's, on one thread. No
//! registry has Limitador's own server, which also keeps metrics and spans.
//!
//!     limitador-peer PORT STORE     STORE is `memory` or the URL of a Redis

#[path = "../../../stipend-cli/src/frontends/envoy/messages.rs"]
mod messages;

use std::convert::Infallible;
use std::error::Error;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use limitador::RateLimiter;
use limitador::limit::{Context, Expression, Limit};
use messages::{Code, Descriptor, HeaderValue, RateLimitRequest, RateLimitResponse};
use tokio::net::TcpListener;
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MAX_KEYS: u64 = 1_000_000;

enum Limiter {
    Memory(RateLimiter),
    #[cfg(feature = "redis")]
    Redis(limitador::AsyncRateLimiter),
}

impl Limiter {
    async fn open(store: &str) -> Result<Self, Box<dyn Error>> {
        let key = Expression::parse("descriptors[0].tenant")?;
        let limit = Limit::new("api", 1_000_000, 3_600, [], [key]);
        match store {
            "memory" => {
                let limiter = RateLimiter::new(MAX_KEYS);
                limiter.add_limit(limit);
                Ok(Self::Memory(limiter))
            }
            #[cfg(feature = "redis")]
            url if url.starts_with("redis:") => {
                let storage = limitador::storage::redis::AsyncRedisStorage::new(url).await?;
                let limiter = limitador::AsyncRateLimiter::new_with_storage(Box::new(storage));
                limiter.add_limit(limit);
                Ok(Self::Redis(limiter))
            }
            _ => Err(format!("this build has no store for {store}").into()),
        }
    }

    async fn decide(
        &self,
        call: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let RateLimitRequest { domain, descriptors, hits_addend } = call.into_inner();
        let by_key = |descriptor: Descriptor| {
            let entries = descriptor.entries.into_iter();
            entries.map(|it| (it.key, String::from_utf8(it.value).unwrap_or_default())).collect()
        };
        let (mut values, domain, cost) = (Context::default(), domain.into(), hits_addend.max(1));
        values.list_binding("descriptors".into(), descriptors.into_iter().map(by_key).collect());
        let result = match self {
            Self::Memory(it) => it.check_rate_limited_and_update(&domain, &values, cost.into()),
            #[cfg(feature = "redis")]
            Self::Redis(it) => {
                it.check_rate_limited_and_update(&domain, &values, cost.into()).await
            }
        };
        let mut result = result.map_err(|error| Status::unavailable(error.to_string()))?;
        let headers = result.response_header().into_iter();
        Ok(Response::new(RateLimitResponse {
            overall_code: if result.limited { Code::OverLimit } else { Code::Ok }.into(),
            response_headers_to_add: headers
                .map(|(key, value)| HeaderValue { key, value })
                .collect(),
            ..Default::default()
        }))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, port, store] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give a port and a store".into());
    };
    let limiter: &Limiter = Box::leak(Box::new(Limiter::open(store).await?));
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let service = hyper::service::service_fn(move |request| async move {
            let decide = tower::service_fn(move |call| limiter.decide(call));
            Ok::<_, Infallible>(Grpc::new(ProstCodec::default()).unary(decide, request).await)
        });
        let builder = http2::Builder::new(TokioExecutor::new());
        tokio::spawn(builder.serve_connection(TokioIo::new(socket), service));
    }
}
