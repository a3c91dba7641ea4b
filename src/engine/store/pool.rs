//! A slab that hands out its lowest free index, and gives empty pages back.
//!
//! Records read together then lie side by side however their predecessors were settled, so the
//! processor prefetches them. With the usual free list, each insert waits for a cache miss.

use std::marker::PhantomData;

use crate::engine::ids::Index;

const PAGE: usize = u64::BITS as usize;

pub struct Pool<I, T> {
    pages: Vec<Option<Box<[Option<T>; PAGE]>>>,
    /// For each page, a set bit for each free entry.
    free: Vec<u64>,
    /// No page before this one has a free entry.
    first_free_page: usize,
    len: usize,
    index: PhantomData<I>,
}

impl<I: Index, T> Pool<I, T> {
    pub fn new() -> Self {
        Self {
            pages: Vec::new(),
            free: Vec::new(),
            first_free_page: 0,
            len: 0,
            index: PhantomData,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn get(&self, id: I) -> Option<&T> {
        let index = id.to_usize();
        self.pages.get(index / PAGE)?.as_ref()?[index % PAGE].as_ref()
    }

    #[inline]
    pub fn insert(&mut self, value: T) -> I {
        while self.free.get(self.first_free_page) == Some(&0) {
            self.first_free_page += 1;
        }
        let page = self.first_free_page;
        if page == self.pages.len() {
            self.free.push(u64::MAX);
            self.pages.push(None);
        }
        let place = self.free[page].trailing_zeros() as usize;
        self.free[page] &= !(1 << place);
        self.len += 1;
        let entries = self.pages[page].get_or_insert_with(|| Box::new([const { None }; PAGE]));
        // The entry is empty, and dropping it would mean reading it.
        std::mem::forget(entries[place].replace(value));
        I::from_usize(page * PAGE + place)
    }

    #[inline]
    pub fn remove(&mut self, id: I) -> T {
        let index = id.to_usize();
        self.free[index / PAGE] |= 1 << (index % PAGE);
        self.first_free_page = self.first_free_page.min(index / PAGE);
        self.len -= 1;
        self.entry(id).take().expect("an occupied entry")
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        let used = (0..self.pages.len()).filter(|&page| self.free[page] != u64::MAX);
        used.flat_map(move |page| {
            let entries = self.pages[page].iter().flat_map(|page| page.iter());
            let indexed = entries.zip(page * PAGE..);
            indexed.filter_map(|(entry, index)| Some((I::from_usize(index), entry.as_ref()?)))
        })
    }

    /// Without this, memory would follow the number of partitions times their peaks.
    pub fn trim(&mut self) {
        for (page, _) in (self.pages.iter_mut().zip(&self.free)).filter(|it| *it.1 == u64::MAX) {
            *page = None;
        }
    }

    #[inline]
    fn entry(&mut self, id: I) -> &mut Option<T> {
        let index = id.to_usize();
        &mut self.pages[index / PAGE].as_mut().expect("a page in use")[index % PAGE]
    }
}

impl<I: Index, T> std::ops::Index<I> for Pool<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        self.get(id).expect("an occupied entry")
    }
}

impl<I: Index, T> std::ops::IndexMut<I> for Pool<I, T> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        self.entry(id).as_mut().expect("an occupied entry")
    }
}
