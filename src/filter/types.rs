//! Comparisons that can never hold. To CEL `"5" == 5` is just false, and a filter that is always
//! false passes over every record without a word.

use cel::IdedExpr;
use cel::common::ast::{Expr, LiteralValue, operators as op};

use super::VARIABLES;
use super::functions::HEADER_MARK;
use super::uses::children;

const COMPARISONS: [&str; 6] = [
    op::EQUALS,
    op::NOT_EQUALS,
    op::LESS,
    op::LESS_EQUALS,
    op::GREATER,
    op::GREATER_EQUALS,
];

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Text,
    Number,
    Boolean,
}

/// `texts` names those of `key` and `value` whose format gives a string.
pub fn check(expression: &IdedExpr, texts: &[&str]) -> Result<(), String> {
    if type_of(&expression.expr, texts).is_some_and(|it| it != Type::Boolean) {
        return Err("must give true or false; compare it with something".into());
    }
    let mut pending = vec![&expression.expr];
    while let Some(expr) = pending.pop() {
        match expr {
            // Its variable hides one of ours.
            Expr::Comprehension(it) if VARIABLES.contains(&&*it.iter_var) => continue,
            Expr::Call(call) if let [left, right] = &call.args[..] => {
                let others = match &right.expr {
                    Expr::List(list) if call.func_name == op::IN => &list.elements[..],
                    _ if COMPARISONS.contains(&&*call.func_name) => &call.args[1..],
                    _ => &[],
                };
                let mut types = others.iter().filter_map(|it| type_of(&it.expr, texts));
                if let Some(own) = type_of(&left.expr, texts)
                    && let Some(other) = types.find(|it| *it != own)
                {
                    return Err(format!(
                        "compares {} with {}, which never holds; a header is text, so add or remove quotes, or convert with int() or string()",
                        own.name(),
                        other.name()
                    ));
                }
            }
            _ => {}
        }
        pending.extend(children(expr).into_iter().map(|it| &it.expr));
    }
    Ok(())
}

/// `None` where only a record can tell.
fn type_of(expr: &Expr, texts: &[&str]) -> Option<Type> {
    Some(match expr {
        Expr::Literal(LiteralValue::String(_)) => Type::Text,
        Expr::Literal(LiteralValue::Boolean(_)) => Type::Boolean,
        Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_)) => {
            Type::Number
        }
        Expr::Ident(name) => match &**name {
            "partition" | "timestamp" => Type::Number,
            _ if name == "topic" || name.starts_with(HEADER_MARK) => Type::Text,
            _ => texts.contains(&&**name).then_some(Type::Text)?,
        },
        Expr::Call(call) => match &*call.func_name {
            "string" => Type::Text,
            "int" | "uint" | "double" | "size" => Type::Number,
            op::SUBSTRACT | op::MULTIPLY | op::DIVIDE | op::MODULO | op::NEGATE => Type::Number,
            op::ADD => (call.args.iter()).find_map(|it| type_of(&it.expr, texts))?,
            _ => return None,
        },
        _ => return None,
    })
}

impl Type {
    fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Number => "a number",
            Self::Boolean => "true or false",
        }
    }
}
