//! Typed maps that all workers share, and that outlive them.
//!
//! Each call is written once, as a future. Its [`Caller`] decides where the back end is waited for.

mod caller;
mod error;
mod fields;
#[cfg(feature = "tower")]
mod in_task;
mod lmdb;
mod opening;
#[cfg(feature = "tower-sessions")]
mod sessions;
mod trial;
mod write_lock;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use caller::Caller;
pub use caller::as_event_loop;
pub(crate) use caller::set_event_loop;
pub use error::StoreError;
use fields::UnknownFields;
pub(crate) use opening::Stores;
pub use opening::advance_store_clock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tine_shared::store::{PATIENCE, Write, WriteKind, Written};
use tine_shared::{Moment, record};

use crate::{State, Worker};

/// In bytes. With LMDB's prefixes, a name and a key together have to stay within its 511.
const NAME_LIMIT: usize = 64;
const KEY_LIMIT: usize = 400;
const VALUE_LIMIT: usize = 1 << 20;
/// How long an update goes on while others keep coming first.
const RACE_LIMIT: Duration = Duration::from_secs(10);

/// A map from text to `T` that is the same for all workers, and lasts as long as the server. With `fleet` it is in
/// Redis, and the same for all hosts. Get one from [`Worker::store`].
///
/// The plain calls block, and are for set-up, tasks and handlers on the thread pool. On an event loop they fail:
/// use `offload` there, or with the feature `tower` the calls that end in `_async`.
///
/// A key has up to 400 bytes, and a value up to 1 MiB as CBOR.
pub struct Store<T> {
    worker: Worker,
    name: Arc<str>,
    time_to_live: Option<Duration>,
    values: PhantomData<fn() -> T>,
}

/// What [`Store::list`] gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StorePage<T> {
    /// Up to 256 keys with their values, in the order of the keys' bytes.
    pub entries: Vec<(String, T)>,
    /// Set if more may follow, even if this page is empty. Pass it as `after` to get them.
    pub next: Option<String>,
}

impl Worker {
    /// The [`Store`] of this name, of up to 64 bytes. Open it during set-up, so that a reload can check that its
    /// values fit `T`.
    pub fn store<T: Serialize + DeserializeOwned + 'static>(
        self,
        name: &str,
    ) -> Result<Store<T>, StoreError> {
        require_within("name", name.len(), NAME_LIMIT)?;
        self.note_store_type::<T>(name);
        // It takes the lock, so an event loop leaves it to the first call.
        if !caller::is_event_loop() {
            self.open_backend(Moment::now() + PATIENCE)?;
        }
        Ok(Store { worker: self, name: name.into(), time_to_live: None, values: PhantomData })
    }
}

fn require_within(part: &'static str, length: usize, limit: usize) -> Result<(), StoreError> {
    if length <= limit { Ok(()) } else { Err(StoreError::TooLarge { part, length, limit }) }
}

/// The name's length comes first, so that no name and key can be mistaken for another two.
fn full_key(name: &str, key: &str) -> Vec<u8> {
    [&[name.len() as u8], name.as_bytes(), key.as_bytes()].concat()
}

impl<T: Serialize + DeserializeOwned> Store<T> {
    /// The same store, in which what is [`set`](Self::set) expires after this time, and so does what an
    /// [`update`](Self::update) creates.
    #[must_use]
    pub fn with_ttl(&self, time_to_live: Duration) -> Self {
        Self { time_to_live: Some(time_to_live), ..self.clone() }
    }

    /// The value of `key`, if it has one.
    pub fn get(&self, key: &str) -> Result<Option<T>, StoreError> {
        Caller::block_on("get", self.get_for(Caller::Thread, key))
    }

    /// Replaces all that `key` had, its expiry too.
    pub fn set(&self, key: &str, value: &T) -> Result<(), StoreError> {
        Caller::block_on("set", self.set_for(Caller::Thread, key, self.encode(key, value)))
    }

    /// Returns whether there was such an entry.
    pub fn remove(&self, key: &str) -> Result<bool, StoreError> {
        Caller::block_on("remove", self.remove_for(Caller::Thread, key))
    }

    /// Changes an entry atomically, and returns what `change` does. `None` stands for no entry, both ways.
    ///
    /// If another write comes between, `change` runs again on the new value, so it should do nothing else.
    /// An entry keeps its expiry, and the top-level fields that `T` does not know.
    pub fn update<R>(
        &self,
        key: &str,
        change: impl FnMut(&mut Option<T>) -> R,
    ) -> Result<R, StoreError> {
        Caller::block_on("update", self.update_for(Caller::Thread, key, change))
    }

    /// The entries whose keys begin with `prefix`: the first page, or the one `after` a key.
    pub fn list(&self, prefix: &str, after: Option<&str>) -> Result<StorePage<T>, StoreError> {
        Caller::block_on("list", self.list_for(Caller::Thread, prefix, after))
    }

    async fn get_for(&self, caller: Caller, key: &str) -> Result<Option<T>, StoreError> {
        self.fetch(caller, key).await?.map(|stored| self.decode(key, &stored)).transpose()
    }

    async fn set_for(
        &self,
        caller: Caller,
        key: &str,
        value: Result<Vec<u8>, StoreError>,
    ) -> Result<(), StoreError> {
        self.write(caller, key, Some(value?), WriteKind::Replace).await.map(drop)
    }

    async fn remove_for(&self, caller: Caller, key: &str) -> Result<bool, StoreError> {
        let written = self.write(caller, key, None, WriteKind::Replace).await?;
        Ok(written == Written::Done { had_entry: true })
    }

    async fn update_for<R>(
        &self,
        caller: Caller,
        key: &str,
        mut change: impl FnMut(&mut Option<T>) -> R,
    ) -> Result<R, StoreError> {
        let (until, mut losses) = (Moment::now() + RACE_LIMIT, 0);
        while Moment::now() < until {
            let stored = self.fetch(caller, key).await?;
            let (changed, outcome) = self.apply(key, stored.as_ref(), &mut change)?;
            let seen = stored.map(|stored| stored.0);
            if changed == seen
                || self.write(caller, key, changed, WriteKind::Swap(seen)).await?
                    != Written::Conflict
            {
                return Ok(outcome);
            }
            caller.back_off(losses).await;
            losses += 1;
        }
        Err(StoreError::Unavailable(format!(
            "other writes to the key {key:?} of {:?} have come first for {RACE_LIMIT:?}",
            self.name
        )))
    }

    /// What `change` makes of a value, and what it returns.
    fn apply<R>(
        &self,
        key: &str,
        stored: Option<&State>,
        change: impl FnOnce(&mut Option<T>) -> R,
    ) -> Result<(Option<Vec<u8>>, R), StoreError> {
        let mut value = stored.map(|stored| self.decode(key, stored)).transpose()?;
        let unknown =
            stored.zip(value.as_ref()).map(|(stored, value)| UnknownFields::of(stored, value));
        let outcome = change(&mut value);
        let written = value.map(|value| self.encode(key, &value)).transpose()?;
        Ok((written.map(|written| unknown.unwrap_or_default().add_to(written)), outcome))
    }

    async fn list_for(
        &self,
        caller: Caller,
        prefix: &str,
        after: Option<&str>,
    ) -> Result<StorePage<T>, StoreError> {
        let prefix = self.key(prefix)?;
        let just_after =
            after.map(|key| self.key(key)).transpose()?.map(|key| [key, vec![0]].concat());
        let from = just_after.unwrap_or_default().max(prefix.clone());
        let page = caller
            .read(self.worker, move |backend, until| backend.list(&prefix, &from, until))
            .await?;
        let own = |key: &[u8]| {
            String::from_utf8_lossy(key.get(1 + self.name.len()..).unwrap_or_default()).into_owned()
        };
        let entries = page.entries.into_iter().map(|(key, value)| {
            let key = own(&key);
            self.decode(&key, &State(value)).map(|value| (key, value))
        });
        Ok(StorePage {
            entries: entries.collect::<Result<_, _>>()?,
            next: page.last.as_deref().map(own),
        })
    }

    async fn fetch(&self, caller: Caller, key: &str) -> Result<Option<State>, StoreError> {
        let key = self.key(key)?;
        Ok(caller
            .read(self.worker, move |backend, until| backend.get(&key, until))
            .await?
            .map(State))
    }

    async fn write(
        &self,
        caller: Caller,
        key: &str,
        value: Option<Vec<u8>>,
        kind: WriteKind,
    ) -> Result<Written, StoreError> {
        require_within("value", value.as_ref().map_or(0, Vec::len), VALUE_LIMIT)?;
        let write = Write { key: self.key(key)?, value, time_to_live: self.time_to_live, kind };
        match caller.run(self.worker, move |backend, until| backend.write(&write, until)).await? {
            Written::Full => Err(StoreError::Full(self.worker.settings().store_size)),
            written => Ok(written),
        }
    }

    fn key(&self, key: &str) -> Result<Vec<u8>, StoreError> {
        require_within("key", key.len(), KEY_LIMIT).map(|()| full_key(&self.name, key))
    }

    fn encode(&self, key: &str, value: &T) -> Result<Vec<u8>, StoreError> {
        record::encode(value).map_err(|error| self.misfit(key, error))
    }

    fn decode(&self, key: &str, stored: &State) -> Result<T, StoreError> {
        stored.decode().map_err(|error| self.misfit(key, error))
    }

    fn misfit(&self, key: &str, cause: impl ToString) -> StoreError {
        let (store, key) = (self.name.to_string(), key.to_owned());
        StoreError::Misfit { store, key, cause: cause.to_string() }
    }
}

impl<T> Clone for Store<T> {
    fn clone(&self) -> Self {
        Self { name: Arc::clone(&self.name), ..*self }
    }
}

impl<T> fmt::Debug for Store<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Store").field("name", &self.name).finish_non_exhaustive()
    }
}
