//! The owned partitions, and whose turn it is to lend.

use std::collections::{BTreeMap, VecDeque};

use slab::Slab;

use super::Partition;
use crate::engine::ids::{Index, Ownership, PartitionIndex, ReadId, RouteId};
use crate::record::PartitionId;

pub struct Partitions {
    /// Each with whether it is in its ring, or has been taken from it for a visit.
    slab: Slab<(Partition, bool)>,
    by_id: BTreeMap<PartitionId, PartitionIndex>,
    /// For each route, those that may have something to lend, in the order of their turns.
    rings: Vec<VecDeque<PartitionIndex>>,
    serials: u32,
}

impl Partitions {
    pub fn new(routes: usize) -> Self {
        Self {
            slab: Slab::new(),
            by_id: BTreeMap::new(),
            rings: vec![VecDeque::new(); routes],
            serials: 0,
        }
    }

    pub fn next_read(&mut self) -> ReadId {
        self.serials += 1;
        ReadId(self.serials)
    }

    pub fn insert(&mut self, make: impl FnOnce(Ownership, ReadId) -> Partition) -> PartitionIndex {
        let (index, read) = (Index::from_usize(self.slab.vacant_key()), self.next_read());
        let serial = read.0;
        let partition = make(Ownership { index, serial }, read);
        self.by_id.insert(partition.id.clone(), index);
        self.slab.insert((partition, false));
        index
    }

    pub fn remove(&mut self, id: &PartitionId) -> Option<Partition> {
        let index = self.by_id.remove(id)?;
        let (partition, _) = self.slab.remove(index.to_usize());
        self.rings[partition.route.0].retain(|&other| other != index);
        Some(partition)
    }

    pub fn len(&self) -> usize {
        self.slab.len()
    }

    pub fn index_of(&self, id: &PartitionId) -> Option<PartitionIndex> {
        self.by_id.get(id).copied()
    }

    pub fn get(&self, id: &PartitionId) -> Option<&Partition> {
        self.index_of(id).map(|index| &self[index])
    }

    pub fn get_mut(&mut self, id: &PartitionId) -> Option<&mut Partition> {
        self.index_of(id).map(|index| &mut self[index])
    }

    /// The partition, while that ownership lasts.
    #[inline]
    pub fn owner(&self, ownership: Ownership) -> Option<&Partition> {
        let (partition, _) = self.slab.get(ownership.index.to_usize())?;
        (partition.ownership == ownership).then_some(partition)
    }

    #[inline]
    pub fn owner_mut(&mut self, ownership: Ownership) -> Option<&mut Partition> {
        let (partition, _) = self.slab.get_mut(ownership.index.to_usize())?;
        (partition.ownership == ownership).then_some(partition)
    }

    /// In the order of their names.
    pub fn indexes(&self) -> Vec<PartitionIndex> {
        self.by_id.values().copied().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Partition> + Clone {
        self.slab.iter().map(|(_, (partition, _))| partition)
    }

    pub fn of_route(&self, route: RouteId) -> impl Iterator<Item = &Partition> {
        self.iter()
            .filter(move |partition| partition.route == route)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Partition> {
        self.slab.iter_mut().map(|(_, (partition, _))| partition)
    }

    /// Gives the partition a turn if it has something to lend. True if it has one.
    #[inline]
    pub fn offer(&mut self, index: PartitionIndex) -> bool {
        let (partition, is_in_ring) = &mut self.slab[index.to_usize()];
        let has_ready = partition.has_ready();
        if has_ready && !std::mem::replace(is_in_ring, true) {
            self.rings[partition.route.0].push_back(index);
        }
        has_ready
    }

    pub fn turns(&self, route: RouteId) -> impl ExactSizeIterator<Item = &Partition> {
        self.rings[route.0].iter().map(|&index| &self[index])
    }

    /// Must be followed by [`Partitions::end_turn`].
    pub fn begin_turn(&mut self, route: RouteId) -> Option<PartitionIndex> {
        self.rings[route.0].pop_front()
    }

    /// A turn that was not used stays the next one.
    pub fn end_turn(&mut self, index: PartitionIndex, was_used: bool) {
        if was_used {
            self.slab[index.to_usize()].1 = false;
            self.offer(index);
        } else {
            let route = self[index].route;
            self.rings[route.0].push_front(index);
        }
    }

    pub fn ready_lanes(&self, route: RouteId) -> usize {
        let lending = self.turns(route).filter(|partition| partition.has_ready());
        lending.map(|partition| partition.lanes.ready_len()).sum()
    }
}

impl std::ops::Index<PartitionIndex> for Partitions {
    type Output = Partition;

    #[inline]
    fn index(&self, index: PartitionIndex) -> &Partition {
        &self.slab[index.to_usize()].0
    }
}

impl std::ops::IndexMut<PartitionIndex> for Partitions {
    #[inline]
    fn index_mut(&mut self, index: PartitionIndex) -> &mut Partition {
        &mut self.slab[index.to_usize()].0
    }
}
