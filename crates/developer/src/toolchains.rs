//! Which parts of the home hold the user's programs.
//!
//! Each directory of `PATH` is shown, with the installation that it belongs to. So is whatever its links, its
//! scripts' interpreters and its wrappers lead to.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use agentrt_policy::hide::{Hide, Ruling};

use crate::user::{User, is_program, links_on_the_way};

/// Homebrew is the one toolchain that has a home of its own.
const HOMEBREW: &str = "/home/linuxbrew/.linuxbrew";
/// A directory that has one of these is a whole installation, or a version manager's tree.
const MARKS: [&str; 19] = [
    "jmods",
    "lib/modules",
    "bin/m2.conf",
    "init.d/readme.txt",
    "pyvenv.cfg",
    "conda-meta",
    "shims",
    "nvm.sh",
    "Cellar",
    "lib/node_modules",
    "lib/rustlib",
    "lib/jvm.cfg",
    "pkg/tool",
    "specifications",
    "tools/image",
    "bin/sdkman-init.sh",
    "scripts/rvm",
    "opam-init",
    "ghc",
];
/// Beside any `bin`, these hold what its programs load.
const BESIDE_BIN: [&str; 5] = ["lib", "lib64", "libexec", "share", "include"];
/// An application that installs itself under one of these has a directory of its own there.
const APPLICATIONS: [&str; 4] = [".local/share", ".local/lib", ".local/libexec", ".local/opt"];
/// Programs that need more than their own tree: each with a variable that names the rest, and its usual place.
const NEEDS: [(&str, &str, &str); 9] = [
    ("rustup", "RUSTUP_HOME", ".rustup"),
    ("uv", "UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    ("asdf", "ASDF_DATA_DIR", ".asdf"),
    ("asdf", "ASDF_TOOL_VERSIONS", ".tool-versions"),
    ("mise", "MISE_DATA_DIR", ".local/share/mise"),
    (
        "mise",
        "MISE_GLOBAL_CONFIG_FILE",
        ".config/mise/config.toml",
    ),
    ("elan", "ELAN_HOME", ".elan"),
    ("juliaup", "JULIAUP_DEPOT_PATH", ".julia/juliaup"),
    ("bazelisk", "BAZELISK_HOME", ".cache/bazelisk"),
];
/// What follows one of these is a program too.
const INTERPRETERS: [&str; 8] = [
    "env", "sh", "node", "bun", "python", "python3", "ruby", "perl",
];
/// A longer script is no mere wrapper, and only its first line counts.
const LONGEST_WRAPPER: u64 = 4096;

#[derive(Default)]
pub(crate) struct Toolchains {
    /// Canonical, and none within another.
    pub shown: Vec<PathBuf>,
    /// The links that lead to those and lie outside them, by their paths in the home.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// A version manager rewrites these after each install, and fails the install if it cannot.
    pub shims: Vec<PathBuf>,
    /// `PATH`, with the links resolved that lie outside those.
    pub path: Vec<PathBuf>,
}

pub(crate) struct Search<'a> {
    pub user: &'a User,
    pub project: Option<&'a Path>,
    pub hide: Hide,
    /// agentrt's own directories. Canonical.
    pub private: Vec<PathBuf>,
}

#[derive(Default)]
struct Found {
    trees: BTreeSet<PathBuf>,
    links: BTreeMap<PathBuf, PathBuf>,
    programs: BTreeSet<PathBuf>,
}

impl Search<'_> {
    /// `program` is the sandbox's command, which may be a link from one of the system's directories.
    pub fn run(&self, program: Option<&Path>) -> Toolchains {
        let user = self.user;
        let mut found = Found::default();
        let mut shims = Vec::new();
        for named in user.trusted_path(self.project) {
            if let Some(dir) = self.resolve(named, &mut found).filter(|it| it.is_dir()) {
                shims.extend(dir.ends_with("shims").then(|| dir.clone()));
                self.add_directory(&dir, &mut found);
            }
        }
        if let Some(program) = program {
            self.add_program(program, &mut found);
        }
        for (program, variable, usual) in NEEDS {
            let named = env::var_os(variable).map_or_else(|| user.file(usual), PathBuf::from);
            if named.exists() && user.program(program, self.project).is_some() {
                let tree = self.resolve(&named, &mut found);
                found.trees.extend(tree);
            }
        }

        let mut shown: Vec<_> = found
            .trees
            .into_iter()
            .filter(|it| self.may_be_shown(it))
            .collect();
        shown.dedup_by(|later, earlier| later.starts_with(earlier));
        let is_shown = |path: &Path| shown.iter().any(|it| path.starts_with(it));
        shims.retain(|it| is_shown(it) && !shown.contains(it));
        shims.sort();
        shims.dedup();
        let links = found.links.into_iter().filter(|(link, _)| !is_shown(link));
        let in_home = |(link, target): (PathBuf, PathBuf)| {
            Some((link.strip_prefix(&user.home).ok()?.into(), target))
        };
        let as_inside = |dir: &PathBuf| match dir.canonicalize() {
            Ok(real) if is_shown(&real) && !is_shown(dir) => real,
            _ => dir.clone(),
        };
        Toolchains {
            links: links.filter_map(in_home).collect(),
            path: user.path.iter().map(as_inside).collect(),
            shims,
            shown,
        }
    }

    fn may_be_shown(&self, tree: &Path) -> bool {
        self.is_in_reach(tree)
            && !self.is_shared(tree)
            && tree.to_str().is_some()
            && !self.private.iter().any(|it| tree.starts_with(it))
            && !matches!(self.hide.rule_from_the_top(tree), Ruling::Hidden(_))
    }

    fn is_in_reach(&self, path: &Path) -> bool {
        (path.starts_with(&self.user.home) || path.starts_with(HOMEBREW))
            && self
                .project
                .is_none_or(|project| !path.starts_with(project))
    }

    /// Whether `dir` holds the files of many programs, and so is nobody's installation.
    fn is_shared(&self, dir: &Path) -> bool {
        let rest = dir
            .strip_prefix(&self.user.home)
            .ok()
            .and_then(Path::to_str);
        matches!(
            rest,
            Some("" | ".cache" | ".config" | ".local" | ".local/share" | ".local/state")
        )
    }

    /// Where `path` really is, if that is in the home. Notes each link on the way.
    fn resolve(&self, path: &Path, found: &mut Found) -> Option<PathBuf> {
        let real = path.canonicalize().ok()?;
        let links = links_on_the_way(path)?;
        // Whoever wrote the project could aim a link there at any of the user's files.
        if self
            .project
            .is_some_and(|project| links.iter().any(|(link, _)| link.starts_with(project)))
        {
            return None;
        }
        found.links.extend(links);
        self.is_in_reach(&real).then_some(real)
    }

    fn add_directory(&self, dir: &Path, found: &mut Found) {
        if self.is_shared(dir) {
            return;
        }
        found.trees.insert(dir.into());
        if let Some(installation) = self.installation_of(dir) {
            self.add_installation(installation, found);
            // Its programs keep to it, but for links such as a virtualenv's to its Python.
            let links = entries(dir).filter(|it| it.is_symlink());
            return links.for_each(|link| self.add_program(&link, found));
        }
        found.trees.extend(self.beside(dir));
        entries(dir).for_each(|program| self.add_program(&program, found));
    }

    fn add_program(&self, named: &Path, found: &mut Found) {
        if !is_program(named) {
            return;
        }
        let Some(program) = self.resolve(named, found) else {
            return;
        };
        if !found.programs.insert(program.clone()) {
            return;
        }
        let dir = program.parent().unwrap_or(&program);
        match self
            .installation_of(dir)
            .or_else(|| self.application_of(dir))
        {
            Some(tree) => {
                // A virtualenv's own programs need the Python that it was made from.
                self.add_program(&tree.join("bin/python"), found);
                self.add_installation(tree, found);
            }
            None => {
                found.trees.extend(self.beside(dir));
                found.trees.insert(program.clone());
            }
        }
        for other in programs_run_by(&program, &self.user.home) {
            self.add_program(&other, found);
        }
    }

    /// A virtualenv can be made at the top of a project, so only its own parts count.
    fn add_installation(&self, tree: PathBuf, found: &mut Found) {
        let is_a_virtualenv =
            tree.join("pyvenv.cfg").exists() && !is_dotted(&tree, &self.user.home);
        let is_its_own = |entry: &PathBuf| {
            BESIDE_BIN
                .iter()
                .chain(&["bin", "pyvenv.cfg"])
                .any(|it| entry.ends_with(it))
        };
        if is_a_virtualenv
            && !entries(&tree).all(|it| is_its_own(&it) || it.ends_with(".gitignore"))
        {
            found
                .trees
                .extend(entries(&tree).filter(|it| is_its_own(it) && !it.is_symlink()));
        } else {
            found.trees.insert(tree);
        }
    }

    /// The outermost, since a version manager's shims and a conda environment need all of theirs.
    fn installation_of(&self, dir: &Path) -> Option<PathBuf> {
        let is_one = |dir: &&Path| {
            dir.ends_with("node_modules") || MARKS.iter().any(|mark| dir.join(mark).exists())
        };
        let above = dir.ancestors().take_while(|it| self.is_in_reach(it));
        // A repository of the user's own may well have a directory called `shims`.
        let is_installed =
            |tree: &&Path| is_dotted(tree, &self.user.home) || !tree.join(".git").exists();
        let trees = above
            .filter(|it| !self.is_shared(it))
            .filter(is_one)
            .filter(is_installed);
        trees.last().map(Into::into)
    }

    /// For a program in `dir` that its installer has unpacked in `~/.local`, or an npm package that is linked.
    fn application_of(&self, dir: &Path) -> Option<PathBuf> {
        let top = if dir.ends_with("bin") {
            dir.parent()?
        } else {
            dir
        };
        let is_within = |place: &&str| {
            top.parent()
                .is_some_and(|it| it.starts_with(self.user.file(place)))
        };
        let is_packaged = is_dotted(top, &self.user.home)
            && !top.ends_with("bin")
            && top.join("package.json").exists();
        (APPLICATIONS.iter().any(is_within) || is_packaged).then(|| top.into())
    }

    fn beside(&self, dir: &Path) -> Vec<PathBuf> {
        let Some(prefix) = dir
            .parent()
            .filter(|it| dir.ends_with("bin") && *it != self.user.home)
        else {
            return Vec::new();
        };
        if self.is_shared(prefix) {
            // What `pip install --user` has put there.
            let is_pythons = |it: &PathBuf| {
                it.file_name()
                    .is_some_and(|it| it.as_encoded_bytes().starts_with(b"python"))
            };
            return entries(&prefix.join("lib"))
                .filter(is_pythons)
                .filter(|it| !it.is_symlink())
                .collect();
        }
        // A repository is the user's own work, such as their dotfiles, and no installation.
        if prefix.join(".git").exists() && !is_dotted(prefix, &self.user.home) {
            return Vec::new();
        }
        let beside = BESIDE_BIN.iter().map(|name| prefix.join(name));
        beside
            .filter(|it| it.is_dir() && !it.is_symlink())
            .collect()
    }
}

fn is_dotted(path: &Path, home: &Path) -> bool {
    path.strip_prefix(home).map_or(true, |rest| {
        rest.as_os_str().as_encoded_bytes().starts_with(b".")
    })
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// A script's interpreter, and what a short one hands over to with `exec`.
fn programs_run_by(script: &Path, home: &Path) -> Vec<PathBuf> {
    let mut head = Vec::new();
    let read =
        File::open(script).and_then(|file| file.take(LONGEST_WRAPPER).read_to_end(&mut head));
    let is_whole = read.is_ok_and(|length| (length as u64) < LONGEST_WRAPPER);
    let Some(text) = head.strip_prefix(b"#!").map(String::from_utf8_lossy) else {
        return Vec::new();
    };
    let dir = script.parent().unwrap_or(script);
    let bases = [
        ("$HOME/", home),
        ("${HOME}/", home),
        ("~/", home),
        ("$basedir/", dir),
        ("/", "/".as_ref()),
    ];
    let path_in = |word: &str| {
        let word = word.replace(['"', '\''], "");
        bases
            .iter()
            .find_map(|(start, base)| Some(base.join(word.strip_prefix(start)?)))
    };
    let mut lines = text.lines();
    let mut programs = Vec::from_iter(
        lines
            .next()
            .and_then(|line| path_in(line.split_whitespace().next()?)),
    );
    for line in lines.filter(|_| is_whole) {
        let words: Vec<_> = line
            .split_whitespace()
            .skip_while(|word| *word != "exec")
            .skip(1)
            .collect();
        // The rest are the program's arguments, and so may be any of the user's files.
        let is_an_interpreter = |word: &&&str| {
            INTERPRETERS
                .iter()
                .any(|name| word.replace('"', "").ends_with(name))
        };
        let count = 1 + words.iter().take_while(is_an_interpreter).count();
        programs.extend(words.iter().take(count).filter_map(|word| path_in(word)));
    }
    programs
}

#[cfg(test)]
mod tests;
