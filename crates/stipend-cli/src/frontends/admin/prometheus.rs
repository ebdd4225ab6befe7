//! Writes `/metrics` for Prometheus. Labels come from the configuration alone, never from a request.

use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Registry, Unit};
use stipend::internal::{BlockRule, LOG_SAMPLER};

use crate::engine::Engine;
use crate::engine::metrics::{CALLS_REJECTED, LOG_LINES_DROPPED};
use crate::engine::traces::{SPANS_EXPORTED, SPANS_RECORDED};
use crate::net::manager::ConnectionManager;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Counters = Family<Vec<(&'static str, String)>, Counter>;

pub fn exposition(engine: &Engine, manager: &ConnectionManager) -> String {
    let metrics = &engine.metrics;
    let (gate, totals) = (engine.gate(), metrics.totals());
    let mut registry = Registry::with_prefix("stipend");

    let requests = Counters::default();
    for (outcome, count) in [
        ("allowed", totals.requests.allowed),
        ("refused", totals.requests.refused),
        ("undecided", totals.requests.undecided),
    ] {
        requests.get_or_create(&vec![("outcome", outcome.into())]).inc_by(count);
    }
    registry.register("requests", "Requests, by outcome", requests);

    let decisions = Counters::default();
    for rule in gate.config.policy.rules() {
        let counts = totals.rules.get(rule.name()).copied().unwrap_or_default();
        let refusals = match rule.is_shadow() {
            true => ("shadow_refused", counts.shadow_refused),
            false => ("refused", counts.refused),
        };
        for (outcome, count) in [("allowed", counts.allowed), refusals] {
            let labels = vec![("rule", rule.name().into()), ("outcome", outcome.into())];
            decisions.get_or_create(&labels).inc_by(count);
        }
    }
    registry.register("decisions", "Decisions, by rule and outcome", decisions);

    let rejections = Counters::default();
    for (cause, count) in gate.users.rejections.by_cause() {
        rejections.get_or_create(&vec![("cause", cause.into())]).inc_by(count);
    }
    registry.register("jwt_rejections", "Requests whose JWT was rejected, by cause", rejections);

    let latency = metrics.store_latency.clone();
    registry.register_with_unit(
        "store_duration",
        "Round trips to the store",
        Unit::Seconds,
        latency,
    );

    let support = &engine.support;
    let blocked = totals.rules.get(BlockRule::NAME).map_or(0, |counts| counts.refused);
    for (name, help, count) in [
        ("requests_blocked", "Refused requests whose sender was blocked", blocked),
        (
            "unknown_plans",
            "Requests of users whose plan no rule names",
            gate.unknown_plans.requests(),
        ),
        ("requests_shed", "Requests that got 503 because the store was too busy", totals.shed),
        ("fallbacks", "Requests that on_error decided", totals.fallbacks),
        ("store_errors", "Round trips to the store that failed", metrics.store_errors()),
        ("store_outages", "Times that the store went down", metrics.store_outages.load(Relaxed)),
        (
            "user_lookup_failures",
            "Requests whose user could not be looked up",
            gate.users.failures(),
        ),
        (
            "calls_rejected",
            "Calls from a proxy that could not be used",
            CALLS_REJECTED.load(Relaxed),
        ),
        ("log_dropped", "Log lines that could not be written", LOG_LINES_DROPPED.load(Relaxed)),
        ("decisions_unlogged", "Decisions past log.lines_per_minute", LOG_SAMPLER.unlogged()),
        ("spans_recorded", "Spans that the sampler chose", SPANS_RECORDED.load(Relaxed)),
        ("spans_exported", "Spans that the OTLP endpoint accepted", SPANS_EXPORTED.load(Relaxed)),
        ("history_dropped", "Refusals left out of the history", support.history.dropped()),
        (
            "usage_dropped",
            "Requests left out of the usage, as its buffer was full",
            engine.usage.dropped(),
        ),
        ("usage_unattributed", "Requests metered under the key other", engine.usage.unattributed()),
        (
            "connections_shed",
            "Connections closed at the connection limit",
            manager.connections.shed(),
        ),
        (
            "upstream_errors",
            "Admitted requests that the upstream did not answer",
            metrics.upstream_errors.load(Relaxed),
        ),
        (
            "responses_without_usage",
            "Responses whose body did not give the true cost",
            metrics.responses_without_usage.load(Relaxed),
        ),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    let reload = engine.last_reload.lock().clone();
    let is_loaded = reload.as_ref().is_none_or(|reload| reload.error.is_none());
    let needs_restart = reload.is_some_and(|reload| !reload.needs_restart.is_empty());
    for (name, help, value) in [
        ("store_up", "1 unless the store is down", gate.limiter.outage().is_none().into()),
        ("keys", "Allowances held in this process's memory", gate.limiter.keys_in_memory()),
        ("overrides", "Overrides in force", support.overrides.count()),
        ("blocks", "Blocks in force", support.blocks.count()),
        ("config_valid", "1 unless the last reload failed", is_loaded.into()),
        ("restart_needed", "1 if the changed configuration needs a restart", needs_restart.into()),
        ("connections", "Clients' open connections", manager.descriptors.clients()),
        (
            "max_connections",
            "The connection limit in force",
            manager.descriptors.max_clients(gate.config.max_connections),
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let webhook = engine.webhook_status().unwrap_or_default();
    for (name, help, count) in [
        ("webhook_delivered", "Events that the webhook accepted", webhook.delivered),
        ("webhook_failures", "Calls of the webhook that failed", webhook.failed),
        ("webhook_abandoned", "Events that were given up", webhook.abandoned),
        ("webhook_dropped", "Events that did not fit into the queue", webhook.dropped),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    let pending = ConstGauge::new(webhook.pending as i64);
    registry.register("webhook_pending", "Events that wait to be delivered", pending);
    registry.register("build", "The version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));

    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, &registry);
    text
}
