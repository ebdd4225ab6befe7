//! An application's own storage.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use stipend::{AllowanceStorage, BoxError, Key, SavedAllowance};

#[derive(Clone, Default)]
pub struct Users(pub Arc<Mutex<HashMap<String, SavedAllowance>>>);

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
