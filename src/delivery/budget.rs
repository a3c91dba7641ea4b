//! One bound on the bytes of requests being read and of replies being written.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

const LIMIT_MIN: usize = 32 << 20;
/// A body this small is not counted, so that an ack or a receive always gets through.
const UNCOUNTED_BYTES: usize = 64 << 10;

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    freed: Notify,
}

/// One body's part of the budget, given back when it is dropped.
pub struct Share {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    /// There is room for all of the buffer to be on its way to the app at once.
    pub fn new(buffer_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            limit: LIMIT_MIN.max(buffer_bytes * 3 / 2),
            used: AtomicUsize::new(0),
            freed: Notify::new(),
        })
    }

    pub fn share(self: &Arc<Self>) -> Share {
        let budget = self.clone();
        Share { budget, bytes: 0 }
    }

    pub(super) fn has_room(&self) -> bool {
        self.used.load(Relaxed) < self.limit
    }

    pub(super) fn freed(&self) -> Notified<'_> {
        self.freed.notified()
    }
}

impl Share {
    /// Makes it `bytes` in all, unless the budget has no room for that.
    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        let Budget { limit, used, .. } = &*self.budget;
        let fits = bytes <= UNCOUNTED_BYTES || used.load(Relaxed) - self.bytes + bytes <= *limit;
        if fits {
            self.grow_to(bytes);
        }
        fits
    }

    /// The share lasts as long as the bytes, and so does `token`. It may overdraw the budget.
    pub fn attach(mut self, bytes: Vec<u8>, token: impl Send + 'static) -> Bytes {
        struct Owner<T>(Vec<u8>, T);
        impl<T> AsRef<[u8]> for Owner<T> {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        self.grow_to(bytes.capacity());
        Bytes::from_owner(Owner(bytes, (self, token)))
    }

    fn grow_to(&mut self, bytes: usize) {
        if bytes > UNCOUNTED_BYTES.max(self.bytes) {
            let before = std::mem::replace(&mut self.bytes, bytes);
            self.budget.used.fetch_add(bytes - before, Relaxed);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.bytes > 0 && self.budget.used.fetch_sub(self.bytes, Relaxed) >= self.budget.limit {
            self.budget.freed.notify_waiters();
        }
    }
}
