//! How an expression uses a variable, so that no more of a record is parsed than it reads.

use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr};

#[derive(Default)]
pub struct Uses {
    /// As in `value.amount`.
    pub members: BTreeSet<String>,
    /// As in `size(value)`.
    is_used_whole: bool,
}

impl Uses {
    pub fn of(variable: &str, expression: &IdedExpr) -> Self {
        let is_it =
            |it: &Expr| matches!(it, Expr::Ident(name) if name.trim_start_matches('.') == variable);
        let (mut uses, mut pending) = (Self::default(), vec![expression]);
        while let Some(IdedExpr { expr, .. }) = pending.pop() {
            match expr {
                Expr::Select(select) if is_it(&select.operand.expr) => {
                    uses.members.insert(select.field.clone());
                }
                Expr::Ident(_) => uses.is_used_whole |= is_it(expr),
                Expr::Struct(_) => uses.is_used_whole = true,
                _ => pending.extend(children(expr)),
            }
        }
        uses
    }

    /// `None` if any member may be read.
    pub fn only_members(&self) -> Option<&BTreeSet<String>> {
        (!self.is_used_whole).then_some(&self.members)
    }
}

pub fn children(expr: &Expr) -> Vec<&IdedExpr> {
    match expr {
        Expr::Select(select) => vec![&select.operand],
        Expr::Call(call) => call.args.iter().chain(call.target.as_deref()).collect(),
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Comprehension(it) => vec![
            &it.iter_range,
            &it.accu_init,
            &it.loop_cond,
            &it.loop_step,
            &it.result,
        ],
        Expr::Map(map) => Vec::from_iter(map.entries.iter().flat_map(|it| match &it.expr {
            EntryExpr::MapEntry(entry) => [&entry.key, &entry.value],
            EntryExpr::StructField(field) => [&field.value; 2],
        })),
        Expr::Ident(_) | Expr::Struct(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}
