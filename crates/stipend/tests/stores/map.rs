//! The plainest store, which a test can watch and disturb.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use stipend::store::{Batch, Store, StoreFuture};

#[derive(Clone, Default)]
pub struct Map(Arc<Mutex<HashMap<String, String>>>);

impl Store for Map {
    fn transact<'a>(&'a self, batch: &'a mut Batch) -> StoreFuture<'a> {
        Box::pin(async move {
            let mut map = self.0.lock().unwrap();
            let stored: Vec<_> = batch.keys().iter().map(|key| map.get(key).cloned()).collect();
            for write in batch.decide(batch.local_time(), stored) {
                match write.state {
                    Some(state) => map.insert(write.key, state),
                    None => map.remove(&write.key),
                };
            }
            Ok(())
        })
    }
}
