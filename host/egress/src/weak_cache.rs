//! Values that are shared by key for as long as somebody uses them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub struct WeakCache<T: ?Sized>(Mutex<HashMap<String, Weak<T>>>);

impl<T: ?Sized> Default for WeakCache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: ?Sized> WeakCache<T> {
    pub fn get_or_try<E>(&self, key: &str, make: impl FnOnce() -> Result<Arc<T>, E>) -> Result<Arc<T>, E> {
        let mut entries = self.0.lock();
        if let Some(value) = entries.get(key).and_then(Weak::upgrade) {
            return Ok(value);
        }
        let value = make()?;
        entries.retain(|_, entry| entry.strong_count() > 0);
        entries.insert(key.to_owned(), Arc::downgrade(&value));
        Ok(value)
    }
}

impl<T: Default> WeakCache<T> {
    pub fn get(&self, key: &str) -> Arc<T> {
        let Ok(value) = self.get_or_try(key, || Ok::<_, Infallible>(Arc::default()));
        value
    }
}
