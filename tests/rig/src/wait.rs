//! Waiting on conditions. A wait that runs out names what it waited for.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long any one wait may last. Only a failing test spends it, so it allows for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

const STEP: Duration = Duration::from_millis(25);

/// Waits until `probe` gives a value, and returns it.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(probe) {
        Some(value) => value,
        None => panic!("waited {PATIENCE:?} for: {what}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits until `probe` gives `expected`. A failure shows the last value seen.
#[track_caller]
pub fn wait_for_eq<T, E>(what: &str, expected: E, mut probe: impl FnMut() -> T)
where
    T: PartialEq<E> + Debug,
    E: Debug,
{
    if poll(|| (probe() == expected).then_some(())).is_none() {
        assert_eq!(probe(), expected, "waited {PATIENCE:?} for: {what}");
    }
}

/// Checks that `condition` stays true, for claims that something does not happen.
#[track_caller]
pub fn holds_for(span: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let elapsed = start.elapsed();
        assert!(condition(), "stopped holding after {elapsed:?}: {what}");
        if elapsed >= span {
            return;
        }
        sleep(STEP * 4);
    }
}

fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let value = probe();
        if value.is_some() || start.elapsed() > PATIENCE {
            return value;
        }
        sleep(STEP);
    }
}
