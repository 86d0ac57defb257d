//! The caller's key-value callbacks, through which the processes of a job find each other.

use std::time::Duration;

use abi::{Function, Versioned};
use ferrule::{Code, Error, KeyValueStore, Result};

use crate::abi;
use crate::error::{callback_error, take_outcome};
use crate::event::UserData;

pub struct Store {
    get: (Function<abi::KeyValueGetCallbackArgs>, UserData),
    put: (Function<abi::KeyValuePutCallbackArgs>, UserData),
    /// Old callers have none.
    try_get: Option<(Function<abi::KeyValueTryGetCallbackArgs>, UserData)>,
}

impl Store {
    /// # Safety
    /// The callbacks must be as the API says, for as long as the store is used.
    pub unsafe fn new(args: &abi::ClientCreateArgs) -> Result<Self> {
        let (get, put) = args.kv_get_callback.zip(args.kv_put_callback).ok_or_else(|| {
            Error::invalid_argument("a client of several nodes needs the key-value callbacks")
        })?;
        Ok(Self {
            get: (get, UserData(args.kv_get_user_arg)),
            put: (put, UserData(args.kv_put_user_arg)),
            try_get: args.kv_try_get_callback.zip(Some(UserData(args.kv_try_get_user_arg))),
        })
    }
}

/// Copies and frees the value that a callback gave.
unsafe fn take_value(value: *mut u8, size: usize, deleter: abi::Deleter<u8>) -> Vec<u8> {
    // SAFETY: the value is ours until it goes to its deleter.
    unsafe {
        let copy = abi::slice(value, size).to_vec();
        deleter.inspect(|delete| delete(value));
        copy
    }
}

impl KeyValueStore for Store {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        let (put, data) = self.put;
        let mut args = abi::KeyValuePutCallbackArgs {
            key: key.as_ptr(),
            key_size: key.len(),
            value: value.as_ptr(),
            value_size: value.len(),
            callback_error: callback_error(),
            user_arg: data.get(),
            ..Versioned::new()
        };
        // SAFETY: the promise to `new`.
        unsafe { take_outcome(put(&mut args)) }
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        let (get, data) = self.get;
        let mut args = abi::KeyValueGetCallbackArgs {
            key: key.as_ptr(),
            key_size: key.len(),
            timeout_in_ms: timeout.as_millis().try_into().unwrap_or(i32::MAX),
            callback_error: callback_error(),
            user_arg: data.get(),
            ..Versioned::new()
        };
        // SAFETY: the promise to `new`.
        unsafe {
            take_outcome(get(&mut args))?;
            Ok(take_value(args.value, args.value_size, args.value_deleter_callback))
        }
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let (value, absent) = match self.try_get {
            None => (self.get(key, Duration::from_millis(10)), Code::DeadlineExceeded),
            Some((try_get, data)) => {
                let mut args = abi::KeyValueTryGetCallbackArgs {
                    key: key.as_ptr(),
                    key_size: key.len(),
                    callback_error: callback_error(),
                    user_arg: data.get(),
                    ..Versioned::new()
                };
                // SAFETY: the promise to `new`.
                let value = unsafe {
                    take_outcome(try_get(&mut args)).map(|()| {
                        take_value(args.value, args.value_size, args.value_deleter_callback)
                    })
                };
                (value, Code::NotFound)
            }
        };
        match value {
            Err(error) if error.code() == absent => Ok(None),
            value => value.map(Some),
        }
    }
}
