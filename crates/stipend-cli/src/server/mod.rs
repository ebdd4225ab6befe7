//! Connects the engine, the listeners and the front ends, and handles reloads and shutdown.

#[cfg(test)]
mod allocations;
mod dispatch;
pub mod log;
mod reload;
mod signals;

use std::sync::Arc;

use tokio::signal::unix::SignalKind;

use crate::config::{ConfigSource, Listen, ShutdownConfig};
use crate::engine::load::LoadedConfig;
use crate::engine::{Engine, connect, traces};
use crate::failure::Failure;
use crate::frontends::common::health;
use crate::frontends::{admin, api, envoy};
use crate::net::listener::Listener;
use crate::net::manager::ConnectionManager;
use signals::Signals;

/// A server whose listeners are open.
pub struct Server {
    pub engine: Arc<Engine>,
    pub addresses: Addresses,
    manager: Arc<ConnectionManager>,
    signals: Signals,
}

/// Where the listeners are. These differ from the configuration where that has port 0.
pub struct Addresses {
    pub main: Listen,
    pub api: Option<Listen>,
    pub envoy: Option<Listen>,
    pub admin: Option<Listen>,
}

impl Server {
    /// `health` is the address of a listener that answers only health checks.
    pub async fn start(source: ConfigSource, health: Option<Listen>) -> Result<Self, Failure> {
        let text = source.read()?;
        let named_files = reload::named_files(&source, &text);
        let config = LoadedConfig::parse(&source, &text)?;
        log::start(config.log)?;
        traces::start();
        let (signals, hangups) = Signals::listen()?;
        let manager = ConnectionManager::start(&config)?;
        let engine = Engine::start(config).await?;
        connect::all(&engine.gate())
            .await
            .into_iter()
            .try_for_each(connect::ConnectResult::accept)?;
        engine.support.start(&manager.shutdown).await;
        tokio::spawn(engine.clone().follow_announcements());
        engine.start_webhook(&manager.shutdown);
        let addresses = listen(&engine, &manager).await?;
        if let Some(address) = health {
            let mode = engine.gate().config.socket_mode;
            health::serve(
                Listener::bind("--health-listen", &address, mode, None)?,
                &engine,
                &manager,
            );
        }
        tokio::spawn(reload::watch(
            engine.clone(),
            manager.clone(),
            source,
            text,
            named_files,
            hangups,
        ));
        Ok(Self { engine, addresses, manager, signals })
    }

    /// Waits for a signal to stop, and then for the requests in flight. A second signal ends that.
    pub async fn run(mut self) {
        let signal = self.signals.stop().await;
        let (gate, shutdown) = (self.engine.gate(), &self.manager.shutdown);
        let ShutdownConfig { delay, timeout } = gate.config.shutdown;
        let stopping = async {
            shutdown.announce();
            // Ctrl-C comes from a terminal, and no load balancer has to notice it.
            if signal == SignalKind::terminate() && !delay.is_zero() {
                tracing::info!("stopping: not ready, but serving for {delay:?} more");
                tokio::time::sleep(delay).await;
            }
            // A request that waits for its limit must leave the upstream time to answer.
            stipend::internal::close_wait_queues(&gate.limiter, timeout / 5 * 2);
            let flushing = async {
                // A settlement that is still queued may reach a threshold.
                let allowances = async {
                    gate.limiter.flush().await;
                    if let Some(webhook) = &self.engine.webhook {
                        webhook.save().await;
                    }
                };
                tokio::join!(allowances, self.engine.usage.flush_patiently());
            };
            shutdown.drain(timeout, flushing).await;
        };
        tokio::select! {
            () = stopping => {}
            _ = self.signals.stop() => {}
        }
    }
}

async fn listen(
    engine: &Arc<Engine>,
    manager: &Arc<ConnectionManager>,
) -> Result<Addresses, Failure> {
    let config = &engine.gate().config;
    let mode = config.socket_mode;
    let main = Listener::bind("listen", &config.listen, mode, config.main_tls.as_ref())?;
    let mut addresses = Addresses { main: main.address(), api: None, envoy: None, admin: None };
    if let Some(section) = &config.api {
        let listener =
            Listener::bind("api.listen", &section.listen, mode, config.api_tls.as_ref())?;
        addresses.api = Some(listener.address());
        api::serve(listener, engine.clone(), manager).await;
    }
    if let Some(section) = &config.envoy {
        let listener =
            Listener::bind("envoy.listen", &section.listen, mode, config.envoy_tls.as_ref())?;
        addresses.envoy = Some(listener.address());
        envoy::serve(listener, engine.clone(), manager).await;
    }
    if let Some(section) = &config.admin {
        let listener =
            Listener::bind("admin.listen", &section.listen, mode, config.admin_tls.as_ref())?;
        addresses.admin = Some(listener.address());
        admin::serve(listener, engine.clone(), manager);
    }
    dispatch::serve(main, engine.clone(), manager);
    Ok(addresses)
}
