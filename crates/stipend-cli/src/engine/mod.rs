//! Decides requests: finds the user, applies the rules, and records history and metrics.
//!
//! Front ends hold the [`Engine`]. For each request they take its current [`Gate`] and call that.

pub mod accounts;
pub mod blocking;
pub mod connect;
pub mod database;
pub mod gate;
pub mod load;
pub mod metrics;
pub mod report;
mod state_file;
pub mod support;
pub mod traces;
mod unknown_plans;
pub mod usage;
pub mod users;
pub mod webhook;

use std::sync::Arc;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use stipend::Limiter;
use tokio::runtime::{Builder, Handle};
use utoipa::ToSchema;

use crate::failure::Failure;
use gate::Gate;
use load::LoadedConfig;
use metrics::Metrics;
use support::{Support, rfc3339};
use usage::Usage;
use webhook::{Thresholds, Webhook};

/// The state of a running server that lasts through reloads.
pub struct Engine {
    gate: ArcSwap<Gate>,
    pub support: Arc<Support>,
    pub usage: Arc<Usage>,
    pub metrics: Arc<Metrics>,
    pub webhook: Option<Arc<Webhook>>,
    pub last_reload: Mutex<Option<Reload>>,
}

/// The result of the last attempt to reload the configuration.
#[derive(Clone, Serialize, ToSchema)]
pub struct Reload {
    #[serde(with = "rfc3339")]
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// Why the earlier configuration is still in use, if it is.
    pub error: Option<String>,
    /// Changed keys that need a restart. If there are any, nothing was reloaded.
    pub needs_restart: Vec<&'static str>,
}

/// A runtime for calls to another server. In a flood, they would otherwise wait behind thousands of
/// requests at each round trip.
fn start_runtime_thread() -> Result<Handle, Failure> {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime =
        runtime.map_err(|error| Failure::Running(format!("cannot start threads: {error}")))?;
    // It runs until the process ends.
    Ok(Box::leak(Box::new(runtime)).handle().clone())
}

impl Engine {
    /// Opens the state file, if the configuration needs it.
    pub async fn start(config: LoadedConfig) -> Result<Arc<Self>, Failure> {
        let (mut limiter, metrics) = (config.limiter_builder(), Arc::<Metrics>::default());
        if config.admin.is_some() {
            let metrics = metrics.clone();
            limiter = limiter.on_event(move |event| metrics.count(event));
        }
        let thresholds = config.webhook.as_ref().map(|_| Thresholds::new(config.policy.clone()));
        let thresholds = thresholds.map(Arc::new);
        if let Some(thresholds) = thresholds.clone() {
            let listener = move |budget: stipend::internal::Budget<'_>| thresholds.observe(budget);
            limiter = stipend::internal::with_budget_listener(limiter, listener);
        }
        let (limiter, records) = match &config.store.state_file {
            None => (limiter.build(), None),
            Some(path) if config.store.has_quota => {
                (state_file::open(path, limiter, config.store.timeout).await?, None)
            }
            Some(path) => {
                let records = state_file::open(path, Limiter::builder(), None).await?;
                tokio::spawn(state_file::keep_pruning(records.clone()));
                (limiter.build(), Some(records))
            }
        };
        if config.store.is_shared() || config.store.uses_file_for_allowances() {
            stipend::internal::run_store_on(&limiter, start_runtime_thread()?);
        }
        let support = Support::new(records.as_ref().unwrap_or(&limiter), config.history);
        let webhook = thresholds.map(|thresholds| {
            Arc::new(Webhook::new(thresholds, support.records.clone(), limiter.clone()))
        });
        // Otherwise nobody could read the history or set an override.
        let uses_support = config.admin.is_some() || config.store.is_shared();
        let mut gate = Gate::new(config, limiter, uses_support.then(|| support.clone()));
        let usage = Usage::new(support.records.clone(), gate.config.usage);
        gate.meter_with(&usage)?;
        Ok(Arc::new(Self {
            gate: ArcSwap::from_pointee(gate),
            support,
            usage,
            metrics,
            webhook,
            last_reload: None.into(),
        }))
    }

    /// Applies the blocks and refreshes that other instances announce, until the process ends.
    pub async fn follow_announcements(self: Arc<Self>) {
        self.support.follow(|subject| self.gate().users.refresh(subject)).await;
    }

    /// The current configuration. A request keeps one until it ends, even if there is a reload.
    pub fn gate(&self) -> Arc<Gate> {
        self.gate.load_full()
    }

    pub fn set_gate(&self, mut gate: Gate) -> Result<(), Failure> {
        gate.meter_with(&self.usage)?;
        if let Some(webhook) = &self.webhook {
            webhook.thresholds.set_policy(gate.config.policy.clone());
        }
        self.gate.store(gate.into());
        Ok(())
    }
}
