//! A store as the `SessionStore` of the crate tower-sessions.

use std::time::SystemTime;

use async_trait::async_trait;
use tower_sessions_core::SessionStore;
use tower_sessions_core::session::{Id, Record};
use tower_sessions_core::session_store::{Error, Result};

use super::{Store, StoreError};

impl Store<Record> {
    fn until_expiry_of(&self, record: &Record) -> Self {
        let left = SystemTime::from(record.expiry_date).duration_since(SystemTime::now());
        self.with_ttl(left.unwrap_or_default())
    }
}

/// tower-sessions logs it, and the key is a login's secret.
fn without_key(error: StoreError) -> Error {
    match error {
        StoreError::Misfit { cause, .. } => Error::Decode(cause),
        other => Error::Backend(other.to_string()),
    }
}

#[async_trait]
impl SessionStore for Store<Record> {
    async fn create(&self, record: &mut Record) -> Result<()> {
        let store = self.until_expiry_of(record);
        loop {
            let claim = |entry: &mut Option<Record>| {
                entry.is_none().then(|| *entry = Some(record.clone())).is_some()
            };
            if store.update_async(&record.id.to_string(), claim).await.map_err(without_key)? {
                return Ok(());
            }
            record.id = Id::default();
        }
    }

    async fn save(&self, record: &Record) -> Result<()> {
        let store = self.until_expiry_of(record);
        store.set_async(&record.id.to_string(), record).await.map_err(without_key)
    }

    async fn load(&self, id: &Id) -> Result<Option<Record>> {
        self.get_async(&id.to_string()).await.map_err(without_key)
    }

    async fn delete(&self, id: &Id) -> Result<()> {
        self.remove_async(&id.to_string()).await.map(drop).map_err(without_key)
    }
}
