//! Lends a plugin the store through which the processes of a job find each other.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use ferrule_core::{Error, KeyValueStore, Result, catch_panic};

use crate::abi;
use crate::event::to_plugin;

/// What the callbacks' `user_arg` points to.
pub type Store = Arc<dyn KeyValueStore>;

/// Sets the callbacks of a new client, which `store` must outlive.
pub fn lend(store: &Store, args: &mut abi::ClientCreateArgs) {
    let address: *mut c_void = std::ptr::from_ref(store).cast_mut().cast();
    (args.kv_get_callback, args.kv_get_user_arg) = (Some(get as _), address);
    (args.kv_put_callback, args.kv_put_user_arg) = (Some(put as _), address);
    (args.kv_try_get_callback, args.kv_try_get_user_arg) = (Some(try_get as _), address);
}

/// Gives a value to the plugin. Its deleter is not told the length, so this is C's memory.
fn hand_over(value: &[u8]) -> Result<(*mut u8, usize, abi::Deleter<u8>)> {
    unsafe extern "C" fn free(value: *mut u8) {
        // SAFETY: `malloc` gave it, and the plugin frees it once.
        unsafe { libc::free(value.cast()) }
    }
    // SAFETY: the copy has room for the value, and for a terminator that some plugins look for.
    unsafe {
        let copy = libc::calloc(value.len() + 1, 1).cast::<u8>();
        if copy.is_null() {
            return Err(Error::resource_exhausted("there is no memory for the store's value"));
        }
        copy.copy_from_nonoverlapping(value.as_ptr(), value.len());
        Ok((copy, value.len(), Some(free)))
    }
}

unsafe extern "C" fn get(args: *mut abi::KeyValueGetCallbackArgs) -> *mut abi::Error {
    // SAFETY: the plugin passes whole arguments, with the address that `lend` gave.
    unsafe {
        let args = &mut *args;
        let (store, key) = (&*args.user_arg.cast::<Store>(), abi::text(args.key, args.key_size));
        // An endless wait comes as the largest number, or has overflowed to a negative one.
        let timeout = Duration::from_millis(u64::from(args.timeout_in_ms as u32));
        let found = catch_panic(|| hand_over(&store.get(&key, timeout)?));
        let outcome =
            found.map(|it| (args.value, args.value_size, args.value_deleter_callback) = it);
        to_plugin(outcome, args.callback_error)
    }
}

unsafe extern "C" fn try_get(args: *mut abi::KeyValueTryGetCallbackArgs) -> *mut abi::Error {
    // SAFETY: as for `get`.
    unsafe {
        let args = &mut *args;
        let (store, key) = (&*args.user_arg.cast::<Store>(), abi::text(args.key, args.key_size));
        let missing = || Error::not_found(format!("the store has no key {key}"));
        let found = catch_panic(|| hand_over(&store.try_get(&key)?.ok_or_else(missing)?));
        let outcome =
            found.map(|it| (args.value, args.value_size, args.value_deleter_callback) = it);
        to_plugin(outcome, args.callback_error)
    }
}

unsafe extern "C" fn put(args: *mut abi::KeyValuePutCallbackArgs) -> *mut abi::Error {
    // SAFETY: as for `get`.
    unsafe {
        let args = &*args;
        let (store, key) = (&*args.user_arg.cast::<Store>(), abi::text(args.key, args.key_size));
        let outcome = catch_panic(|| store.set(&key, abi::slice(args.value, args.value_size)));
        to_plugin(outcome, args.callback_error)
    }
}
