//! Finding, locking and expiring sessions.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, SystemTime};

use agentrt_session::{Error, Log, Meta, Retention, Session, Spared, Store};
use tempfile::TempDir;

fn store() -> (TempDir, Store) {
    let dir = TempDir::new().unwrap();
    let store = Store::new(&dir.path().join("data"));
    (dir, store)
}

fn begin(store: &Store, id: &str) -> Session {
    let meta = Meta {
        id: id.into(),
        name: Some(format!("name-{id}")),
        ..Meta::default()
    };
    store.begin(meta).unwrap()
}

fn aged(store: &Store, id: &str, days: u64) -> Session {
    let session = begin(store, id);
    fs::write(session.log_path(), "0123456789\n").unwrap();
    let then = SystemTime::now() - Duration::from_secs(days * 86_400);
    File::open(session.log_path())
        .unwrap()
        .set_modified(then)
        .unwrap();
    session
}

fn ids(sessions: &[Session]) -> Vec<&str> {
    sessions
        .iter()
        .map(|session| session.meta().id.as_str())
        .collect()
}

#[test]
fn a_session_is_found_by_id_prefix_name_or_last() {
    let (_dir, store) = store();
    assert!(matches!(store.find("last"), Err(Error::Unknown { .. })));
    for id in ["ab", "abc1", "abd2", "abc1"] {
        begin(&store, id);
    }
    for (query, id) in [
        ("ab", "ab"),
        ("abd", "abd2"),
        ("name-ab", "ab"),
        ("last", "abc1"),
    ] {
        assert_eq!(store.find(query).unwrap().meta().id, id);
    }
    assert!(matches!(store.find("a"), Err(Error::Ambiguous { .. })));
    for query in ["", "z", "..", "../sessions/ab"] {
        assert!(
            matches!(store.find(query), Err(Error::Unknown { .. })),
            "{query}"
        );
    }
    assert_eq!(ids(&store.list().unwrap()), ["abc1", "abd2", "ab"]);
    let escaping = Meta {
        id: "../x".into(),
        ..Meta::default()
    };
    assert!(matches!(store.begin(escaping), Err(Error::BadId(_))));
}

#[test]
fn a_session_is_private_to_its_owner() {
    let (_dir, store) = store();
    let session = begin(&store, "a");
    let _log = Log::open(&session, 1 << 20).unwrap();
    let files = fs::read_dir(session.dir())
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for path in files.chain(session.dir().ancestors().take(3).map(Into::into)) {
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{path:?}"
        );
    }
}

#[test]
fn a_newer_session_is_left_alone_and_a_damaged_one_stays_in_reach() {
    let (_dir, store) = store();
    let (newer, damaged) = (begin(&store, "newer"), begin(&store, "damaged"));
    fs::write(newer.dir().join("meta.json"), "{\"v\":2}").unwrap();
    fs::write(damaged.dir().join("meta.json"), "").unwrap();
    assert!(
        store
            .find("newer")
            .unwrap_err()
            .to_string()
            .contains("upgrade agentrt")
    );
    assert!(matches!(
        store.begin(newer.meta().clone()),
        Err(Error::Newer { .. })
    ));
    assert_eq!(ids(&store.list().unwrap()), ["damaged"]);
}

#[test]
fn running_and_exclusive_shut_each_other_out() {
    let (_dir, store) = store();
    let session = begin(&store, "a");
    let passed_on = session
        .hold()
        .unwrap()
        .as_fd()
        .try_clone_to_owned()
        .unwrap();
    assert!(session.is_running() && session.hold().is_ok());
    assert!(matches!(session.exclusive(), Err(Error::Running(_))));
    drop(passed_on);

    let exclusive = session.exclusive().unwrap();
    assert!(!session.is_running() && matches!(session.hold(), Err(Error::Busy(_))));
    drop(exclusive);
    assert!(session.hold().is_ok());
}

#[test]
fn retention_goes_by_age_number_and_size() {
    let (_dir, store) = store();
    for (id, days) in [("a", 1), ("b", 2), ("c", 31), ("owner", 40)] {
        aged(&store, id, days);
    }
    let standard = Retention::STANDARD;
    let expired = |retention| store.expired(retention).unwrap();
    assert_eq!(ids(&expired(standard)), ["c", "owner"]);
    assert_eq!(
        ids(&expired(Retention {
            sessions: 1,
            ..standard
        })),
        ["b", "c", "owner"]
    );
    assert_eq!(
        ids(&expired(Retention {
            log_bytes: 15,
            ..standard
        })),
        ["b", "c", "owner"]
    );
    store
        .begin(Meta {
            id: "a".into(),
            network: Some("owner".into()),
            ..Meta::default()
        })
        .unwrap();
    assert_eq!(ids(&expired(standard)), ["c"]);
}

#[test]
fn expiry_spares_what_runs_or_holds_changes_and_then_rests() {
    let (_dir, store) = store();
    let [_, running, serving, changed] =
        ["old", "running", "serving", "changed"].map(|id| aged(&store, id, 31));
    let _held = (
        running.hold().unwrap(),
        Log::open(&serving, 1 << 20).unwrap(),
    );
    fs::create_dir(changed.workspace_dir()).unwrap();
    store.expire(|it| it.workspace_dir().exists()).unwrap();
    assert_eq!(
        ids(&store.list().unwrap()),
        ["changed", "serving", "running"]
    );

    aged(&store, "late", 31);
    store.expire(|it| it.workspace_dir().exists()).unwrap();
    let pruned = store
        .remove(store.list().unwrap(), |it| it.workspace_dir().exists())
        .unwrap();
    assert_eq!(ids(&pruned.removed), ["late"]);
    let reasons: Vec<_> = pruned.spared.iter().map(|(_, why)| *why).collect();
    assert_eq!(
        reasons,
        [Spared::HoldsChanges, Spared::InUse, Spared::InUse]
    );
    assert_eq!(store.find("last").unwrap().meta().id, "changed");
}

#[test]
fn removal_takes_any_depth_and_follows_no_link() {
    let (dir, store) = store();
    let session = begin(&store, "a");
    let (outside, deep) = (dir.path().join("outside"), session.workspace_dir());
    fs::create_dir_all(outside.join("kept")).unwrap();
    fs::create_dir(&deep).unwrap();
    symlink(&outside, deep.join("link")).unwrap();
    for _ in 0..3000 {
        let parent = session.dir().join("parent");
        fs::create_dir(&parent).unwrap();
        fs::rename(&deep, parent.join("child")).unwrap();
        fs::rename(&parent, &deep).unwrap();
    }
    fs::set_permissions(&deep, fs::Permissions::from_mode(0o000)).unwrap();
    assert_eq!(
        store
            .remove(vec![session], |_| false)
            .unwrap()
            .removed
            .len(),
        1
    );
    assert!(outside.join("kept").exists() && !dir.path().join("data/trash").exists());
}

#[test]
fn the_latest_are_found_without_looking_at_the_rest() {
    let (_dir, store) = store();
    let as_listed = |count: usize| {
        let all = store.ids().unwrap();
        let (latest, more) = store.latest(count).unwrap();
        assert_eq!(latest, all[..count.min(all.len())]);
        assert_eq!(more, all.len().saturating_sub(count));
    };
    as_listed(3);
    for id in ["a", "b", "c", "d", "e", "c", "c", "a", "f"] {
        begin(&store, id);
        (0..8).for_each(as_listed);
    }
    store
        .remove(vec![store.find("a").unwrap()], |_| false)
        .unwrap();
    (0..8).for_each(as_listed);

    // Only a look at every session can tell that this one claims to be the newest.
    let meta = File::open(store.find("b").unwrap().dir().join("meta.json")).unwrap();
    meta.set_modified(SystemTime::now() + Duration::from_secs(60))
        .unwrap();
    begin(&store, "g");
    assert_eq!(store.ids().unwrap()[0], "b");
    assert_eq!(store.latest(2).unwrap(), (vec!["g".into(), "f".into()], 4));
}
