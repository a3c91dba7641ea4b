//! Kafka's jars, fetched once from Maven Central, and the JVM that runs them.

use std::env;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::Output;

const POM: &str = include_str!("../pom.xml");

/// JVM flags that trade peak speed for a quick start and a small heap.
pub(super) const QUICK_START: [&str; 3] =
    ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx384m"];

/// Where downloads are kept between runs.
pub fn cache_dir() -> PathBuf {
    let xdg = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
    let base = xdg
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    base.expect("set XDG_CACHE_HOME or HOME").join("pillion")
}

/// The version of Kafka that runs unless a test asks for another.
pub(super) fn default_version() -> &'static str {
    let (_, rest) = POM.split_once("<kafka.version>").expect("a version");
    rest.split_once('<').expect("a closing tag").0
}

/// `java` with this version of Kafka on its class path.
pub fn java(version: &str) -> Command {
    let jars = fetch_jars(version).unwrap_or_else(|cause| panic!("{cause}"));
    let mut java = Command::new("java");
    // A killed JVM would leave its performance data file behind.
    java.arg("-XX:-UsePerfData").arg("-cp").arg(jars.join("*"));
    java
}

/// One of Kafka's own programs, such as `org.apache.kafka.tools.AclCommand`, or a Java source file.
pub fn java_tool(main: &str) -> Command {
    let mut java = java(default_version());
    java.args(QUICK_START).arg(main);
    java
}

fn fetch_jars(version: &str) -> Result<PathBuf, String> {
    static JAVA: LazyLock<Result<(), String>> = LazyLock::new(|| {
        require(
            "java",
            "Java 17 or later (Debian and Ubuntu: default-jdk-headless)",
        )
    });
    JAVA.clone()?;
    // Named after the pom, so that a changed pom fetches again.
    let pom = crc32fast::hash(POM.as_bytes());
    let home = cache_dir().join(format!("kafka-{version}-{pom:08x}"));
    fs::create_dir_all(&home).expect("create the cache directory");
    let lock = File::create(home.join("lock")).expect("open the cache's lock");
    lock.lock().expect("lock the cache");

    let jars = home.join("jars");
    if !jars.exists() {
        require("mvn", "Maven (Debian and Ubuntu: maven)")?;
        fs::write(home.join("pom.xml"), POM).expect("copy the pom");
        let _ = fs::remove_dir_all(home.join("partial"));
        let goal = ["dependency:copy-dependencies", "-DoutputDirectory=partial"];
        let mut mvn = Command::new("mvn");
        mvn.args(["--batch-mode", "--quiet", "--strict-checksums"])
            .arg(format!("-Dkafka.version={version}"))
            .args(goal);
        let output = Output::of(mvn.current_dir(&home));
        if output.code != Some(0) {
            return Err(format!(
                "mvn could not fetch Kafka {version}:\n{}{}",
                output.stdout, output.stderr
            ));
        }
        fs::rename(home.join("partial"), &jars).expect("move the jars into place");
    }
    Ok(jars)
}

fn require(program: &str, package: &str) -> Result<(), String> {
    match Command::new(program).arg("--version").output() {
        Ok(_) => Ok(()),
        Err(error) => Err(format!(
            "real Kafka needs `{program}` ({error}): install {package}"
        )),
    }
}
