//! git's identity, and the few other settings that decide what a commit holds.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use agentrt_runtime::sandbox::Furnishing;

use crate::settings::Copier;
use crate::user::User;

/// No helper, alias, signing key or rewritten URL is among them.
const KEYS: &str = r"^((user|author|committer)\.(name|email)|init\.defaultbranch|pull\.(rebase|ff)|core\.(autocrlf|eol|excludesfile)|filter\.lfs\..*)$";
/// git reads these as it does `~/.gitconfig`, which is left to the workload.
const CONFIG: &str = ".config/git/config";
const IGNORE: &str = ".config/git/ignore";

/// A question to the user's own git, which answers while the container is made.
pub(crate) struct Query(Child);

impl Query {
    /// It is asked in `cwd`, since an `includeIf` can give each project its own identity. `None` without git.
    pub fn start(user: &User, project: Option<&Path>, cwd: &Path) -> Option<Self> {
        let git = Command::new(user.program("git", project)?)
            .args(["config", "--null", "--show-scope", "--get-regexp", KEYS])
            .current_dir(cwd)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn();
        git.ok().map(Self)
    }

    pub fn copy_settings(self, user: &User, copier: &mut Copier) {
        let output = self.0.wait_with_output();
        let listing = output.map(|it| it.stdout).unwrap_or_default();
        let (config, ignore) = translate(&String::from_utf8_lossy(&listing));
        copier
            .furnishings
            .push(Furnishing::copy(CONFIG, config.as_bytes(), false));
        let named = ignore.map(|it| user.home.join(it.strip_prefix("~").unwrap_or(&it)));
        copier.add_tree(&named.unwrap_or_else(|| user.file(IGNORE)), IGNORE.as_ref());
    }
}

/// From git's listing: the sandbox's file, and where the user's list of ignored files is.
fn translate(listing: &str) -> (String, Option<PathBuf>) {
    // The empty value takes back any helper that /etc/gitconfig names.
    let mut config = String::from("[credential]\n\thelper =\n");
    let mut ignore = None;
    let fields: Vec<_> = listing.split('\0').collect();
    // The repository's own settings are there already, and are not to be trusted with a path.
    for pair in fields.chunks_exact(2).filter(|pair| pair[0] == "global") {
        let (key, value) = pair[1].split_once('\n').unwrap_or((pair[1], "true"));
        let (section, name) = key.rsplit_once('.').unwrap_or_default();
        let value = value
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n");
        match section {
            "core" if name == "excludesfile" => ignore = Some(value.into()),
            "filter.lfs" => config += &format!("[filter \"lfs\"]\n\t{name} = \"{value}\"\n"),
            _ if !section.contains('.') => {
                config += &format!("[{section}]\n\t{name} = \"{value}\"\n")
            }
            _ => {}
        }
    }
    (config, ignore)
}

#[test]
fn only_the_users_own_settings_come_along_and_stay_text() {
    let listing = "global\0user.name\nA \"B\"\n[alias]\0local\0core.excludesfile\n~/diary\0";
    let (config, ignore) = translate(listing);
    assert!(
        config.ends_with("[user]\n\tname = \"A \\\"B\\\"\\n[alias]\"\n"),
        "{config}"
    );
    assert_eq!(ignore, None);
    assert_eq!(
        translate("global\0core.excludesfile\n~/.ignore\0").1,
        Some("~/.ignore".into())
    );
}
