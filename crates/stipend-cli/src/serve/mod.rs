//! The running server: its listeners, its reloads and its end.

mod certificate;
mod front;
pub mod listener;
mod reload;
mod shutdown;
mod signals;

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;

pub use shutdown::Shutdown;

use crate::config::{Config, Origin};
use crate::failure::{Failure, print};
use crate::gate::Gate;
use crate::proxy::Pool;
use crate::{connect, report};
use listener::Listener;
use signals::Signals;

/// What all listeners share.
pub struct Server {
    gate: ArcSwap<Gate>,
    pub pool: Arc<Pool>,
    pub shutdown: Shutdown,
}

impl Server {
    /// The configuration in force. A request keeps one to its end, whatever is reloaded meanwhile.
    pub fn gate(&self) -> Arc<Gate> {
        self.gate.load_full()
    }
}

pub async fn run(origin: Origin) -> Result<(), Failure> {
    let text = origin.read()?;
    let config = origin.parse(&text)?;
    let (mut signals, hangups) = Signals::listen()?;
    let limiter = config.store.limiter();
    let gate = Gate::new(config, limiter, None);
    connect::all(&gate).await.into_iter().try_for_each(connect::Contact::accept)?;
    let server = Arc::new(Server {
        gate: gate.clone().into(),
        pool: Arc::default(),
        shutdown: Shutdown::default(),
    });

    let front =
        Listener::bind("listen", gate.config.listen).await?.with_tls(gate.config.tls.as_ref());
    let others = crate::api::start(&server).await? + &crate::envoy::start(&server).await?;
    // Nobody need be reading the output for the server to run.
    let _ = print(&(others + &greeting(&gate.config, front.address())));
    front.serve(&server, front::answer);

    tokio::spawn(reload::follow(server.clone(), origin, text, gate, hangups));
    signals.stop().await;
    server.shutdown.drain(signals.stop()).await;
    Ok(())
}

fn greeting(config: &Config, mut address: SocketAddr) -> String {
    if let Some(proxy) = config.forward_auth {
        let (rules, word) = (report::rules(config), proxy.to_string().to_lowercase());
        return format!(
            "Stipend listens on {address}, and judges the requests that {proxy} describes.\n{rules}For {proxy}'s side, run: stipend snippet {word}\n"
        );
    }
    let role = match &config.upstream {
        Some(upstream) => format!("in front of {upstream}"),
        None => "and answers 200 or 429 itself, as there is no upstream".to_owned(),
    };
    let listening = format!("Stipend listens on {address}, {role}.");
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    let url = format!("{}://{address}/", if config.tls.is_some() { "https" } else { "http" });
    let arguments = config.users.token_places.first().map(|place| place.curl_arguments(&url));
    format!("{listening}\n{}Try: curl -i {}\n", report::rules(config), arguments.unwrap_or(url))
}
