//! Reads the true cost from a response's body while it passes, and settles the estimates with it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::FutureExt;
use http::Response;
use hyper::body::{Body, Frame};
use stipend::internal::{
    FieldCost, RuleSpec, Scanner, Selector, TokenEstimate, TokenUsage, Tokens, settle_rule_costs,
};
use stipend::policy::{Match, Outcome};

use super::Download;
use super::decompress::Decompressor;
use crate::engine::metrics::Metrics;

/// Whether a rule of the request takes its true cost from the response's body.
pub(super) fn is_needed(outcome: &Outcome) -> bool {
    let mut sources = outcome.matches().flat_map(|found| &RuleSpec::of(found.rule()).settle);
    sources.any(Selector::reads_body)
}

/// It settles when it is dropped, so also when the client leaves.
pub(super) struct BodyCost {
    outcome: Outcome,
    metrics: Arc<Metrics>,
    decompressor: Decompressor,
    /// The estimate of the request's input tokens.
    prompt: u64,
    usage: Scanner<TokenUsage>,
    token_rules: Vec<(Estimate, Tokens)>,
    field_rules: Vec<(Estimate, Scanner<FieldCost>)>,
    /// Whether the body has come to its proper end.
    is_whole: bool,
}

struct Estimate {
    rule: String,
    reserved: u64,
}

/// Makes the response's body settle the rules that its status does not. `prompt` is the estimate
/// that a rule made of the request, if one did.
pub(super) fn attach(
    response: &mut Response<Download>,
    outcome: &Outcome,
    prompt: Option<TokenEstimate>,
    metrics: &Arc<Metrics>,
) {
    let (mut token_rules, mut field_rules) = (Vec::new(), Vec::new());
    let is_counted =
        |found: &&Match| !found.limits().is_empty() || RuleSpec::of(found.rule()).meter;
    for found in outcome.matches().filter(is_counted) {
        let rule = RuleSpec::of(found.rule());
        let estimate = || Estimate { rule: rule.name.clone(), reserved: found.cost() };
        match rule.settle.as_ref().filter(|_| !rule.refunds(response.status())) {
            Some(Selector::Llm(tokens)) => token_rules.push((estimate(), *tokens)),
            Some(Selector::Body(field)) => {
                field_rules.push((estimate(), Scanner::new(FieldCost::new(field))));
            }
            _ => {}
        }
    }
    if token_rules.is_empty() && field_rules.is_empty() {
        return;
    }
    let cost = BodyCost {
        outcome: outcome.clone(),
        metrics: metrics.clone(),
        decompressor: Decompressor::new(response.headers()),
        prompt: prompt.unwrap_or(TokenEstimate::of_size(response.body().uploaded_bytes)).input(),
        usage: Scanner::new(TokenUsage::default()),
        token_rules,
        field_rules,
        is_whole: response.body().is_end_stream(),
    };
    response.body_mut().cost = Some(cost.into());
}

impl BodyCost {
    /// Reads what the upstream's body gave. Returns whether the cost can be settled now.
    pub(super) fn read_frame<E>(
        &mut self,
        frame: Option<&Result<Frame<Bytes>, E>>,
        is_last: bool,
    ) -> bool {
        match frame.map(|frame| frame.as_ref().map(Frame::data_ref)) {
            Some(Err(_)) => return true,
            Some(Ok(Some(piece))) => {
                self.read(Some(piece));
                self.is_whole = is_last;
            }
            None | Some(Ok(None)) => self.is_whole = true,
        }
        // A client that has seen `[DONE]` may not wait for the body's end.
        self.is_whole || self.usage.is_done()
    }

    /// Reads the next piece, or with `None` what is left after the last.
    fn read(&mut self, piece: Option<&Bytes>) {
        self.decompressor.feed(piece, |text| {
            if !self.token_rules.is_empty() {
                self.usage.feed(text);
            }
            self.field_rules.iter_mut().for_each(|(_, scanner)| scanner.feed(text));
        });
    }
}

impl Drop for BodyCost {
    fn drop(&mut self) {
        self.read(None);
        let (is_whole, mut is_missing, mut costs) = (self.is_whole, false, Vec::new());
        for (Estimate { rule, reserved }, tokens) in self.token_rules.drain(..) {
            let reported = self.usage.reported_cost(tokens, is_whole);
            is_missing |= reported.is_none();
            let assumed = || self.usage.assumed_cost(tokens, is_whole, reserved, self.prompt);
            costs.push((rule, reported.unwrap_or_else(assumed)));
        }
        for (Estimate { rule, reserved }, scanner) in self.field_rules.drain(..) {
            // Before the end, a field may be a running total, so it can only raise the cost.
            let is_final = is_whole || scanner.is_done();
            let least = if is_final { 0 } else { reserved };
            is_missing |= scanner.reader.cost.is_none() || !is_final;
            costs.extend(scanner.reader.cost.map(|cost| (rule, cost.max(least))));
        }
        self.metrics.responses_without_usage.fetch_add(is_missing.into(), Relaxed);
        // The first poll starts the settlement, which then goes on by itself.
        settle_rule_costs(&self.outcome, &costs).now_or_never();
    }
}
