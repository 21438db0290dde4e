//! The store's calls for async code.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Caller, Store, StoreError, StorePage};

impl<T: Serialize + DeserializeOwned> Store<T> {
    /// Like [`get`](Self::get).
    pub async fn get_async(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.get_for(Caller::Task, key).await
    }

    /// Like [`set`](Self::set). Once this or another write has been polled, dropping it may not keep it from being made.
    pub async fn set_async(&self, key: &str, value: &T) -> Result<(), StoreError> {
        self.set_for(Caller::Task, key, self.encode(key, value)).await
    }

    /// Like [`remove`](Self::remove).
    pub async fn remove_async(&self, key: &str) -> Result<bool, StoreError> {
        self.remove_for(Caller::Task, key).await
    }

    /// Like [`update`](Self::update). `change` runs in the calling task, so it may borrow.
    pub async fn update_async<R>(
        &self,
        key: &str,
        change: impl FnMut(&mut Option<T>) -> R,
    ) -> Result<R, StoreError> {
        self.update_for(Caller::Task, key, change).await
    }

    /// Like [`list`](Self::list).
    pub async fn list_async(
        &self,
        prefix: &str,
        after: Option<&str>,
    ) -> Result<StorePage<T>, StoreError> {
        self.list_for(Caller::Task, prefix, after).await
    }
}
