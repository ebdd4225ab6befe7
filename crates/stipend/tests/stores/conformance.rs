use stipend::Limiter;
use stipend::store::conformance::Suite;

use crate::map::Map;
use crate::users::Users;

#[tokio::test]
async fn memory_conforms() {
    let limiter = Limiter::new();
    let suite = Suite::new(|_| limiter.clone());
    suite.run().await;
    suite.run_records().await;
    suite.run_two_columns("api").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_map_conforms() {
    let map = Map::default();
    Suite::new(|builder| builder.store(map.clone()).build()).run().await;
}

#[tokio::test]
async fn the_applications_storage_conforms_within_its_bound() {
    let users = Users::default();
    let suite = Suite::new(|builder| builder.allowance_storage(users.clone()).build());
    suite.run_two_columns("default").await;
}
