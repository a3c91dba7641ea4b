//! A slab that hands out its lowest free index.
//!
//! Records read together then lie side by side however their predecessors were settled, so the
//! processor prefetches them. With the usual free list, each insert waits for a cache miss.

use std::ops::{Index, IndexMut};

const WORD_BITS: usize = u64::BITS as usize;

pub(super) struct Pool<T> {
    entries: Vec<Option<T>>,
    /// A set bit for each free entry.
    free: Vec<u64>,
    /// No word before this one has a free entry.
    first_free_word: usize,
    len: usize,
}

impl<T> Pool<T> {
    pub fn new() -> Self {
        Self {
            entries: Vec::new(),
            free: Vec::new(),
            first_free_word: 0,
            len: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.entries.get(index)?.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.entries.get_mut(index)?.as_mut()
    }

    /// The index that the next insert will use.
    #[inline]
    pub fn vacant_key(&mut self) -> usize {
        loop {
            match self.free.get(self.first_free_word) {
                Some(0) => self.first_free_word += 1,
                Some(word) => {
                    return self.first_free_word * WORD_BITS + word.trailing_zeros() as usize;
                }
                None => {
                    self.free.push(u64::MAX);
                    self.entries
                        .resize_with(self.free.len() * WORD_BITS, || None);
                }
            }
        }
    }

    #[inline]
    pub fn insert(&mut self, value: T) -> usize {
        let index = self.vacant_key();
        self.free[index / WORD_BITS] &= !(1 << (index % WORD_BITS));
        self.len += 1;
        // The entry is empty, and dropping it would mean reading it.
        std::mem::forget(self.entries[index].replace(value));
        index
    }

    #[inline]
    pub fn remove(&mut self, index: usize) -> T {
        self.free[index / WORD_BITS] |= 1 << (index % WORD_BITS);
        self.first_free_word = self.first_free_word.min(index / WORD_BITS);
        self.len -= 1;
        self.entries[index].take().expect("an occupied entry")
    }

    pub fn retain(&mut self, mut keep: impl FnMut(usize, &T) -> bool) {
        for index in 0..self.entries.len() {
            if self.get(index).is_some_and(|value| !keep(index, value)) {
                self.remove(index);
            }
        }
    }
}

impl<T> Index<usize> for Pool<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect("an occupied entry")
    }
}

impl<T> IndexMut<usize> for Pool<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        self.get_mut(index).expect("an occupied entry")
    }
}
