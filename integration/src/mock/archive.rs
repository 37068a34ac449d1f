//! A repository of packages. Debian's is for a topic with `//! Needs: archive`.

use std::fs;

use super::{Site, reply};

pub struct Archive(pub Site);

impl Archive {
    pub fn start() -> Self {
        Self::of("/opt/lab/archive")
    }

    /// Serves each file of `dir` at any path that ends in its name.
    pub fn of(dir: &'static str) -> Self {
        Self(Site::start().answering(move |request| {
            let name = request.uri().path().rsplit('/').next().unwrap();
            let name = name.replace("%2b", "+").replace("%7e", "~");
            match fs::read(format!("{dir}/{name}")) {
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
