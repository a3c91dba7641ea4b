//! Secrets in mounted files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use secrecy::SecretString;

/// Reads a secret, less the byte-order mark and line ending that editors and `echo` add.
pub fn read(path: &Path) -> io::Result<SecretString> {
    let text = std::fs::read_to_string(path)?;
    match text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n'])
    {
        "" => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "the file is empty",
        )),
        secret if secret.contains('\0') => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "the file is not UTF-8 text",
        )),
        secret => Ok(secret.into()),
    }
}

/// A secret in a file, read again now and then so that rotation needs no restart.
pub struct SecretFile {
    path: PathBuf,
    last_read: Mutex<(Instant, SecretString)>,
}

impl SecretFile {
    const FRESH_FOR: Duration = Duration::from_secs(1);

    pub fn open_if_set(path: &Option<PathBuf>) -> io::Result<Option<Self>> {
        let open = |path: &PathBuf| {
            let (last_read, path) = ((Instant::now(), read(path)?).into(), path.clone());
            Ok(Self { path, last_read })
        };
        path.as_ref().map(open).transpose()
    }

    /// While the file is unreadable, as in the middle of a rotation, the last one.
    pub fn current(&self) -> SecretString {
        let (read_at, secret) = &mut *super::lock(&self.last_read);
        if read_at.elapsed() >= Self::FRESH_FOR {
            *read_at = Instant::now();
            if let Ok(fresh) = read(&self.path) {
                *secret = fresh;
            }
        }
        secret.clone()
    }
}
