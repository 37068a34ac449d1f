//! `agentrt sandbox`: the same guards with no engine and no image, for root and for a user.
//!
//! Engines: bare
//! Long engines: bare@v2 bare+gvisor bare+vm

use std::net::TcpListener;

use agentrt_integration::mock::{Site, dns};
use agentrt_integration::{Cmd, Log, Scratch, USER, is_gvisor, json, sh};
use rustix::process::Signal;

/// Someone at work in a project directory, with a data directory of their own.
struct Caller {
    ordinary: bool,
    project: Scratch,
    data: Scratch,
}

impl Caller {
    fn command(&self, command: Cmd) -> Cmd {
        let command = command.dir(&self.project);
        if self.ordinary {
            command.as_user()
        } else {
            command
        }
    }

    fn agentrt(&self, args: &[&str]) -> Cmd {
        self.command(
            Cmd::new("agentrt")
                .args(["--data-dir", self.data.str()])
                .args(args),
        )
    }

    fn sandbox(&self, flags: &[&str], script: &str) -> Cmd {
        self.agentrt(flags)
            .args(["sandbox", "--", "sh", "-c", script])
    }

    /// The same script with no sandbox.
    fn control(&self, script: &str) -> Cmd {
        self.command(sh(script))
    }

    fn log(&self) -> Log {
        Log::printed_by(self.agentrt(&["log", "last", "--json"]))
    }
}

fn for_root_and_a_user(test: impl Fn(&Caller)) {
    for ordinary in [false, true] {
        eprintln!("as an ordinary user: {ordinary}");
        let caller = Caller {
            ordinary,
            project: Scratch::new(),
            data: Scratch::new(),
        };
        caller.project.write("notes", "original\n");
        caller.project.write(".env", "hunter2\n");
        if ordinary {
            caller.project.chown(USER);
            caller.data.chown(USER);
        }
        test(&caller);
    }
}

#[test]
fn the_command_is_sealed() {
    for_root_and_a_user(|caller| {
        let status = caller.sandbox(&[], "cat /proc/self/status").run();
        status.exits(0).never_says("Uid:\t0\t").says("Seccomp:\t2");
        for set in ["Inh", "Prm", "Eff", "Bnd"] {
            status.says(&format!("Cap{set}:\t0000000000000000"));
        }
        let mut acts = vec!["unshare --user true"];
        if is_gvisor() {
            // Its status lacks that line. 39 is PR_GET_NO_NEW_PRIVS.
            let ask = "python3 -c 'import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))'";
            assert_eq!(caller.sandbox(&[], ask).ok(), "1");
        } else {
            status
                .says("NoNewPrivs:\t1")
                .says("CapAmb:\t0000000000000000");
            // Landlock alone stops this one.
            acts.push("echo name >/proc/self/comm");
        }
        for act in acts {
            caller.control(act).ok();
            caller.sandbox(&[], act).run().fails();
        }
    });
}

#[test]
fn it_sees_system_directories_and_no_home_or_credential() {
    for_root_and_a_user(|caller| {
        caller.control("echo hunter2 >~/diary").ok();
        let snoop = "cat /root/diary /home/lab/diary ~/diary .env; echo $API_TOKEN; true";
        let control = caller.control(snoop).env("API_TOKEN", "hunter2").ok();
        assert!(control.matches("hunter2").count() >= 4, "{control}");
        caller
            .sandbox(&[], snoop)
            .env("API_TOKEN", "hunter2")
            .run()
            .exits(0)
            .never_says("hunter2");
        caller.sandbox(&[], "cat /etc/shadow").run().fails();
        // gVisor looks at a directory's mode before it looks at the mount.
        let error = match is_gvisor() {
            true => "Permission denied",
            false => "Read-only file system",
        };
        caller
            .sandbox(&[], "touch /usr/bin/new")
            .run()
            .fails()
            .says(error);
        let ordinary_work =
            "whoami >~/me && python3 -c 'print(6 * 7)' >/tmp/answer && cat /tmp/answer notes";
        assert_eq!(caller.sandbox(&[], ordinary_work).ok(), "42\noriginal");
    });
}

#[test]
fn changes_are_held_until_applied() {
    for_root_and_a_user(|caller| {
        caller
            .sandbox(&[], "echo edited >notes; echo new >added")
            .run()
            .exits(0)
            .says("2 files changed")
            .says("agentrt apply");
        assert_eq!(caller.project.read("notes"), "original\n");
        caller
            .agentrt(&["diff", "last"])
            .run()
            .exits(0)
            .says("+edited");
        caller.agentrt(&["apply", "last"]).ok();
        assert_eq!(
            caller.control("cat notes added; test -O added").ok(),
            "edited\nnew"
        );
    });
}

#[test]
fn it_reaches_allowed_hosts_alone_and_sums_up_refusals() {
    for_root_and_a_user(|caller| {
        let (allowed, other) = (Site::start(), Site::start());
        let fetch = |arguments: String| {
            caller
                .sandbox(
                    &["--allow", &allowed.name],
                    &format!("curl -fsS {arguments}"),
                )
                .run()
        };
        for proxy in ["", "--noproxy '*'"] {
            assert_eq!(
                fetch(format!("{proxy} http://{}/", allowed.name)).ok(),
                Site::GREETING
            );
            fetch(format!(
                "-o /dev/null --stderr /dev/null {proxy} http://{}/",
                other.name
            ))
            .fails()
            .says(&other.name);
            caller
                .log()
                .has(json!({"verdict": "deny", "host": other.name}));
        }
        assert!(other.requests().is_empty() && !dns::was_asked(&other.name));

        let service = TcpListener::bind("127.0.0.1:0").unwrap();
        let knock = format!(
            "bash -c ': </dev/tcp/127.0.0.1/{}'",
            service.local_addr().unwrap().port()
        );
        caller.control(&knock).ok();
        caller.sandbox(&[], &knock).run().fails();
    });
}

#[test]
fn statuses_tell_the_command_the_deadline_and_a_refusal_apart() {
    for_root_and_a_user(|caller| {
        caller
            .sandbox(&[], "cat; exit 7")
            .stdin("input")
            .run()
            .exits(7)
            .says("input");
        caller
            .sandbox(&["--timeout", "1s"], "sleep 3600")
            .run()
            .exits(137);
        caller
            .log()
            .has(json!({"kind": "limit", "reason": "timeout"}));
        caller.sandbox(&["--allow", "*"], "true").run().exits(125);
        caller
            .sandbox(&["--profile", "nonesuch"], "true")
            .run()
            .exits(125)
            .says("nonesuch");
        caller
            .agentrt(&["sandbox", "--", "nonesuch"])
            .run()
            .exits(127)
            .says("nonesuch");
    });
}

#[test]
fn a_terminal_works_and_is_not_the_callers() {
    for_root_and_a_user(|caller| {
        // No program is started at the end: dash loses a Ctrl-C that comes just as it forks.
        let mut shell = caller
            .sandbox(
                &[],
                "stty size; read -r word; echo got-$word; read -r never",
            )
            .tty()
            .spawn();
        shell.wait_for("24 80");
        shell.send("it\r");
        shell.wait_for("got-it");
        shell.send("\x03");
        shell.finish().exits(130);
    });
}

#[test]
fn the_command_ends_with_its_caller() {
    for_root_and_a_user(|caller| {
        for signal in [Signal::TERM, Signal::KILL] {
            let mut sandbox = caller
                .sandbox(&[], "echo ready; sleep 3600")
                .limit(30)
                .spawn();
            sandbox.wait_for("ready");
            sandbox.signal(signal);
            // Its streams end only when the command has.
            sandbox.finish().fails();
        }
    });
}

#[test]
fn a_user_needs_no_flag_and_no_set_up() {
    let project = Scratch::new();
    project.chown(USER);
    let without_runtime_directory =
        "unset XDG_RUNTIME_DIR; agentrt sandbox -- touch made && agentrt diff last --stat";
    sh(without_runtime_directory)
        .as_user()
        .dir(&project)
        .run()
        .exits(0)
        .says("made");
    sh("test -d ~/.local/*/agentrt").as_user().ok();
}

#[test]
fn a_host_that_forbids_user_namespaces_gets_the_cure() {
    let project = Scratch::new();
    project.chown(USER);
    let forbid = "echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --reuid lab --regid lab --clear-groups agentrt sandbox -- true";
    // The limit is set in a user namespace that maps every id, so the machine keeps its own.
    let mut inside = Cmd::new("unshare")
        .args([
            "--user",
            "--keep-caps",
            "sh",
            "-c",
            "echo ready; read -r _; exec sh -c \"$0\"",
            forbid,
        ])
        .env("HOME", "/home/lab")
        .dir(&project)
        .spawn();
    inside.wait_for("ready");
    for map in ["uid_map", "gid_map"] {
        std::fs::write(format!("/proc/{}/{map}", inside.pid()), "0 0 65536").unwrap();
    }
    inside.send("\n");
    inside
        .finish()
        .exits(125)
        .says("user namespace")
        .says("AppArmor");
}

#[test]
fn it_says_why_it_ended_and_what_is_doubtful() {
    for_root_and_a_user(|caller| {
        let slow = caller.sandbox(&["--timeout", "1s"], "sleep 600").run();
        slow.exits(137).says("ended at its deadline");
        caller
            .agentrt(&["sandbox", "--alow", "a.test", "--", "true"])
            .run()
            .exits(125)
            .says("--allow");

        let misspelt = "[network]\nallow = [\"a.test\"]\n[[network.http]]\nhost = \"a.tset\"\nallow = [\"GET /\"]";
        let profile = caller.data.write("misspelt.toml", misspelt);
        let doubted = caller
            .sandbox(&["--profile", profile.to_str().unwrap()], "true")
            .run();
        doubted.exits(0).says("a.tset has HTTP rules");
    });
}

#[test]
fn hosts_add_up_on_both_sides_of_the_verb() {
    for_root_and_a_user(|caller| {
        let flags = [
            "--allow",
            "a.test",
            "sandbox",
            "--allow",
            "b.test,c.test",
            "--",
            "true",
            "--allow",
            "d.test",
        ];
        caller.agentrt(&flags).ok();
        let start = caller.log().has(json!({"kind": "start"}));
        assert_eq!(start["allow"], json!(["a.test", "b.test", "c.test"]));
    });
}
