//! Callers of a shared store, who each call again as soon as they are answered.

use std::sync::Arc;
use std::time::{Duration, Instant};

use stipend::{Charge, Limit, Limiter};
use tokio::runtime::Runtime;

use crate::Comparison;

/// One caller's way to a store.
pub trait Caller: Send + 'static {
    /// Takes one request for `id`.
    fn admits(&mut self, id: &str) -> impl Future<Output = bool> + Send;
}

/// A caller of Stipend.
#[derive(Clone)]
pub struct Ours(pub Limiter, pub Limit);

impl Caller for Ours {
    async fn admits(&mut self, id: &str) -> bool {
        let decision = self.0.take(Charge::new(id, self.1)).await.expect("a decision");
        assert!(!decision.is_fallback(), "the store did not decide");
        let figures = decision.allowance().map(|left| (left.remaining(), left.reset_after()));
        std::hint::black_box(figures);
        decision.is_allowed()
    }
}

/// The work of one round.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    /// Where the callers run.
    pub runtime: &'a Runtime,
    /// How many call at once.
    pub callers: usize,
    /// How many of `user-0`, `user-1` and so on they call for.
    pub keys: usize,
    /// How long a round lasts.
    pub round: Duration,
    /// The answer that every call must get.
    pub is_admitted: bool,
}

impl Load<'_> {
    /// Decisions a second.
    pub fn run(&self, callers: &mut Vec<impl Caller>) -> f64 {
        let ids: Arc<[String]> = (0..self.keys).map(|id| format!("user-{id}")).collect();
        let (start, Self { round, is_admitted, .. }) = (Instant::now(), *self);
        let mut tasks = Vec::new();
        for (number, mut caller) in callers.drain(..self.callers).enumerate() {
            let ids = ids.clone();
            tasks.push(self.runtime.spawn(async move {
                let mut calls = 0;
                while start.elapsed() < round {
                    // Primes, so that callers are spread over the keys and visit them all.
                    let id = &ids[(number * 157 + calls * 7_919) % ids.len()];
                    assert_eq!(caller.admits(id).await, is_admitted);
                    calls += 1;
                }
                (caller, calls)
            }));
        }
        let mut total = 0;
        for task in tasks.into_iter().rev() {
            let (caller, calls) = self.runtime.block_on(task).expect("a caller");
            callers.insert(0, caller);
            total += calls;
        }
        total as f64 / start.elapsed().as_secs_f64()
    }

    /// Prints a row of a table: the latency of a single caller, or else decisions a second.
    pub fn compare(
        &self,
        name: &str,
        rounds: usize,
        ours: &mut Vec<impl Caller>,
        peers: &mut Vec<impl Caller>,
    ) {
        let (figure, unit): (fn(f64) -> f64, _) =
            if self.callers == 1 { (|rate| 1e6 / rate, " µs") } else { (|rate| rate, "/s") };
        let all = Comparison::run(rounds, || figure(self.run(ours)), || figure(self.run(peers)));
        println!("| {name} | {:.0}{unit} | {:.0}{unit} | {all} |", all.ours(), all.peer());
    }
}
