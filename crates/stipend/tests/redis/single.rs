use std::process::Command;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use stipend::store::RedisStore;
use stipend::{Clock, ErrorKind, Limiter, ManualClock};
use stipend_testkit::redis::Redis;
use stipend_testkit::{PATIENCE, Process, wait_until};

use crate::{builder, charge, conforms, eventually, limiter, remaining, spend};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_conforms() {
    conforms(&Redis::start(&[]).url()).await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn valkey_conforms() {
    conforms(&Redis::start_valkey(&["requirepass secret"]).url()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_batch_is_one_round_trip() {
    let server = Redis::start(&[]);
    let limiter = limiter(&server.url());
    spend(&limiter, charge("first", "10/h fixed")).await;
    let before = server.calls("evalsha");

    let ids: Vec<_> = (0..100).map(|id| id.to_string()).collect();
    let limits = ["10/h", "10/h strict", "10/h fixed", "10/month"];
    let takes = ids.iter().map(|id| limiter.take(limits.map(|limit| charge(id, limit))));
    assert!(join_all(takes).await.into_iter().all(|decision| decision.unwrap().is_allowed()));
    assert_eq!((server.calls("evalsha") - before, server.calls("eval")), (2, 1), "one a lane");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_servers_clock_decides_whatever_ours_shows() {
    let server = Redis::start(&[]);
    let in_1970 = builder(&server.url()).clock(ManualClock::new(SystemTime::UNIX_EPOCH)).build();
    let on_time = limiter(&server.url());
    let yearly = charge("alice", "10/year");

    let decision = in_1970.take(yearly).await.unwrap();
    let peek = on_time.peek(yearly).await.unwrap();
    let (theirs, ours) = (decision.allowance().unwrap(), peek.allowance().unwrap());
    assert_eq!((theirs.remaining(), ours.remaining()), (9, 9));
    assert_eq!(theirs.time() + theirs.reset_after(), ours.time() + ours.reset_after());
    assert!(theirs.time() + PATIENCE > Clock::system().now());

    let before = server.calls("evalsha");
    assert_eq!(spend(&in_1970, yearly).await, 8);
    assert_eq!(server.calls("evalsha") - before, 1, "the difference is remembered");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn state_lasts_until_the_bucket_is_full() {
    let server = Redis::start(&[]);
    let limiter = limiter(&server.url());
    let drained = limiter.take(charge("alice", "3/45s").cost(3)).await.unwrap();
    let full_at = drained.allowance().unwrap().time() + Duration::from_secs(45);
    let key = "stipend:{u:alice}:default::b45000000";
    let expiry = server.run(&format!("PEXPIRETIME {key}"));
    assert!(SystemTime::UNIX_EPOCH + Duration::from_millis(expiry) >= full_at);

    // Redis has no manual clock, so make the state and its expiry 16 seconds older instead.
    let state: String = server.run(&format!("GET {key}"));
    let (spent, written_at) = state.rsplit_once(' ').unwrap();
    let older = format!("{spent} {}", written_at.parse::<u64>().unwrap() - 16_000_000);
    let mut set = redis::cmd("SET");
    set.arg((key, older, "PXAT", expiry - 16_000)).exec(&mut server.connection()).unwrap();
    let three = join_all([(); 3].map(|()| limiter.take(charge("alice", "3/45s")))).await;
    assert_eq!(three.iter().flatten().filter(|decision| decision.is_allowed()).count(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn prefixes_and_databases_keep_limiters_apart() {
    let server = Redis::start(&[]);
    let own_client = RedisStore::from_client(redis::Client::open(server.url()).unwrap());
    let limiters = [
        limiter(&server.url()),
        limiter(&format!("{}/3", server.url())),
        limiter(&format!("{}?prefix=shop:", server.url())),
        Limiter::builder().store(own_client.prefix("blog:").unwrap()).timeout(PATIENCE).build(),
    ];
    for limiter in &limiters {
        limiter.connect().await.unwrap();
        assert_eq!(spend(limiter, charge("a b", "10/h")).await, 9);
    }
    let mut keys: Vec<String> = server.run("KEYS *");
    keys.sort();
    let expected =
        ["blog", "shop", "stipend"].map(|app| format!("{app}:{{u:a%20b}}:default::b3600000000"));
    assert_eq!(keys, expected);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn unreadable_state_fails_its_key_alone_and_stays_as_it_is() {
    let server = Redis::start(&[]);
    let key = |id| format!("stipend:{{u:{id}}}:default::b3600000000");
    let mut connection = server.connection();
    redis::cmd("SET").arg(key("newer")).arg("2 b 0 0").exec(&mut connection).unwrap();
    redis::cmd("SET").arg(key("damaged")).arg(b"1 b \xff\n").exec(&mut connection).unwrap();
    server.run::<()>(&format!("LPUSH {} item", key("list")));
    let dump = |id| server.run::<Vec<u8>>(&format!("DUMP {}", key(id)));
    let limiter = limiter(&server.url());

    for (id, problem) in [("newer", "newer version"), ("damaged", "damaged"), ("list", "damaged")] {
        let before = dump(id);
        let (bad, good) = (charge(id, "10/h"), charge("sound", "10/h"));
        let (failed, passed) = tokio::join!(limiter.take(bad), limiter.take(good));
        let error = failed.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unreadable);
        assert!(error.to_string().contains(problem), "{error}");
        assert!(passed.unwrap().is_allowed() && limiter.outage().is_none());
        assert!(limiter.reset(bad).await.is_err());
        assert_eq!(dump(id), before);
    }
}

const VICTIM_URL: &str = "STIPEND_TEST_VICTIM_URL";

/// Holds a slot and sends traffic, until it is killed.
async fn be_the_victim(url: &str) {
    let limiter = limiter(url);
    let _slot = limiter.take(charge("alice", "2 concurrent")).await.unwrap();
    let limits = ["9/h", "9/h strict", "9/month", "9 concurrent"];
    let traffic = (0..32).map(async |caller| {
        for round in 0..100_000 {
            let id = format!("{caller}-{}", round % 50);
            let _ = limiter.take(limits.map(|limit| charge(&id, limit))).await;
        }
    });
    let _ = tokio::time::timeout(PATIENCE, join_all(traffic)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_killed_process_leaves_no_slot_and_no_key_without_an_expiry() {
    if let Ok(url) = std::env::var(VICTIM_URL) {
        return be_the_victim(&url).await;
    }
    let server = Redis::start(&[]);
    let (limiter, slot) = (limiter(&server.url()), charge("alice", "2 concurrent"));
    let ours = limiter.take(slot).await.unwrap();

    let mut this_test = Command::new(std::env::current_exe().unwrap());
    this_test.args(["--ignored", "a_killed_process_leaves_no_slot"]).env(VICTIM_URL, server.url());
    let mut victim = Process::start(this_test);
    wait_until("there is traffic", || server.run::<u64>("DBSIZE") > 500);
    victim.kill();
    assert_eq!(remaining(&limiter, slot).await, 0);

    let keyspace: String = server.run("INFO keyspace");
    let figure = |name| keyspace.split_once(name).unwrap().1.split(',').next().unwrap();
    assert_eq!(figure("keys="), figure("expires="));

    eventually("the victim's slot is back", async || remaining(&limiter, slot).await > 0).await;
    assert_eq!(remaining(&limiter, slot).await, 1, "our older slot was renewed");
    drop(ours);
}
