//! The sandbox user as a real one: its ids, its home, and its lines in passwd and group.

use std::path::Path;

use agentrt_policy::{Profile, User};
use oci_spec::runtime::Process;

use crate::facts::{Engine, Facts};
use crate::mounts::{is_system_directory, normal};

const NAME: &str = "sandbox";
const FRESH_HOME: &str = "/home/sandbox";
/// Each entry of passwd costs a look into the image, and each home a mount.
const MOST_ENTRIES: usize = 500;
const MOST_HOMES: usize = 32;

pub(crate) struct Account {
    pub user: User,
    pub home: String,
    /// The spec's `HOME`, if it cannot be one.
    pub unfit_home: Option<String>,
    /// The image's other users that have a home of their own, each with that.
    pub other_homes: Vec<(u32, String)>,
    /// The image's files as they must read, where that differs from how they do.
    pub passwd: Option<String>,
    pub group: Option<String>,
}

/// `uid` and `gid`, with `stand_in` in the place of root.
pub(super) fn without_root(uid: u32, gid: u32, stand_in: User) -> User {
    match (uid, gid) {
        (0, _) => stand_in,
        (_, 0) => User {
            uid,
            gid: stand_in.gid,
        },
        _ => User { uid, gid },
    }
}

impl Account {
    pub fn of(process: &Process, profile: &Profile, facts: &Facts<'_>) -> Self {
        let named = process.user();
        let user = without_root(named.uid(), named.gid(), profile.process.user);
        let read = |path| facts.probe.image_file(Path::new(path)).unwrap_or_default();
        let passwd = read("/etc/passwd");
        let group = read("/etc/group");

        let entry = find(&passwd, named.uid());
        let field = |index| entry.and_then(|line| line.split(':').nth(index));
        let set = process
            .env()
            .iter()
            .flatten()
            .rev()
            .find_map(|it| it.strip_prefix("HOME="));
        let roots = (named.uid() == 0).then_some("/root");
        let home = [set, field(5), roots]
            .into_iter()
            .flatten()
            .find(|home| is_home(home, facts));
        let home = home.unwrap_or(FRESH_HOME);

        let shell = field(6)
            .filter(|shell| shell.ends_with("sh"))
            .unwrap_or("/bin/sh");
        let User { uid, gid } = user;
        Self {
            user,
            home: home.into(),
            unfit_home: set.filter(|set| *set != home).map(Into::into),
            other_homes: other_homes(&passwd, uid, facts),
            passwd: match find(&passwd, uid) {
                // ssh and Java go by this field, not by $HOME.
                Some(line) => Some(with_home(&passwd, line, home)).filter(|new| *new != passwd),
                None => Some(with_line(
                    &passwd,
                    &format!("x:{uid}:{gid}::{home}:{shell}"),
                    uid,
                )),
            },
            group: find(&group, gid)
                .is_none()
                .then(|| with_line(&group, &format!("x:{gid}:"), gid)),
        }
    }
}

/// A system's user has some shared directory for a home, such as /usr/sbin or /var/mail.
fn other_homes(passwd: &str, first_user: u32, facts: &Facts<'_>) -> Vec<(u32, String)> {
    if facts.engine == Engine::Sandbox {
        return Vec::new();
    }
    let entries = passwd.lines().take(MOST_ENTRIES).filter_map(|line| {
        let fields: Vec<_> = line.split(':').collect();
        let uid: u32 = fields.get(2)?.parse().ok()?;
        let home = *fields.get(5)?;
        let is_its_own =
            || home.starts_with("/home/") || facts.probe.image_owner(home.as_ref()) == Some(uid);
        (uid != 0 && uid != first_user && is_its_own() && is_home(home, facts))
            .then(|| (uid, home.into()))
    });
    entries.take(MOST_HOMES).collect()
}

pub(super) fn home_of(passwd: &str, uid: u32) -> Option<String> {
    let home = find(passwd, uid)?.split(':').nth(5)?;
    let is_usable = home.starts_with('/') && home != "/nonexistent" && !home.contains('\0');
    (is_usable && !is_system_directory(&normal(home.as_ref()))).then(|| home.into())
}

fn is_home(home: &str, facts: &Facts<'_>) -> bool {
    let path = Path::new(home);
    path.is_absolute()
        && home != "/nonexistent"
        && !home.contains([':', '\n'])
        && facts
            .probe
            .image_directory(&normal(path))
            .is_some_and(|real| !is_system_directory(&real))
}

/// The line with `id` in its third field, where passwd and group both have it.
fn find(file: &str, id: u32) -> Option<&str> {
    file.lines()
        .find(|line| line.split(':').nth(2).and_then(|it| it.parse().ok()) == Some(id))
}

fn with_home(passwd: &str, entry: &str, home: &str) -> String {
    let mut fields: Vec<_> = entry.split(':').collect();
    fields.resize(7, "");
    fields[5] = home;
    let rewritten = fields.join(":");
    // Only the first, which is the one that counts. An image can repeat it a million times.
    let mut rewritten = Some(rewritten.as_str());
    passwd
        .lines()
        .flat_map(|line| [rewritten.take_if(|_| line == entry).unwrap_or(line), "\n"])
        .collect()
}

fn with_line(file: &str, rest: &str, id: u32) -> String {
    let taken = file
        .lines()
        .any(|line| line.split(':').next() == Some(NAME));
    let line = if taken {
        format!("{NAME}{id}:{rest}")
    } else {
        format!("{NAME}:{rest}")
    };
    file.lines()
        .chain([line.as_str()])
        .flat_map(|line| [line, "\n"])
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_repeated_entry_does_not_multiply_the_home() {
        let entry = "a::7:";
        let home = "/h".repeat(2000);
        let passwd = format!("{entry}\n").repeat(1000);
        let new = super::with_home(&passwd, entry, &home);
        assert!(new.starts_with(&format!("a::7:::{home}:\n")));
        assert!(new.len() < passwd.len() + 2 * home.len());
    }
}
