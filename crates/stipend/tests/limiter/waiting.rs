//! Calls that wait, on Tokio's paused clock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use stipend::{Charge, Decision};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, sleep};

use crate::support::{Rig, charge, limit, remaining, seconds};

/// A rig whose clock follows Tokio's.
fn rig() -> Rig {
    let rig = Rig::new();
    let (clock, origin, start) = (rig.clock.clone(), rig.clock.now(), Instant::now());
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_millis(1)).await;
            clock.set(origin + start.elapsed());
        }
    });
    rig
}

async fn arrive(rig: &Rig, charges: Vec<Charge<'static>>) -> JoinHandle<Decision> {
    let limiter = rig.limiter.clone();
    let waiting = tokio::spawn(async move { limiter.take(charges).await.unwrap() });
    yield_now().await;
    waiting
}

#[tokio::test(start_paused = true)]
async fn calls_are_paced_at_the_rate() {
    let (rig, start) = (rig(), Instant::now());
    for _ in 0..21 {
        assert!(
            rig.limiter.take(charge("10/s burst 1").wait(seconds(1))).await.unwrap().is_allowed()
        );
    }
    assert!((2000..2050).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_cheap_latecomer_does_not_jump_the_line() {
    let (rig, patient) = (rig(), charge("10/s").wait(seconds(10)));
    assert_eq!(rig.passed(patient, 10), 10);
    let order = Arc::new(Mutex::new(Vec::new()));
    let mut callers = Vec::new();
    for (number, cost) in [9, 1, 5, 1, 1].into_iter().enumerate() {
        let (limiter, order) = (rig.limiter.clone(), order.clone());
        callers.push(tokio::spawn(async move {
            assert!(limiter.take(patient.cost(cost)).await.unwrap().is_allowed());
            order.lock().unwrap().push(number);
        }));
        sleep(Duration::from_millis(150)).await;
    }
    for caller in callers {
        caller.await.unwrap();
    }
    assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_pays_nothing_and_strands_nobody() {
    let (rig, patient) = (rig(), charge("1/s").wait(seconds(5)));
    assert_eq!(rig.passed(patient, 1), 1);
    let (first, second, start) =
        (arrive(&rig, vec![patient]).await, arrive(&rig, vec![patient]).await, Instant::now());
    first.abort();
    assert!(second.await.unwrap().is_allowed());
    assert!((1000..1010).contains(&start.elapsed().as_millis()));
}

#[tokio::test(start_paused = true)]
async fn nobody_is_held_past_their_wait() {
    let (rig, patient) = (rig(), charge("1/s").wait(Duration::from_millis(2500)));
    let (start, mut callers) = (Instant::now(), Vec::new());
    for _ in 0..6 {
        callers.push(arrive(&rig, vec![patient]).await);
    }
    let mut answers = Vec::new();
    for caller in callers {
        answers.push(caller.await.unwrap().is_allowed());
    }
    assert_eq!(answers, [true, true, true, false, false, false]);
    assert!(start.elapsed() <= Duration::from_millis(2500));
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_does_not_wait_refuses_at_once() {
    let (rig, start) = (rig(), Instant::now());
    let both = [charge("1/s").wait(seconds(60)), charge("1/2s")];
    assert_eq!(rig.passed(both, 1), 1);
    assert!(!rig.limiter.take(both).await.unwrap().is_allowed());
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_ones_own_limit_does_not_hold_up_a_shared_one() {
    let rig = rig();
    let shared = charge("5/s burst 1").rule("shared").wait(seconds(8));
    let call = |user| vec![Charge::new(user, limit("1/5s")).wait(seconds(8)), shared];
    assert_eq!(rig.passed(call("a"), 1), 1);
    let (other, again) = (arrive(&rig, call("b")).await, arrive(&rig, call("a")).await);
    sleep(seconds(1)).await;
    let start = Instant::now();
    assert!(arrive(&rig, call("c")).await.await.unwrap().is_allowed());
    assert_eq!(start.elapsed(), Duration::ZERO);
    assert!(other.await.unwrap().is_allowed() && again.await.unwrap().is_allowed());
}

#[tokio::test(start_paused = true)]
async fn a_full_line_refuses_at_once() {
    let (rig, patient) = (rig(), charge("1/s").wait(seconds(60)));
    assert_eq!(rig.passed(patient, 1), 1);
    let mut line = Vec::new();
    for _ in 0..1001 {
        line.push(arrive(&rig, vec![patient]).await);
    }
    assert_eq!(line.iter().position(JoinHandle::is_finished), Some(1000));
    assert!(!line.pop().unwrap().await.unwrap().is_allowed());
}

#[tokio::test(start_paused = true)]
async fn a_freed_slot_goes_at_once_to_the_first_in_line() {
    let (rig, slot) = (rig(), charge("1 concurrent").wait(seconds(5)));
    let held = rig.take(slot);
    let waiting = arrive(&rig, vec![slot]).await;
    sleep(Duration::from_millis(1234)).await;
    let freed = Instant::now();
    drop(held);
    let next = waiting.await.unwrap();
    assert_eq!((next.is_allowed(), remaining(&next), freed.elapsed()), (true, 0, Duration::ZERO));
}
