//! One row of the table: a workload, who runs it, and what Pillion should reach.

use crate::target::Target;
use crate::workload::Contender::{self, Bare, Baseline, Dapr, Pillion, Strimzi};
use crate::workload::{Load, Workload};

pub struct Row {
    pub name: &'static str,
    pub workload: Workload,
    pub contenders: Vec<Contender>,
    pub targets: Vec<Target>,
}

impl Row {
    /// Pillion and, where it has something to show, the bare loop.
    pub fn new(name: &'static str, workload: Workload) -> Self {
        let mut contenders = vec![Pillion];
        // The bare loop has no app to wait for.
        if matches!(workload.load, Load::Drain | Load::Paced) && workload.work.is_zero() {
            contenders.push(Bare);
        }
        Self {
            name,
            workload,
            contenders,
            targets: Vec::new(),
        }
    }

    /// Pillion by itself.
    pub fn alone(name: &'static str, workload: Workload) -> Self {
        Self {
            contenders: vec![Pillion],
            ..Self::new(name, workload)
        }
    }

    pub fn beside(mut self, peers: &[Contender]) -> Self {
        self.contenders.splice(1..1, peers.iter().copied());
        self
    }

    pub fn expect(mut self, targets: &[Target]) -> Self {
        self.targets.extend(targets);
        self
    }

    /// The baseline runs straight after Pillion, and sets a floor under the headline rates.
    pub fn with_baseline(self) -> Self {
        let row = self.beside(&[Baseline]);
        match row.name.starts_with("headline/") && row.workload.load == Load::Drain {
            true => row.expect(&[Target::Rate(0.9, Baseline)]),
            false => row,
        }
    }

    pub fn has_peer(&self) -> bool {
        self.contenders
            .iter()
            .any(|contender| matches!(contender, Baseline | Strimzi | Dapr))
    }
}
