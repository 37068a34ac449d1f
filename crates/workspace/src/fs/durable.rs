//! Replacing one of the store's own files so that a power cut leaves the old or the new.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use crate::error::{Error, Result};

pub fn write_durably(dir: &Path, name: &str, content: &[u8]) -> Result<()> {
    let (draft, path) = (dir.join("new"), dir.join(name));
    let write = || {
        let mut file = File::create(&draft)?;
        file.write_all(content)?;
        // A rename can reach the disk before the data does, and would then name an empty file.
        file.sync_data()?;
        fs::rename(&draft, &path)?;
        File::open(dir)?.sync_all()
    };
    write().map_err(Error::at("write", &path))
}
