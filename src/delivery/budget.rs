//! One bound on the bytes of requests being read and of replies being written.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

pub const BODY_BYTES_MAX: usize = 8 << 20;
const LIMIT_MIN: usize = 32 << 20;
/// A body this small is not counted, so that an ack or a receive always gets through.
const UNCOUNTED_BYTES: usize = 64 << 10;

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    freed: Notify,
}

pub enum Unread {
    TooLarge,
    Overloaded,
    CutShort,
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

    /// Reads a whole body of at most `most` bytes. It counts for as long as it is kept.
    pub async fn read(
        self: &Arc<Self>,
        body: &mut (impl Body<Data = Bytes> + Unpin),
        most: usize,
    ) -> Result<Bytes, Unread> {
        let mut share = self.share();
        let mut admit = |bytes| match bytes <= most {
            true if share.try_grow_to(bytes) => Ok(bytes),
            true => Err(Unread::Overloaded),
            false => Err(Unread::TooLarge),
        };
        let announced = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
        let mut whole = Vec::with_capacity(admit(announced)?);
        while let Some(frame) = body.frame().await {
            let data = frame
                .map_err(|_| Unread::CutShort)?
                .into_data()
                .unwrap_or_default();
            admit(whole.len() + data.len())?;
            whole.extend_from_slice(&data);
        }
        Ok(share.attach(whole, ()))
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
    fn try_grow_to(&mut self, bytes: usize) -> bool {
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
