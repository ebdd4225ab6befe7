use std::io;
use std::sync::{Arc, Mutex};

use http::HeaderMap;
use stipend::policy::{Outcome, Policy, PolicyBuilder, Request, RuleBuilder};
use stipend::{Limiter, ManualClock};
use tracing::subscriber::DefaultGuard;

pub struct Rig {
    pub policy: Policy,
    pub limiter: Limiter,
    pub clock: ManualClock,
}

impl Rig {
    pub fn new(rules: impl IntoIterator<Item = RuleBuilder>) -> Self {
        Self::with(Policy::builder(), rules)
    }

    pub fn with(policy: PolicyBuilder, rules: impl IntoIterator<Item = RuleBuilder>) -> Self {
        let policy =
            rules.into_iter().fold(policy, |policy, rule| policy.rule(rule.build().unwrap()));
        let clock = ManualClock::default();
        Self {
            policy: policy.build().unwrap(),
            limiter: Limiter::builder().clock(clock.clone()).build(),
            clock,
        }
    }

    pub fn take(&self, request: Request<'_>) -> Outcome {
        self.policy.assess(&request).unwrap().take_now(&self.limiter).unwrap()
    }

    pub fn passed(&self, request: Request<'_>, calls: usize) -> usize {
        (0..calls).filter(|_| self.take(request).is_allowed()).count()
    }

    /// The first rule's cost and key, if the request meets one.
    pub fn meets(&self, request: Request<'_>) -> Option<(u64, String)> {
        let bill = self.policy.assess(&request).unwrap();
        bill.matches().next().map(|found| (found.cost(), found.key().id().to_owned()))
    }
}

pub fn request<'a>(method: &'a str, target: &'a str) -> Request<'a> {
    Request::new(method, target).with_peer([192, 0, 2, 1].into())
}

pub fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

/// What is logged on this thread while it is held.
pub struct Log {
    text: Sink,
    _guard: DefaultGuard,
}

#[derive(Clone, Default)]
struct Sink(Arc<Mutex<Vec<u8>>>);

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    pub fn capture() -> Self {
        // With one subscriber alone, tracing asks whichever thread first reaches a message whether
        // anybody wants it, and remembers the answer.
        let _ = tracing::subscriber::set_global_default(
            tracing_subscriber::fmt().with_writer(io::sink).finish(),
        );
        let text = Sink::default();
        let sink = text.clone();
        let subscriber =
            tracing_subscriber::fmt().with_ansi(false).with_writer(move || sink.clone()).finish();
        Self { text, _guard: tracing::subscriber::set_default(subscriber) }
    }

    pub fn count(&self, words: &str) -> usize {
        String::from_utf8_lossy(&self.text.0.lock().unwrap()).matches(words).count()
    }
}
