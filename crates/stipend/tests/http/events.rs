//! What a limiter tells its host.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use stipend::policy::{Policy, Rule};
use stipend::store::{Batch, Store, StoreFuture};
use stipend::{Error, ErrorKind, Event, Limiter, LimiterBuilder, OnError};

use crate::support::request;

type Heard = Arc<Mutex<Vec<String>>>;

fn listening(builder: LimiterBuilder) -> (Limiter, Heard) {
    let heard = Heard::default();
    let sink = heard.clone();
    let builder = builder.on_event(move |event| {
        sink.lock().unwrap().push(match event {
            Event::Decided(outcome) => {
                let refusals = outcome.refusals();
                let refusals = refusals
                    .map(|(found, one)| format!(" {} {}", found.rule().name(), one.limit()));
                format!("{}{}", outcome.is_allowed(), refusals.collect::<String>())
            }
            Event::Undecided(_) => "undecided".to_owned(),
            Event::StoreCall { error, .. } => format!("call {}", error.is_none()),
            Event::StoreDown { .. } => "down".to_owned(),
            other => format!("{other:?}"),
        });
    });
    (builder.build(), heard)
}

fn policy() -> Policy {
    let rule = |name, limit| Rule::builder().name(name).by("ip").limit(limit);
    let rules = [rule("roomy", "9/h"), rule("api", "2/h, 2/day"), rule("trial", "1/h").shadow()];
    rules
        .into_iter()
        .fold(Policy::builder(), |all, one| all.rule(one.build().unwrap()))
        .build()
        .unwrap()
}

#[tokio::test]
async fn each_request_is_told_once_with_the_rules_that_refused_and_a_peek_never() {
    let ((limiter, heard), policy) = (listening(Limiter::builder()), policy());
    let bill = || policy.assess(&request("GET", "/")).unwrap();
    drop(bill().take_now(&limiter));
    drop(bill().peek(&limiter).await);
    drop(bill().take(&limiter).await);
    drop(bill().take(&limiter).await);
    assert_eq!(*heard.lock().unwrap(), ["true", "true trial 1/h", "false api 2/day"]);
}

/// Fails its first batch, and remembers nothing.
#[derive(Default)]
struct Hiccup(AtomicBool);

impl Store for Hiccup {
    fn transact<'a>(&'a self, batch: &'a mut Batch) -> StoreFuture<'a> {
        Box::pin(async move {
            if !self.0.swap(true, Relaxed) {
                return Err(Error::new(ErrorKind::Unavailable, "no answer"));
            }
            batch.decide(batch.local_time(), vec![None::<String>; batch.keys().len()]);
            Ok(())
        })
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_told_from_its_failed_call_to_its_end() {
    let (limiter, heard) =
        listening(Limiter::builder().store(Hiccup::default()).on_error(OnError::Deny));
    assert!(policy().assess(&request("GET", "/")).unwrap().take(&limiter).await.is_err());
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(
        *heard.lock().unwrap(),
        ["call false", "down", "undecided", "call true", "StoreBack"]
    );
}
