//! A Debian repository, for a topic with `//! Needs: archive`.

use std::fs;

use super::{Site, reply};

pub struct Archive(pub Site);

impl Archive {
    pub fn start() -> Self {
        Self(Site::start().answering(|request| {
            let name = request.uri().path().rsplit('/').next().unwrap();
            let name = name.replace("%2b", "+").replace("%7e", "~");
            match fs::read(format!("/opt/lab/archive/{name}")) {
                Ok(file) => reply::ok(file),
                Err(_) => reply::with(404, &[], ""),
            }
        }))
    }

    /// A command that makes it the image's only source.
    pub fn configure(&self) -> String {
        format!(
            "echo 'deb [trusted=yes] http://{}/ ./' >/etc/apt/sources.list",
            self.0.name
        )
    }
}
