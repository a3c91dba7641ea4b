//! Python scripts, each in a cached virtual environment with the requirements beside it.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::process::Command;

use super::{Output, cache_dir};

pub fn python(script: &Path) -> Command {
    let (requirements, mut name) = (
        script.with_file_name("requirements.txt"),
        DefaultHasher::new(),
    );
    name.write(&fs::read(&requirements).expect("read the requirements"));
    let home = cache_dir().join(format!("python-{:016x}", name.finish()));
    fs::create_dir_all(&home).expect("make the environment's directory");
    let lock = File::create(home.join("lock")).expect("make its lock");
    lock.lock().expect("take its lock");
    let python = home.join("bin/python");
    if !home.join("complete").exists() {
        Output::of(Command::new("python3").args(["-m", "venv"]).arg(&home)).ok();
        let install = ["-m", "pip", "install", "--quiet", "-r"];
        Output::of(Command::new(&python).args(install).arg(requirements)).ok();
        File::create(home.join("complete")).expect("mark it complete");
    }
    let mut command = Command::new(python);
    command.env_clear().arg("-B").arg(script);
    command
}
