//! What a workload can do, and see, through each kind of mount.

use std::io::ErrorKind;
use std::os::unix::net::{UnixListener, UnixStream};

use agentrt_stage::host::{private_layer, read_only, write_through};
use agentrt_workspace::{Parser, summary};

use crate::bench::{Bench, REPOSITORY};

const WORK: &str =
    "echo more >>src/a; echo more >>src/deep/b; chmod +x src/a; git mv src/deep src/moved
    echo new >src/moved/c; git add -A; git commit -qm second; test -z \"$(git status --porcelain)\"
    test \"$(cat src/moved/b)\" = $'two\\nmore'; test -z \"$(find . ! -user 65532)\"";

#[test]
fn the_workspace_is_writable_whoever_owns_it() {
    for owners in [
        "true",
        "chown -R 1000:1000 .; chmod 700 .",
        "chown -R 65532:65532 .",
        "chown -R 1000:1000 .; chown -R 0:0 src/deep .git/objects; chown 65532:7 src/a
         chown 4000000000:4000000000 .git/index; chmod 600 src/deep/b",
    ] {
        let bench = Bench::new(&format!("{REPOSITORY}; {owners}"));
        let state = || {
            (
                bench.snapshot("host"),
                bench.host("find . -printf '%p %U %G %C@\\n'"),
            )
        };
        let before = state();
        let mounted = bench.start();
        assert_eq!(
            bench.root_in("data", "find workspace/*/upper -mindepth 1"),
            ""
        );
        bench.agent(WORK);
        drop(mounted);
        assert_eq!(state(), before, "{owners}");
    }
}

#[test]
fn a_source_that_cannot_be_idmapped_or_is_an_overlay_works() {
    for mount in [
        "mount -t ramfs ramfs $HOST",
        "mkdir l u w; mount -t overlay overlay -o lowerdir=l,upperdir=u,workdir=w $HOST",
    ] {
        let bench = Bench::new("");
        bench.root_in("data", mount);
        bench.host(&format!("{REPOSITORY}; chown -R 1000:1000 ."));
        bench.session(WORK);
        let summary = summary(&bench.store(), Parser::InProcess)
            .unwrap()
            .to_string();
        assert_eq!(
            summary,
            "4 files changed (2 added, 1 modified, 1 deleted), and git's own files"
        );
    }
}

#[test]
fn changes_survive_a_restart_and_the_hosts_edits_show() {
    let bench = Bench::new("mkdir d; echo 1 >d/f; echo 2 >g; echo 3 >h; echo 4 >i; chown 7 i");
    bench.session("mv d e; echo mine >>g; mv i j");
    bench.host("echo theirs >h; mv g renamed; echo secret >.env");
    let seen = bench.session("ls -A; cat e/f g renamed h j");
    assert_eq!(seen, "e\ng\nh\nj\nrenamed\n1\n2\nmine\n2\ntheirs\n4");
}

#[test]
fn looking_changes_nothing() {
    let bench = Bench::new(REPOSITORY);
    bench.session("git status; git log; touch src/a; : >>src/deep/b; echo >t; rm t");
    assert!(!bench.holds_changes());
    bench.session("echo >t");
    assert!(bench.holds_changes());
}

const SECRETS: &str = "git init -q; mkdir -p .ssh app/.config/{gh,other} .aws; echo k >.ssh/id
    touch .env.{test,sample} app/.config/{gh,other}/f .aws/config ca.pem; git add -f .env.test .aws/config
    git commit -qm first; git branch my.key; touch .env app/.env.local app/tls.key .aws/credentials";
const HIDDEN: [&str; 6] = [
    ".aws/credentials",
    ".env",
    ".ssh",
    "app/.config/gh",
    "app/.env.local",
    "app/tls.key",
];

#[test]
fn secrets_are_gone_and_git_does_not_mind() {
    for index in [
        "true",
        "git update-index --index-version 4",
        "git update-index --split-index",
        "git add -N ca.pem",
        "rm -rf .git; git init -q --object-format=sha256; git add -f .env.test .aws/config; git commit -qm first",
    ] {
        let bench = Bench::new(&format!("{SECRETS}; {index}"));
        let mounted = bench.start();
        assert_eq!(mounted.hidden, HIDDEN, "{index}");
        assert_eq!(
            bench.agent("git add -A; git commit -qm all; git status --porcelain; git ls-files"),
            ".aws/config\n.env.sample\n.env.test\napp/.config/other/f\nca.pem"
        );
        bench.agent("mv app moved; ! test -e moved/.env.local && ! test -e .ssh/id");
    }
    let mut control = Bench::new(SECRETS);
    control.hide.clear();
    control.session("cat .ssh/id .env");
}

#[test]
fn nothing_spares_the_data_directory_within_a_source() {
    let mut bench = Bench::new("git init -q; mkdir -p state/[x]; touch state/[x]/f; git add -A");
    bench.hide = vec!["/state/[x]".into()];
    let store = bench.path("host/state/[x]/workspace");
    let _mounted = bench.mount(|host, staging| {
        agentrt_stage::host::copy_on_write(host, "/w".as_ref(), &store, staging)
    });
    assert_eq!(bench.agent("echo >new; ls -A state"), "");
    assert_eq!(
        summary(&store, Parser::InProcess).unwrap().to_string(),
        "1 file changed (1 added)"
    );
}

#[test]
fn mount_points_are_made_in_a_layer() {
    let mut bench = Bench::new("mkdir -p .ssh/sub; touch .ssh/id .ssh/sub/id .env");
    let points = [
        ("node_modules", true),
        ("a/b/c", false),
        (".env", false),
        (".ssh/sub/x", false),
    ];
    bench.mount_points = points.map(|(path, is_dir)| (path.into(), is_dir)).into();
    let before = bench.snapshot("host");
    let expected = "./.env\n./.ssh/sub/x\n./a/b/c";
    let look = "test -d node_modules; find . -type f | sort";
    assert_eq!(bench.session(look), expected);
    let _mounted = bench.mount(read_only);
    assert_eq!(bench.agent(look), expected);
    assert_eq!(bench.snapshot("host"), before);
    assert!(!bench.holds_changes());
}

#[test]
fn a_linked_worktree_is_explained() {
    let bench = Bench::new("");
    bench.root_in("data", &format!("{REPOSITORY}; git worktree add -q $HOST"));
    let missing = bench.path("data/.git/worktrees/host");
    assert!(bench.start().notes.contains(missing.to_str().unwrap()));
}

#[test]
fn read_only_covers_submounts() {
    let bench = Bench::new(
        "mkdir 'a b'; mount -t tmpfs -o mode=777 tmpfs 'a b'; mkdir 'a b/c'
         mount -t tmpfs -o mode=777 tmpfs 'a b/c'; echo deep >'a b/c/f'; touch 'a b/c/.env' file
         chmod 666 'a b/c/f'; mount --bind 'a b/c/f' file; chmod 777 .",
    );
    let mounted = bench.mount(read_only);
    assert_eq!(mounted.hidden, ["a b/c/.env"]);
    assert_eq!(
        bench.agent("cat 'a b/c/f' file; ls -A 'a b/c'"),
        "deep\ndeep\nf"
    );
    for path in ["new", "a b/new", "a b/c/f", "file"] {
        let refused = bench.try_agent(&format!("echo >>'{path}'")).stderr;
        assert!(String::from_utf8_lossy(&refused).contains("Read-only file system"));
        bench.agent(&format!("echo >>$HOST/'{path}'"));
    }
}

#[test]
fn the_kernels_file_systems_in_a_chroot_are_left_empty_and_unread() {
    let chroot = "mkdir proc sys; mount -t proc proc proc; mount -t sysfs sysfs sys; chmod 777 .";
    for is_workspace in [false, true] {
        let bench = Bench::new(chroot);
        bench.agent("test -e $HOST/proc/version; test -e $HOST/sys/class");
        let mounted = match is_workspace {
            true => bench.start(),
            false => bench.mount(read_only),
        };
        assert_eq!(bench.agent("find proc sys"), "proc\nsys");
        assert_eq!(mounted.hidden, [""; 0]);
        let notes = &mounted.notes;
        assert_eq!(
            notes.matches("kernel's own file systems").count(),
            2,
            "{notes}"
        );
    }
}

#[test]
fn read_only_opens_a_users_files_and_not_roots() {
    let bench = Bench::on_disk("echo s >shadow; chmod 600 shadow; echo p >passwd");
    let mounted = bench.mount(read_only);
    bench.agent("cat passwd; ! cat shadow");
    drop(mounted);
    bench.host("chown -R 1000:1000 .; chmod 700 .");
    let _mounted = bench.mount(read_only);
    bench.agent("cat passwd shadow");
}

#[test]
fn a_private_directory_that_cannot_be_idmapped_is_explained() {
    let bench = Bench::new("mount -t ramfs ramfs $HOST; chown 1000 $HOST; chmod 700 $HOST");
    assert!(bench.mount(read_only).notes.contains("chmod o+rX"));
    assert!(bench.mount(write_through).notes.contains("chown it to"));
}

#[test]
fn sockets_and_fifos_are_dead() {
    let bench = Bench::new("mkfifo -m 666 fifo");
    let _listener = UnixListener::bind(bench.path("host/socket")).unwrap();
    let mut options = std::fs::File::options();
    let _reader = options
        .read(true)
        .write(true)
        .open(bench.path("host/fifo"))
        .unwrap();
    let reach = |dir: &str| {
        let connected = UnixStream::connect(bench.path(dir).join("socket")).map_err(|e| e.kind());
        let mut write = bench.shell(dir, "dd if=/dev/null of=fifo oflag=nonblock conv=nocreat");
        (
            connected.map(drop),
            write.output().unwrap().status.success(),
        )
    };
    assert_eq!(reach("host"), (Ok(()), true));
    let store = bench.path("data/discarded");
    for kind in 0..4 {
        let _mounted = match kind {
            0 => bench.start(),
            1 => bench.mount(read_only),
            2 => bench.mount(write_through),
            _ => bench.mount(|host, staging| private_layer(host, &store, staging)),
        };
        assert_eq!(
            reach("inside"),
            (Err(ErrorKind::ConnectionRefused), false),
            "{kind}"
        );
    }
}

#[test]
fn a_private_layer_is_writable_and_leaves_the_source() {
    let bench = Bench::new("echo 1 >f; mkdir d; chown 5 d");
    let before = bench.snapshot("host");
    let _mounted = bench.mount(|host, staging| private_layer(host, &bench.path("data/t"), staging));
    bench.agent("echo 2 >>f; touch d/g");
    assert_eq!(bench.snapshot("host"), before);
}

#[test]
fn write_through_writes_as_the_owner_but_never_as_root() {
    let bench = Bench::on_disk("echo secret >.env; mkdir .ssh; touch .ssh/id; chown -R 1000:0 .");
    let mounted = bench.mount(write_through);
    assert_eq!(
        bench.agent("echo 1 >result; cat .env; ls -A .ssh; ! rm .env"),
        ""
    );
    assert_eq!(
        bench.host("stat -c %u:%g result; cat .env"),
        "1000:65532\nsecret"
    );
    drop(mounted);

    bench.host("chown 0:0 .");
    assert!(
        bench
            .mount(write_through)
            .notes
            .contains("chown it to 65532")
    );
    bench.host("chmod 777 .");
    let _mounted = bench.mount(write_through);
    bench.agent("cp /bin/true tool; chmod 6755 tool");
    assert_eq!(bench.host("stat -c %u:%g tool"), "65532:65532");
}

#[test]
fn a_setuid_file_in_the_layer_is_not_roots_and_is_out_of_reach() {
    let bench = Bench::new("cp /bin/true tool; chmod 4755 tool");
    bench.session("touch tool; cp tool other; chmod 4755 other");
    assert_eq!(
        bench.root_in("data", "find . -perm /4000 -printf '%U '"),
        "65532 65532"
    );
    assert_eq!(
        bench.root_in("data", "stat -c %a:%u workspace workspace/*"),
        "700:0\n700:0"
    );
}
