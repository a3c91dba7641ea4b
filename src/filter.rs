//! A filter's expression, in the Common Expression Language (CEL).

mod functions;
mod json;
mod types;
mod uses;

use std::borrow::Cow;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use cel::common::types::{CelBytes, CelInt, CelNull, CelString};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, Deadline, Env, Program, RuntimeOptions, Value};

use self::functions::HEADER_MARK;
use self::uses::Uses;
use crate::plumbing::lock;
use crate::record::{Field, PartitionId, Parts};

const SOURCE_BYTES_MAX: usize = 4 << 10;
/// Parsing and evaluating both recurse.
const DEPTH_MAX: u16 = 32;
/// Steps of `all`, `exists` and the like, for one record.
const ITERATIONS_MAX: u64 = 100_000;
/// Each step may search a long list.
const LOOP_TIME_MAX: Duration = Duration::from_secs(1);
const VARIABLES: [&str; 5] = ["topic", "partition", "timestamp", "key", "value"];

pub struct Expression {
    program: Program,
    context: Context<'static, 'static>,
    /// Of the key and the value.
    uses: [Uses; 2],
}

/// A key or value as its format gives it.
pub enum Decoded<'a> {
    Text(Cow<'a, str>),
    Json(Cow<'a, [u8]>),
}

/// Gives `None` for a field that does not fit its format. It is never asked for a null one.
pub type Decode<'d, 'a> = &'d mut (dyn FnMut(Field) -> Option<Decoded<'a>> + Send);

impl Expression {
    /// The error names the mistake and where it is.
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > SOURCE_BYTES_MAX {
            return Err("is longer than 4 KiB; shorten it, as with `x in [a, b]`".into());
        }
        let mut env = Env::stdlib();
        env.set_options(RuntimeOptions::default().with_max_iterations(ITERATIONS_MAX));
        functions::add_macros(&mut env);
        let parsed = env.parser().max_recursion_depth(DEPTH_MAX).parse(source);
        let program = parsed.and_then(|_| env.compile(source)).map_err(|errors| {
            let error = &errors.errors[0];
            let (line, column) = error.pos;
            let hint = if error.msg.contains("at: '=") {
                "; compare with =="
            } else {
                ""
            };
            format!(
                "is not CEL, at line {line} column {column}: {}{hint}",
                error.msg
            )
        })?;
        check_names(&program, &env)?;
        let mut context = Context::with_env(Arc::new(env));
        functions::add_matches(&mut context);
        Ok(Self {
            uses: [Field::Key, Field::Value].map(|it| Uses::of(it.name(), program.expression())),
            program,
            context,
        })
    }

    /// Whether it takes the field for an object, as in `value.amount`.
    pub fn selects_from(&self, field: Field) -> bool {
        !self.uses[field as usize].members.is_empty()
    }

    /// Finds a comparison that can never hold, given the fields whose format is a string.
    pub fn check_types(&self, texts: impl Iterator<Item = Field>) -> Result<(), String> {
        types::check(
            self.program.expression(),
            &Vec::from_iter(texts.map(Field::name)),
        )
    }

    /// `decode` is called only for a field that the evaluation comes to.
    pub fn evaluate<'a>(
        &self,
        partition: &PartitionId,
        parts: &Parts<'a>,
        decode: Decode<'_, 'a>,
    ) -> Result<bool, Unevaluated> {
        let variables = Variables {
            partition,
            parts,
            uses: &self.uses,
            decode: Mutex::new(decode),
            fields: Default::default(),
        };
        let (deadline, mut scope) = (
            Deadline::after(LOOP_TIME_MAX),
            self.context.new_inner_scope(),
        );
        scope.set_variable_resolver(&variables);
        scope.set_interrupt(&deadline);
        match self.program.execute(&scope)? {
            Value::Bool(verdict) => Ok(verdict),
            _ => Err(Unevaluated::NotBoolean),
        }
    }
}

/// Why an expression has no verdict on a record. It quotes nothing of the record.
#[derive(Debug, thiserror::Error)]
pub enum Unevaluated {
    #[error("the key or value does not fit its format")]
    Undecoded,
    #[error("a member that it reads is missing; check its spelling, or test for it with has()")]
    Missing,
    #[error("it gives something other than true or false")]
    NotBoolean,
    #[error("it takes more than {ITERATIONS_MAX} steps, or a second")]
    TooLong,
    #[error("an operator or function does not suit its operands, such as a null or a text")]
    Mismatch,
}

impl From<cel::ExecutionError> for Unevaluated {
    fn from(error: cel::ExecutionError) -> Self {
        match error {
            cel::ExecutionError::UndeclaredReference(_) => Self::Undecoded,
            cel::ExecutionError::NoSuchKey(_) => Self::Missing,
            cel::ExecutionError::IterationBudgetExceeded { .. }
            | cel::ExecutionError::Interrupted => Self::TooLong,
            _ => Self::Mismatch,
        }
    }
}

/// CEL would find these only when it came to them, which is on every record.
fn check_names(program: &Program, env: &Env) -> Result<(), String> {
    let references = program.references();
    let is_known = |name: &&str| {
        VARIABLES.contains(name)
            || name.starts_with(HEADER_MARK)
            || env.types().find_type(name).is_some()
    };
    if let Some(name) = references
        .variables()
        .into_iter()
        .filter(|it| !is_known(it))
        .min()
    {
        let known = VARIABLES.join(", ");
        return Err(format!(
            "knows no {name:?}; it has {known} and header(\"name\"), and text needs quotes"
        ));
    }
    let is_unknown = |name: &&str| {
        let is_operator = !name.starts_with(|c: char| c.is_ascii_alphabetic());
        !is_operator && *name != "matches" && env.function(name).is_none()
    };
    match references.functions().into_iter().filter(is_unknown).min() {
        Some(name) => Err(format!(
            "knows no function {name:?}; see the manual's page on routes"
        )),
        None => Ok(()),
    }
}

struct Variables<'r, 'd, 'a> {
    partition: &'r PartitionId,
    parts: &'r Parts<'a>,
    uses: &'r [Uses; 2],
    /// The library wants a resolver that threads can share, though none do.
    decode: Mutex<Decode<'d, 'a>>,
    fields: [OnceLock<Option<Box<dyn Val + 'a>>>; 2],
}

impl Variables<'_, '_, '_> {
    fn field<'b>(&'b self, field: Field, bytes: Option<&[u8]>) -> Option<CowVal<'b, 'b>> {
        if bytes.is_none() {
            return Some(CowVal::Borrowed(&CelNull));
        }
        let decoded =
            self.fields[field as usize].get_or_init(|| match lock(&self.decode)(field)? {
                Decoded::Text(text) => Some(Box::new(CelString::from(text))),
                Decoded::Json(text) => json::parse(&text, self.uses[field as usize].only_members()),
            });
        Some(CowVal::Borrowed(decoded.as_deref()?))
    }

    fn header<'b>(&'b self, name: &str) -> CowVal<'b, 'b> {
        match self.parts.header(name).map(|it| (it, str::from_utf8(it))) {
            None => CowVal::Borrowed(&CelNull),
            Some((_, Ok(text))) => CowVal::owned(CelString::from(text)),
            Some((bytes, Err(_))) => CowVal::owned(CelBytes::from(bytes)),
        }
    }
}

impl VariableResolver for Variables<'_, '_, '_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        Some(match variable {
            "topic" => CowVal::owned(CelString::from(&*self.partition.topic)),
            "partition" => CowVal::owned(CelInt::from(i64::from(self.partition.number))),
            "timestamp" => CowVal::owned(CelInt::from(self.parts.timestamp)),
            "key" => self.field(Field::Key, self.parts.key)?,
            "value" => self.field(Field::Value, self.parts.value)?,
            _ => self.header(variable.strip_prefix(HEADER_MARK)?),
        })
    }
}
