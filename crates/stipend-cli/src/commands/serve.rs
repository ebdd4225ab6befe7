//! `stipend serve` runs the server.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use tokio::runtime;

use super::greeting;
use crate::config::{
    ConfigSource, Flags, Listen, RuleFlags, StoreUrl, TrustedProxies, UpstreamUrl,
};
use crate::failure::Failure;
use crate::server::Server;

#[derive(clap::Args)]
pub struct Serve {
    /// The configuration file [default: $STIPEND_CONFIG, or stipend.toml unless --limit is given]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    rule: RuleFlags,

    /// Where to listen [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Listen>,

    /// The API to protect, as in http://127.0.0.1:3000. Without one, Stipend answers 200 or 429 itself
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,

    /// Where allowances are stored: memory, sqlite://PATH, postgres://…, mysql://… or redis://…
    /// [default: the file stipend.db for quotas and overrides, otherwise memory]
    #[arg(long, value_name = "URL")]
    store: Option<String>,

    /// The proxies whose X-Forwarded-For is trusted, as in 127.0.0.1,10.0.0.0/8, or none
    #[arg(long, value_name = "LIST")]
    trusted_proxies: Option<TrustedProxies>,

    /// Also answer /healthz and /readyz at this address
    #[arg(long, value_name = "ADDR", env = super::health::VARIABLE)]
    health_listen: Option<Listen>,

    /// Threads that serve requests [default: one for each processor, within a container's CPU quota]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,
}

impl Serve {
    pub fn run(self) -> Result<(), Failure> {
        // Not parsed by clap, whose message would repeat a password in the URL.
        let upstream = self.upstream.as_deref().map(str::parse::<UpstreamUrl>).transpose();
        let upstream = upstream.map_err(|cause| Failure::Usage(format!("--upstream: {cause}")))?;
        let store = self.store.as_deref().map(str::parse::<StoreUrl>).transpose();
        let store = store.map_err(|cause| Failure::Usage(format!("--store: {cause}")))?;
        let source = ConfigSource::new(
            self.config,
            Flags {
                rule: self.rule,
                listen: self.listen,
                upstream,
                store,
                trusted_proxies: self.trusted_proxies,
            },
        )?;

        let processors = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let runtime = match self.workers.map_or_else(processors, usize::from) {
            1 => runtime::Builder::new_current_thread().enable_all().build(),
            workers => {
                runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()
            }
        };
        let runtime =
            runtime.map_err(|error| Failure::Running(format!("cannot start threads: {error}")))?;
        let served = runtime.block_on(async {
            let server = Server::start(source, self.health_listen).await?;
            greeting::show(&server.engine.gate().config, &server.addresses);
            let usage = server.engine.usage.clone();
            server.run().await;
            Ok(usage)
        });
        // A name lookup that hangs must not hold up the exit.
        match served.as_ref().ok().filter(|usage| usage.is_running()) {
            None => runtime.shutdown_background(),
            Some(usage) => {
                // Requests that are still open are metered when their tasks are dropped.
                runtime.shutdown_timeout(Duration::from_secs(1));
                usage.finish();
            }
        }
        crate::engine::traces::flush();
        crate::server::log::flush();
        served.map(drop)
    }
}
