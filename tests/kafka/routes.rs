//! Routes, and what each can do to its records.

mod apps;
mod filters;
mod isolation;
mod pacing;
