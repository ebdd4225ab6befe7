//! `usage_path`

use super::{Instance, column};
use crate::support::{Stipend, Upstream, mistake};

const CONFIG: &str = "
    usage_path = '/rate-limit'
    users.list = [{ id = '7', token = 'a' }, { id = '8', token = 'b' }]
    rule = [
        { name = 'api', limit = '2/day', anonymous = '1/day' },
        { name = 'exports', limit = '5/day', only = 'POST /exports' },
        { name = 'trial', limit = '1/day', shadow = true },
        { name = 'all', by = 'global', limit = '100/day' },
    ]
";

#[test]
fn callers_read_their_own_limits_for_free_and_nobody_elses() {
    let upstream = Upstream::start();
    let server = Stipend::in_front_of(&upstream, CONFIG);
    assert_eq!(server.get("/").bearer("a").passed(3), 2);

    for _ in 0..3 {
        let own = server.get("/rate-limit").bearer("a").send();
        assert_eq!(own.header("cache-control"), Some("no-store"));
        assert_eq!(column(&own.json()["limits"], "rule"), ["api", "exports"]);
        assert_eq!(column(&own.json()["limits"], "remaining"), [0, 5]);
        assert!(own.json()["limits"][0]["retry_after"].as_u64().unwrap() > 0);

        let other = server.get("/rate-limit?user=7").bearer("b").send().json();
        assert_eq!(column(&other["limits"], "remaining"), [2, 5]);
        assert_eq!(column(&server.get("/rate-limit").send().json()["limits"], "limit"), [1, 5]);
    }
    assert_eq!(server.call("POST", "/rate-limit").bearer("b").status(), 405);
    assert_eq!(server.call("OPTIONS", "/rate-limit").status(), 200);
    assert_eq!(upstream.seen().len(), 2);
    assert!(mistake("usage_path = 'usage'\nrule.limit = '1/s'").contains("as in `/rate-limit`"));
}

#[test]
fn callers_see_their_override_and_not_its_note() {
    let instance = Instance::start(CONFIG);
    instance.user(&["set", "7", "--rule", "api", "--limit", "9/day", "--note", "tiresome"]);
    let own = instance.get("/rate-limit").bearer("a").send();
    assert_eq!(own.json()["limits"][0]["limit"], 9);
    assert!(!own.body.contains("tiresome"));
}
