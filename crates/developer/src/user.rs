//! The user's home and variables, on the host.

use std::env;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use agentrt_harden::is_system_directory;

/// The variables that move a directory out of its usual place in the home.
const MOVED: [(&str, &str); 3] = [
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("CARGO_HOME", ".cargo"),
];

pub(crate) struct User {
    /// Canonical.
    pub home: PathBuf,
    /// The directories of `PATH`, as they are written.
    pub path: Vec<PathBuf>,
    /// Directories of the home, each with where it really is.
    moved: Vec<(PathBuf, PathBuf)>,
}

impl User {
    pub fn current() -> Self {
        let home = env::home_dir().and_then(|home| fs::canonicalize(home).ok());
        let home = home.filter(|home| !is_system_directory(home));
        let mut user = Self::new(
            home.unwrap_or_else(|| "/home/sandbox".into()),
            env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
        );
        for (variable, usual) in MOVED {
            user.follow(variable, usual.as_ref());
        }
        user
    }

    pub fn new(home: PathBuf, path: Vec<PathBuf>) -> Self {
        let moved = Vec::new();
        Self { home, path, moved }
    }

    /// From now on looks for the home's directory `usual` where `variable` says, if that is set.
    pub fn follow(&mut self, variable: &str, usual: &Path) {
        let named = env::var_os(variable).map(PathBuf::from);
        if let Some(real) = named.filter(|it| it.is_absolute()) {
            self.moved.push((usual.into(), real));
        }
    }

    /// Where the user keeps what is usually at `usual` in a home.
    pub fn file(&self, usual: impl AsRef<Path>) -> PathBuf {
        let usual = usual.as_ref();
        let mut moved = self.moved.iter().rev();
        let moved = moved
            .find_map(|(from, to)| Some(to.iter().chain(usual.strip_prefix(from).ok()?).collect()));
        moved.unwrap_or_else(|| self.home.join(usual))
    }

    /// The directories of `PATH` whose programs the `project` cannot have chosen.
    pub fn trusted_path<'a>(
        &'a self,
        project: Option<&'a Path>,
    ) -> impl Iterator<Item = &'a PathBuf> {
        let is_in_the_project = move |dir: &Path| {
            let mut real = dir.ancestors().filter_map(|it| it.canonicalize().ok());
            project.is_some_and(|project| real.any(|it| it.starts_with(project)))
        };
        self.path
            .iter()
            .filter(move |dir| dir.is_absolute() && !is_in_the_project(dir))
    }

    pub fn program(&self, name: &str, project: Option<&Path>) -> Option<PathBuf> {
        let mut candidates = self.trusted_path(project).map(|dir| dir.join(name));
        candidates.find(|it| is_program(it))
    }
}

pub(crate) fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// Each link that resolving `path` follows: where it really is, and its target.
pub(crate) fn links_on_the_way(path: &Path) -> Option<Vec<(PathBuf, PathBuf)>> {
    /// The kernel follows no longer chain.
    const MOST_LINKS: usize = 40;
    let mut links = Vec::new();
    let mut rest = path.to_owned();
    while let Some(link) = rest.ancestors().filter(|it| it.is_symlink()).last() {
        let place = link.parent()?.canonicalize().ok()?.join(link.file_name()?);
        let target = fs::read_link(link)
            .ok()
            .filter(|_| links.len() < MOST_LINKS)?;
        let next = place.parent()?.join(&target);
        rest = next.iter().chain(rest.strip_prefix(link).ok()?).collect();
        links.push((place, target));
    }
    Some(links)
}
