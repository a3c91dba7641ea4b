//! `header` and `matches`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use cel::common::ast::{Expr, LiteralValue};
use cel::extractors::This;
use cel::parser::Macro;
use cel::{Context, Env, ExecutionError, IdedExpr};
use regex_lite::{Regex, RegexBuilder};

use crate::plumbing::lock;

/// `header("a")` becomes the variable `#a`, which nobody can write. A function sees no record.
pub const HEADER_MARK: char = '#';
/// Patterns may come from the records themselves.
const PATTERNS_KEPT: usize = 32;
const PATTERN_BYTES_MAX: usize = 128 << 10;

pub fn add_macros(env: &mut Env) {
    let header = Macro::global("header", 1, |helper, _, arguments| {
        let remedy = "header takes a name in quotes";
        let name =
            literal(&arguments[0]).ok_or_else(|| helper.new_error(arguments[0].id, remedy))?;
        Ok(Some(
            helper.next_expr(Expr::Ident(format!("{HEADER_MARK}{name}"))),
        ))
    });
    // It only checks the pattern, and leaves the call as it is.
    let matches = Macro::receiver("matches", 1, |helper, _, arguments| {
        match literal(&arguments[0]).map(compile) {
            Some(Err(cause)) => {
                Err(helper.new_error(arguments[0].id, format!("a bad pattern: {cause}")))
            }
            _ => Ok(None),
        }
    });
    for addition in [header, matches] {
        env.add_macro(addition).expect("CEL has no such macro");
    }
}

/// The library's own compiles the pattern again for each record.
pub fn add_matches(context: &mut Context<'_, '_>) {
    let compiled = Mutex::new(BTreeMap::<Arc<String>, Regex>::new());
    let matches = move |This(text): This<Arc<String>>, pattern: Arc<String>| {
        let mut compiled = lock(&compiled);
        if !compiled.contains_key(&pattern) {
            if compiled.len() == PATTERNS_KEPT {
                compiled.clear();
            }
            let regex =
                compile(&pattern).map_err(|it| ExecutionError::function_error("matches", it));
            compiled.insert(pattern.clone(), regex?);
        }
        Ok::<_, ExecutionError>(compiled[&pattern].is_match(&text))
    };
    (context.add_function("matches", matches)).expect("the library's own is left out of the build");
}

fn compile(pattern: &str) -> Result<Regex, regex_lite::Error> {
    RegexBuilder::new(pattern)
        .size_limit(PATTERN_BYTES_MAX)
        .build()
}

fn literal(argument: &IdedExpr) -> Option<&str> {
    match &argument.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}
