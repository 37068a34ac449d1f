//! Which changes `apply` holds back: those that the host would later run or trust unasked.

use std::collections::HashSet;

use super::{Change, Changes};
use crate::error::Result;
use crate::fs::{Kind, path};
use crate::git::{self, Index};

/// The path to name, which is the change's own or a directory above it, and the reason.
pub type Hold<'a> = (&'a [u8], &'static str);

/// `NAMES`, each as its directory (or nothing) and its last component, with the reason.
type Names = [((&'static str, &'static str), &'static str)];

const GIT: &str = "git runs it, or what it names";
const HISTORY: &str = "it removes or rewrites git's history";
const NAMED: &str = "a hook or a setting on the host leads to it";
const TOOL: &str = "a tool on the host runs it, or what it names";
const EDITOR: &str = "an editor runs what its settings name";
const AGENT: &str = "an agent runs what its settings name";
const SHELL: &str = "a shell or a login runs it";
const CI: &str = "CI runs it on the next push";

/// Paths by their last components, folded. Everything beneath one is held with it.
const NAMES: [(&str, &str); 6] = [
    (
        GIT,
        ".gitmodules .gitconfig .config/git .githooks .husky .hg/hgrc .lfsconfig",
    ),
    (
        TOOL,
        ".envrc .pre-commit-config.yaml .pre-commit-config.yml lefthook.yml .lefthook.yml \
         lefthook-local.yml .cargo/config .cargo/config.toml .mise.toml mise.toml .gdbinit .lldbinit",
    ),
    (
        EDITOR,
        ".vscode .idea .devcontainer .devcontainer.json .zed .helix .exrc .vimrc .nvim.lua .nvimrc \
         .dir-locals.el .emacs .emacs.d .config/nvim",
    ),
    (
        AGENT,
        ".mcp.json .claude .claude.json .codex .cursor .gemini .windsurf .continue .opencode \
         opencode.json .aider.conf.yml .config/agentrt",
    ),
    (
        SHELL,
        ".profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .zshrc .zshenv \
         .zprofile .zlogin .zlogout .cshrc .tcshrc .kshrc .xprofile .xinitrc .pam_environment .ssh \
         .config/fish .config/autostart .config/systemd .config/environment.d .local/bin",
    ),
    (
        CI,
        ".github/workflows .github/actions .gitlab-ci.yml .circleci .buildkite .forgejo/workflows \
         .gitea/workflows .travis.yml azure-pipelines.yml bitbucket-pipelines.yml jenkinsfile",
    ),
];

/// What may change at the top of a git directory. Anything else there is held, known or not.
const GIT_STATE: &str = "objects refs reftable logs index head orig_head fetch_head merge_head \
    cherry_pick_head revert_head rebase_head auto_merge merge_msg merge_mode merge_rr squash_msg \
    commit_editmsg tag_editmsg packed-refs shallow description branches rr-cache lfs info hooks \
    modules worktrees";
/// What is held at any depth where one git directory can lie within another.
const GIT_CONTROL: &str = "config config.worktree commondir gitdir alternates http-alternates \
    attributes grafts rebase-merge rebase-apply sequencer";

impl Changes {
    /// For each change, why it is held back, if it is.
    pub(super) fn holds(&self) -> Result<Vec<Option<Hold<'_>>>> {
        let names: Vec<_> = (NAMES.iter())
            .flat_map(|&(reason, names)| names.split(' ').map(move |name| (name, reason)))
            .map(|(name, reason)| (name.rsplit_once('/').unwrap_or(("", name)), reason))
            .collect();
        let targets = self.named_by_held_files(&names)?;
        let mut holds = Vec::with_capacity(self.list.len());
        for change in &self.list {
            let target = path::lineage(&change.path).find(|at| targets.contains(*at));
            holds.push(self.hold(change, &names)?.or(target.map(|at| (at, NAMED))));
        }
        Ok(holds)
    }

    /// The ordinary paths to which the host has handed a held one's job: by a symlink, such as
    /// `.git/hooks/pre-commit` to `scripts/check`, or in a repository's configuration.
    fn named_by_held_files(&self, names: &Names) -> Result<HashSet<Vec<u8>>> {
        let mut targets = HashSet::new();
        let Some(host) = self.view.host.as_ref().filter(|_| !self.list.is_empty()) else {
            return Ok(targets);
        };
        let mut add = |from: &[u8], target: &[u8]| {
            let absolute = path::native(target).strip_prefix(host.root()).ok();
            let inside = absolute.map_or_else(|| resolve(from, target), path::normal);
            targets.extend(inside);
        };
        for (at, record) in &self.view.baseline.records {
            let dir = path::parent(at);
            if record.stamp.kind == Kind::Symlink {
                let removal = Change {
                    path: at.clone(),
                    old: Some(record.stamp),
                    new: None,
                    conflict: None,
                };
                if self.hold(&removal, names)?.is_some()
                    && let Ok(target) = host.link_target(at)
                {
                    add(dir, &target);
                }
            } else if path::name(at) == b"config"
                && path::name(dir) == b".git"
                && let Ok(config) = host.file(at)
            {
                for (key, value) in git::settings(&config) {
                    match &key[..] {
                        b"hookspath" | b"fsmonitor" => add(path::parent(dir), &value),
                        // Of an `[include]`.
                        b"path" => add(dir, &value),
                        _ => {}
                    }
                }
            }
        }
        Ok(targets)
    }

    fn hold<'a>(&'a self, change: &'a Change, names: &Names) -> Result<Option<Hold<'a>>> {
        let at = change.path.as_slice();
        let mut prefixes: Vec<_> = path::lineage(at).collect();
        prefixes.reverse();
        let folded: Vec<_> = path::components(at).map(fold).collect();
        let mut is_vendored = false;
        for (depth, (name, &prefix)) in folded.iter().zip(&prefixes).enumerate() {
            if name == ".git" || name == "git~1" {
                let hold = self.git_hold(change, &prefixes[depth..], &folded[depth + 1..]);
                if hold.is_some() {
                    return Ok(hold);
                }
            } else if matches!(&name[..], "config" | "hooks" | "commondir")
                && self.is_bare_repository(path::parent(prefix))
            {
                return Ok(Some((prefix, GIT)));
            }
            // Packages ship their authors' settings by the hundred, and nothing opens those.
            is_vendored |= name == "node_modules" || name == "site-packages";
            let parent = depth.checked_sub(1).map_or("", |above| &folded[above]);
            let mut known = names.iter().filter(|_| !is_vendored);
            if let Some((_, reason)) =
                known.find(|((dir, last), _)| last == name && (dir.is_empty() || *dir == parent))
            {
                return Ok(Some((prefix, reason)));
            }
        }
        let Some(new) = &change.new else {
            return Ok(None);
        };
        let name = folded.last().map_or("", String::as_str);
        let reason = match new.stamp.kind {
            Kind::File if new.stamp.mode & 0o6000 != 0 => "it is setuid or setgid",
            Kind::File | Kind::Symlink if name == "head" && self.wakes_a_repository(at) => GIT,
            Kind::File if name.ends_with(".code-workspace") => EDITOR,
            Kind::Fifo => "it is a FIFO, which blocks whatever reads it",
            // `.github` as a link would put any directory's `workflows` in force.
            Kind::Symlink if names.iter().any(|((dir, _), _)| *dir == name) => {
                "it is a link in place of a directory of settings"
            }
            Kind::Symlink => match resolve(path::parent(at), &self.view.link_target(at, new)?) {
                None => "it is a link that leads out of the workspace",
                Some(target) if self.view.baseline.hides(&target) => {
                    "it is a link to a hidden file"
                }
                Some(_) => return Ok(None),
            },
            _ => return Ok(None),
        };
        Ok(Some((at, reason)))
    }

    /// `prefixes` run from the git directory down to the change, and `inner` are the names below it.
    fn git_hold<'a>(
        &self,
        change: &Change,
        prefixes: &[&'a [u8]],
        inner: &[String],
    ) -> Option<Hold<'a>> {
        let (git_dir, at) = (*prefixes.first()?, *prefixes.last()?);
        let own_change = self.position(git_dir).map(|index| &self.list[index]);
        if own_change.is_some_and(|own| own.is_about_a_file()) {
            return Some((git_dir, GIT));
        } else if own_change.is_some_and(|own| own.new.is_none()) {
            return Some((git_dir, HISTORY));
        }
        let (top, last) = (inner.first()?.as_str(), inner.last()?);
        let is_in = |list: &str, name: &str| list.split(' ').any(|known| known == name);
        if !is_in(GIT_STATE, top) && !top.starts_with("sharedindex.") && !top.starts_with("bisect_")
        {
            return Some((prefixes[1], GIT));
        }
        // A branch may have any name.
        let names = inner.iter().zip(&prefixes[1..]);
        for (name, &prefix) in names.filter(|_| top != "refs" && top != "logs") {
            let is_hook = name == "hooks" && change.is_about_a_file() && !last.ends_with(".sample");
            let is_object = name == "objects" && !inner.iter().any(|name| name == "info");
            if is_in(GIT_CONTROL, name) {
                return Some((prefix, GIT));
            } else if is_hook {
                return Some((at, GIT));
            } else if is_object && change.old_file().is_some() {
                return Some((prefix, HISTORY));
            }
        }
        let new = change.new.as_ref()?;
        if new.stamp.kind == Kind::Symlink {
            return Some((at, GIT));
        }
        let is_index = last == "index" || last.starts_with("sharedindex.");
        (is_index && self.tracks_hidden(change, git_dir)).then_some((
            at,
            "it makes git track a hidden file, which the next container would then see",
        ))
    }

    fn tracks_hidden(&self, change: &Change, git_dir: &[u8]) -> bool {
        let file = (change.new_file()).and_then(|new| self.view.file(&change.path, new).ok());
        let Some(index) = file.as_ref().and_then(Index::read) else {
            return false;
        };
        let top = path::parent(git_dir);
        let is_own = path::parent(&change.path) == git_dir;
        let mut hidden = self.view.baseline.hidden.iter();
        hidden.any(|hidden| match path::below(hidden, top) {
            Some(rest) if is_own => index.tracks(rest),
            // A submodule's top is not known here, so every tail of the path counts.
            Some(rest) => path::lineage(rest).any(|dir| {
                path::below(rest, path::parent(dir)).is_some_and(|tail| index.tracks(tail))
            }),
            None => false,
        })
    }

    /// git takes a directory with a `HEAD` in it for a repository, whatever its name.
    fn is_bare_repository(&self, dir: &[u8]) -> bool {
        let has = |name: &[u8]| self.has(dir, name);
        git::split_git_dir(dir).is_none_or(|(_, inner)| !inner.is_empty())
            && (has(b"HEAD") || has(b"head") && has(b"objects"))
    }

    /// Whether this new `HEAD` would put in force what an earlier `apply` let through as harmless.
    fn wakes_a_repository(&self, head: &[u8]) -> bool {
        let (dir, known) = (path::parent(head), &self.view.baseline.records);
        let controls = [&b"config"[..], b"hooks", b"commondir"];
        !known.contains_key(head)
            && (controls.iter()).any(|name| known.contains_key(&path::join(dir, name)))
    }

    fn has(&self, dir: &[u8], name: &[u8]) -> bool {
        let at = path::join(dir, name);
        self.view.nodes.contains_key(&at) || self.view.baseline.records.contains_key(&at)
    }
}

/// A name as a file system that ignores case might take it. Such a one may also skip invisible
/// characters (HFS+), or trailing dots and spaces and a `:stream` (NTFS).
fn fold(name: &[u8]) -> String {
    let is_ignorable = |c: &char| {
        matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}')
    };
    let name = String::from_utf8_lossy(name);
    let name = name.split([':', '\\']).next().unwrap_or_default();
    let mut folded = if name.is_ascii() {
        name.to_ascii_lowercase()
    } else {
        let visible: String = name.chars().filter(|c| !is_ignorable(c)).collect();
        // Through upper case, so that the long s becomes `s`.
        visible.to_uppercase().to_lowercase()
    };
    folded.truncate(folded.trim_end_matches(['.', ' ']).len());
    folded
}

/// Where `target` leads from `dir`, unless that may be outside the tree. A `..` after a name counts
/// as outside, since that name may itself be a link.
fn resolve(dir: &[u8], target: &[u8]) -> Option<Vec<u8>> {
    if target.starts_with(b"/") {
        return None;
    }
    let (mut at, mut has_descended) = (dir.to_vec(), false);
    for name in path::components(target).filter(|name| *name != b".") {
        if name != b".." {
            (at, has_descended) = (path::join(&at, name), true);
        } else if has_descended || at.is_empty() {
            return None;
        } else {
            at.truncate(path::parent(&at).len());
        }
    }
    Some(at)
}
