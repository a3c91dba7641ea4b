//! A text parses exactly when it matches the published pattern, and then prints as itself.
#![no_main]

use std::sync::LazyLock;

use pillion::engine::Receipt;
use regex_lite::Regex;

static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(Receipt::PATTERN).unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    let parsed = text.parse::<Receipt>();
    assert_eq!(parsed.is_ok(), PATTERN.is_match(text));
    if let Ok(receipt) = parsed {
        assert_eq!(receipt.to_string(), text);
    }
});
