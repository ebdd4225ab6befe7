//! Envoy's rate limit service beside Limitador's library behind the same service. Linux only.
//!
//! `LIMITADOR_BIN` names the program that `limitador/` builds.

use std::process::Command;

use axum::body::Bytes;
use axum::http::Request;
use futures_util::future::try_join_all;
use h2::client::SendRequest;
use stipend::BoxError;
use stipend_bench::Comparison;
use stipend_bench::server::Stipend;
use stipend_bench::usage::processor_seconds;
use stipend_testkit::redis::Redis;
use stipend_testkit::{Process, free_port};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

const ROUNDS: usize = 31;
const STREAMS: usize = 64;
const CALLS: usize = 100 * STREAMS;
const KEYS: usize = 10_000;
const URL: &str = "http://a/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// A field of protobuf that is shorter than 128 bytes.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
}

/// A gRPC message with one descriptor, `tenant=N`, in the domain `api`.
fn message(key: usize) -> Bytes {
    let entry = [field(1, b"tenant"), field(2, format!("tenant-{key}").as_bytes())].concat();
    let request = [field(1, b"api"), field(2, &field(1, &entry))].concat();
    [&[0, 0, 0, 0, request.len() as u8], &*request].concat().into()
}

async fn call(client: SendRequest<Bytes>, key: usize) -> Result<(), BoxError> {
    let head =
        Request::post(URL).header("content-type", "application/grpc").header("te", "trailers");
    let (response, mut body) = client.ready().await?.send_request(head.body(())?, false)?;
    body.send_data(message(key), true)?;
    let mut body = response.await?.into_body();
    let reply = body.data().await.ok_or("no message")??;
    body.flow_control().release_capacity(reply.len())?;
    // `overall_code` is OK, and there are headers for the client.
    assert!(
        reply[5..7] == [8, 1]
            && reply.windows(9).any(|word| word.eq_ignore_ascii_case(b"remaining"))
    );
    Ok(body.trailers().await.map(drop)?)
}

/// Returns a function that measures one round, in decisions for each second of these processes.
fn rounds(runtime: &Runtime, port: u16, processes: Vec<u32>) -> impl FnMut() -> f64 {
    let connecting = async {
        let socket = TcpStream::connect(("127.0.0.1", port)).await?;
        socket.set_nodelay(true)?;
        Ok::<_, BoxError>(h2::client::handshake(socket).await?)
    };
    let (client, connection) = runtime.block_on(connecting).expect("a connection");
    runtime.spawn(connection);
    let seconds = move || processes.iter().map(|&id| processor_seconds(id)).sum::<f64>();
    let mut sent = 0;
    move || {
        let (client, before) = (&client, seconds());
        let streams = (sent..sent + STREAMS).map(|first| async move {
            for number in (first..sent + CALLS).step_by(STREAMS) {
                call(client.clone(), number % KEYS).await?;
            }
            Ok::<_, BoxError>(())
        });
        runtime.block_on(try_join_all(streams)).expect("answers");
        sent += CALLS;
        CALLS as f64 / (seconds() - before)
    }
}

fn main() -> Result<(), BoxError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    println!("| Decisions a processor second | Stipend | Limitador | Ratio |\n|---|--:|--:|---|");
    for (name, redis) in [("In memory", None), ("On Redis", Some(Redis::start(&[])))] {
        let (store, port) = (redis.as_ref().map_or("memory".into(), Redis::url), free_port());
        let stipend = Stipend::start(&format!(
            "listen = '127.0.0.1:0'\nenvoy.listen = PORT\ntrusted_proxies = '127.0.0.1'
             store.url = '{store}'
             rule = {{ by = 'descriptor:tenant', limit = '1000000/h fixed', on_error = 'deny' }}"
        ));
        let mut peer = Command::new(std::env::var("LIMITADOR_BIN")?);
        peer.args([port.to_string(), store]);
        let mut peer = Process::start(peer);
        peer.wait_for_port(port);

        let with_store = |id| redis.iter().map(|it| it.process.id()).chain([id]).collect();
        let rates = Comparison::run(
            ROUNDS,
            rounds(&runtime, stipend.port, with_store(stipend.process.id())),
            rounds(&runtime, port, with_store(peer.id())),
        );
        println!("| {name} | {:.0} | {:.0} | {rates} |", rates.ours(), rates.peer());
    }
    Ok(())
}
