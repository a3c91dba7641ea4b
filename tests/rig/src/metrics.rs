//! One scrape of `/metrics`.

pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The values of the series of `name` that carry all these labels.
    pub fn series(&self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        let value = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (found, pairs) = series.split_once('{').unwrap_or((series, ""));
            let pairs = format!(",{pairs}");
            let carries =
                |(label, value): &(&str, &str)| pairs.contains(&format!(",{label}=\"{value}\""));
            (found == name && labels.iter().all(carries)).then(|| value.parse().expect("a sample"))
        };
        self.text.lines().filter_map(value).collect()
    }

    /// The sum of those series. A name with no series at all is a mistake, not a zero.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        assert!(
            !self.series(name, &[]).is_empty(),
            "no metric {name} in:\n{}",
            self.text
        );
        self.series(name, labels).iter().sum()
    }
}
