//! The host's configuration of a repository. The workload's edits to it are never read.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use gix_config::file::Metadata;
use nix::unistd::{Uid, User};

use super::open_regular;
use crate::error::{Error, Result};
use crate::fs::content::read_whole;
use crate::fs::path;

const MAX_BYTES: u64 = 4 << 20;
const MAX_FILES: usize = 100;

/// The keys, in any section, whose value is a command or names a program.
const PROGRAM_KEYS: &str = "fsmonitor clean smudge process textconv driver command cmd external \
    editor pager askpass sshcommand gitproxy helper program uploadpack receivepack";

/// One `key = value`. The section and the key are in lower case.
struct Setting {
    section: String,
    key: String,
    value: Vec<u8>,
}

/// The settings of the owner's and the repository's files, in the order in which git reads them.
pub struct Config {
    settings: Vec<Setting>,
    /// Every file that is included, whether it exists or not.
    included: Vec<PathBuf>,
    home: PathBuf,
}

impl Config {
    /// `open` opens a file of `git_dir` by name. Includes are followed whatever their conditions, as
    /// one that does not hold today may hold tomorrow.
    pub fn load(git_dir: &Path, open: impl Fn(&[u8]) -> Option<File>) -> Result<Self> {
        let mut config = Self {
            settings: Vec::new(),
            included: Vec::new(),
            home: home(),
        };
        let mut seen = HashSet::new();
        for name in [".config/git/config", ".gitconfig"] {
            let own = config.home.join(name);
            config.add(&own, open_regular(&own), &mut seen)?;
        }
        for name in ["config", "config.worktree"] {
            config.add(&git_dir.join(name), open(name.as_bytes()), &mut seen)?;
        }
        Ok(config)
    }

    fn add(&mut self, name: &Path, file: Option<File>, seen: &mut HashSet<PathBuf>) -> Result<()> {
        let Some(file) = file else {
            return Ok(());
        };
        if !seen.insert(name.canonicalize().unwrap_or(name.into())) {
            return Ok(());
        }
        let unreadable = |problem: &str| Error::GitFile {
            path: name.into(),
            problem: problem.into(),
        };
        if seen.len() > MAX_FILES {
            return Err(unreadable("it is past the limit of 100 included files"));
        }
        let bytes = read_whole(&file, MAX_BYTES).map_err(Error::at("read", name))?;
        // The parser's own message would quote the file, and an include can name any file.
        let parsed =
            gix_config::File::from_bytes_no_includes(&bytes, Metadata::api(), Default::default())
                .map_err(|_| unreadable("`git config --list` shows which line to mend"))?;
        for setting in settings(&parsed) {
            if matches!(&*setting.section, "include" | "includeif") && setting.key == "path" {
                let included = self.resolve(name.parent().unwrap_or(name), &setting.value);
                self.add(&included, open_regular(&included), seen)?;
                self.included.push(included);
            } else {
                self.settings.push(setting);
            }
        }
        Ok(())
    }

    fn values(&self, section: &str, key: &str) -> impl Iterator<Item = &[u8]> {
        let all = self.settings.iter();
        all.filter(move |it| it.section == section && it.key == key)
            .map(|it| it.value.as_slice())
    }

    fn is(&self, section: &str, key: &str, wanted: &str) -> bool {
        let value = self.values(section, key).last();
        value.is_some_and(|value| value.eq_ignore_ascii_case(wanted.as_bytes()))
    }

    fn boolean(&self, section: &str, key: &str) -> Option<bool> {
        let value = gix_object::bstr::BStr::new(self.values(section, key).last()?);
        gix_config::Boolean::try_from(value).ok().map(Into::into)
    }

    pub fn hash(&self) -> gix_hash::Kind {
        match self.is("extensions", "objectformat", "sha256") {
            true => gix_hash::Kind::Sha256,
            false => gix_hash::Kind::Sha1,
        }
    }

    pub fn uses_reftable(&self) -> bool {
        self.is("extensions", "refstorage", "reftable")
    }

    /// Whether objects may be absent, for git to fetch when it needs them.
    pub fn is_bare(&self) -> bool {
        self.boolean("core", "bare") == Some(true)
    }

    pub fn is_partial_clone(&self) -> bool {
        self.values("extensions", "partialclone").next().is_some()
            || self.boolean("remote", "promisor") == Some(true)
    }

    /// Whether git turns CRLF into LF in text that no attribute speaks of.
    pub fn converts_line_ends(&self) -> bool {
        self.is("core", "autocrlf", "input") || self.boolean("core", "autocrlf") == Some(true)
    }

    pub fn trusts_file_modes(&self) -> bool {
        self.boolean("core", "filemode") != Some(false)
    }

    /// The file with the owner's own ignore rules.
    pub fn excludes_file(&self, top: &Path) -> PathBuf {
        match self.values("core", "excludesfile").last() {
            Some(named) => self.resolve(top, named),
            None => self.home.join(".config/git/ignore"),
        }
    }

    /// The files and directories that git may run or obey, for the working tree at `top`.
    pub fn trusted_paths(&self, top: &Path) -> Vec<PathBuf> {
        let mut paths = self.included.clone();
        let hooks = self.values("core", "hookspath");
        paths.extend(hooks.map(|dir| self.resolve(top, dir)));
        for Setting {
            section,
            key,
            value,
        } in &self.settings
        {
            let is_command = PROGRAM_KEYS.split(' ').any(|known| known == key)
                || section == "alias" && value.starts_with(b"!");
            if is_command {
                // Any word of a shell command may be its script. One with no slash and no dot is a
                // program on PATH, or an argument.
                let words = value.split(|byte| b" \t\"'!;&|()".contains(byte));
                let files = words.filter(|word| word.contains(&b'/') || word.contains(&b'.'));
                let files = files.chain([value.as_slice()]);
                let files = files.map(|word| self.resolve(top, word));
                paths.extend(files.filter(|file| !file.is_dir()));
            }
        }
        paths
    }

    fn resolve(&self, from: &Path, value: &[u8]) -> PathBuf {
        match value.strip_prefix(b"~/") {
            Some(rest) => self.home.join(path::native(rest)),
            None => from.join(path::native(value)),
        }
    }
}

fn settings(file: &gix_config::File) -> Vec<Setting> {
    let mut settings = Vec::new();
    for section in file.sections() {
        let body = section.body();
        let name = section.header().name().to_string().to_lowercase();
        for (key, value) in body {
            settings.push(Setting {
                section: name.clone(),
                key: key.to_string().to_lowercase(),
                value: value.to_vec(),
            });
        }
    }
    settings
}

/// The home of the user whose rights this process has. Under sudo, `HOME` is root's.
fn home() -> PathBuf {
    use std::os::unix::fs::MetadataExt;
    let uid = Uid::effective();
    let is_own = |home: &PathBuf| home.metadata().is_ok_and(|it| it.uid() == uid.as_raw());
    let named = std::env::var_os("HOME").map(PathBuf::from).filter(is_own);
    let listed = || Some(User::from_uid(uid).ok()??.dir);
    named.or_else(listed).unwrap_or("/nonexistent".into())
}
