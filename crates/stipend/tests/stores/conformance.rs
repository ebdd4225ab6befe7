use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use stipend::store::conformance::Suite;
use stipend::{AllowanceStorage, BoxError, Key, Limiter, SavedAllowance};

use crate::map::Map;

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

#[derive(Clone, Default)]
struct Users(Arc<Mutex<HashMap<String, SavedAllowance>>>);

impl AllowanceStorage for Users {
    async fn load_allowance(&self, key: Key<'_>) -> Result<Option<SavedAllowance>, BoxError> {
        let loaded = self.0.lock().unwrap().get(key.id()).copied();
        // Lets the other limiter get in between.
        tokio::task::yield_now().await;
        Ok(loaded)
    }

    async fn save_allowance(
        &self,
        key: Key<'_>,
        loaded: Option<SavedAllowance>,
        new: SavedAllowance,
    ) -> Result<bool, BoxError> {
        let mut users = self.0.lock().unwrap();
        let is_unchanged = users.get(key.id()).copied() == loaded;
        if is_unchanged {
            users.insert(key.id().to_owned(), new);
        }
        Ok(is_unchanged)
    }
}

#[tokio::test]
async fn the_applications_storage_conforms_within_its_bound() {
    let users = Users::default();
    let suite = Suite::new(|builder| builder.allowance_storage(users.clone()).build());
    suite.run_two_columns("default").await;
}
