//! Keys and values.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use ferrule_core::{Error, Result};
use ferrule_proto::Response;
use ferrule_proto::ferrule::journal::record::Change;
use ferrule_proto::xla::coordination::{
    GetKeyValueDirResponse, GetKeyValueResponse, IncrementKeyValueResponse, KeyValueEntry,
    TryGetKeyValueResponse,
};

use super::waiters::{Topic, Waiter};
use super::{Call, Coordinator, Handled, NodeId};
use crate::refusal::quote;

const MAX_KEY_BYTES: usize = 16 << 10;
/// What an entry costs beside its key and value.
const ENTRY_BYTES: usize = 96;
/// Smaller values are copied, or each would keep a whole receive buffer alive.
const SHARE_FROM_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Store {
    pub entries: BTreeMap<String, Bytes>,
    pub bytes: usize,
}

impl Store {
    pub fn put(&mut self, KeyValueEntry { key, mut value }: KeyValueEntry) {
        if value.len() < SHARE_FROM_BYTES {
            value = Bytes::copy_from_slice(&value);
        }
        self.bytes = self.bytes_with(&key, &value);
        self.entries.insert(key, value);
    }

    pub fn delete(&mut self, key: &str) {
        self.bytes -= self.entries.remove(key).map_or(0, |value| cost(key, &value));
        for (key, value) in self.entries.extract_if(below(key), |_, _| true) {
            self.bytes -= cost(&key, &value);
        }
    }

    fn bytes_with(&self, key: &str, value: &[u8]) -> usize {
        self.bytes + cost(key, value) - self.entries.get(key).map_or(0, |old| cost(key, old))
    }
}

fn cost(key: &str, value: &[u8]) -> usize {
    ENTRY_BYTES + key.len() + value.len()
}

/// The keys that start with `key/`: `0` is the character after `/`.
fn below(key: &str) -> Range<String> {
    format!("{key}/")..format!("{key}0")
}

/// Drops empty parts between slashes, and all from a NUL on, as jaxlib's service does.
fn normalize(key: &str) -> Result<String> {
    if key.len() > MAX_KEY_BYTES {
        let text = format!("a key has {} bytes, over the limit of {MAX_KEY_BYTES}", key.len());
        return Err(Error::resource_exhausted(text));
    }
    let key = key.split('\0').next().unwrap_or_default();
    Ok(key.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"))
}

impl Coordinator {
    pub(super) fn insert(&mut self, entry: KeyValueEntry, overwrite: bool) -> Result<Response> {
        let key = normalize(&entry.key)?;
        if !overwrite && self.store.entries.contains_key(&key) {
            return Err(Error::already_exists(format!("key {} already exists", quote(&key))));
        }
        self.put(key, entry.value)?;
        Ok(Response::InsertKeyValue(Default::default()))
    }

    pub(super) fn increment(&mut self, sent: String, by: i64) -> Result<Response> {
        let key = normalize(&sent)?;
        let parse = |text: &Bytes| str::from_utf8(text.trim_ascii()).ok()?.parse::<i64>().ok();
        let old = self.store.entries.get(&key).map_or(Some(0), parse).ok_or_else(|| {
            Error::failed_precondition(format!("key {} does not hold an integer", quote(&key)))
        })?;
        let sum = old.checked_add(by).ok_or_else(|| {
            let key = quote(&key);
            Error::out_of_range(format!("key {key}: {old} + {by} does not fit in 64 bits"))
        })?;
        let value = Bytes::from(sum.to_string());
        self.put(key, value.clone())?;
        Ok(IncrementKeyValueResponse { kv: Some(KeyValueEntry { key: sent, value }) }.into())
    }

    fn put(&mut self, key: String, value: Bytes) -> Result<()> {
        let (size, limit) = (value.len(), self.config.max_value_bytes);
        if size > limit {
            return Err(Error::resource_exhausted(format!(
                "the value of key {} has {size} bytes, over the limit of {limit}",
                quote(&key)
            )));
        }
        let (total, limit) = (self.store.bytes_with(&key, &value), self.config.max_store_bytes);
        if total > limit && total > self.store.bytes {
            return Err(Error::resource_exhausted(format!(
                "key {} would bring the store to {total} bytes, over the limit of {limit}; \
                 delete the keys that are no longer needed",
                quote(&key)
            )));
        }
        for call in self.waiters.of_topic(&Topic::Key(key.as_str().into())) {
            if let Some((_, waiter)) = self.unpark(call) {
                let kv = Some(KeyValueEntry { key: waiter.key, value: value.clone() });
                self.output.replies.push((call, Ok(GetKeyValueResponse { kv }.into())));
            }
        }
        self.commit(Change::Put(KeyValueEntry { key, value }));
        Ok(())
    }

    pub(super) fn delete(&mut self, key: &str) -> Result<Response> {
        self.commit(Change::Delete(normalize(key)?));
        Ok(Response::DeleteKeyValue(Default::default()))
    }

    pub(super) fn get(&mut self, call: Call, node: Option<NodeId>, sent: String) -> Handled {
        let key = normalize(&sent)?;
        let Some(value) = self.store.entries.get(&key).cloned() else {
            let waiter = Waiter { node, key: sent, ..Waiter::default() };
            return self.park(call, Topic::Key(key.into()), waiter);
        };
        Ok(Some(GetKeyValueResponse { kv: Some(KeyValueEntry { key: sent, value }) }.into()))
    }

    pub(super) fn try_get(&self, key: String) -> Handled {
        let Some(value) = self.store.entries.get(&normalize(&key)?).cloned() else {
            return Err(Error::not_found(format!("key {} does not exist", quote(&key))).into());
        };
        Ok(Some(TryGetKeyValueResponse { kv: Some(KeyValueEntry { key, value }) }.into()))
    }

    pub(super) fn list(&self, directory: &str) -> Handled {
        let entries = self.store.entries.range(below(&normalize(directory)?));
        let kv =
            entries.map(|(key, value)| KeyValueEntry { key: key.clone(), value: value.clone() });
        Ok(Some(GetKeyValueDirResponse { directory_key: String::new(), kv: kv.collect() }.into()))
    }
}
