//! Several cases in one test.

use std::fmt::Debug;
use std::thread;

/// Runs cases that mostly wait, or share a broker, at once. Each that fails says so under its own name.
pub fn side_by_side<N: Debug, T: Send, R: Send>(
    cases: impl IntoIterator<Item = (N, T)>,
    run: impl Fn(T) -> R + Sync,
) -> Vec<(N, R)> {
    thread::scope(|scope| {
        let start = |(name, case): (N, T)| {
            let thread = thread::Builder::new().name(format!("{name:?}"));
            (name, thread.spawn_scoped(scope, || run(case)).unwrap())
        };
        let threads: Vec<_> = cases.into_iter().map(start).collect();
        let (mut passed, mut failed) = (Vec::new(), Vec::new());
        for (name, thread) in threads {
            match thread.join() {
                Ok(result) => passed.push((name, result)),
                Err(_) => failed.push(name),
            }
        }
        assert!(failed.is_empty(), "these cases failed: {failed:?}");
        passed
    })
}

/// The same, for cases that are their own names.
pub fn each_at_once<T: Copy + Debug + Send>(
    cases: impl IntoIterator<Item = T>,
    run: impl Fn(T) + Sync,
) {
    side_by_side(cases.into_iter().map(|case| (case, case)), run);
}
