//! A terminal that has a name, and whose keys do what they do on Linux.

use agentrt_integration::Run;

use crate::{busybox, on_gvisor, under_runsc};

const PROMPT: &str = "import getpass; print('got', getpass.getpass('Password: ')[::-1])";
const RAW: &str = "
import os, signal, tty
signal.signal(signal.SIGINT, lambda *_: print('interrupted'))
tty.setraw(0); print('raw')
print(b''.join(os.read(0, 1) for _ in range(4)).hex())";

#[test]
fn a_password_is_read_from_dev_tty_in_run_and_exec() {
    let (_control, command) =
        under_runsc(&Run::busybox())
            .flags(["-it"])
            .prepare(&["sh", "-c", "echo >/dev/tty"]);
    command.tty().run().fails();

    let argv = ["sh", "-c", "python3 -c \"$0\" </dev/null", PROMPT];
    let (_container, run) = on_gvisor(Run::toolbox()).flags(["-it"]).prepare(&argv);
    let waiting = on_gvisor(Run::toolbox()).start();
    for command in [run, waiting.exec_with(&["-it"], &argv)] {
        let mut child = command.tty().spawn();
        child.wait_for("Password: ");
        child.send("drawer\r");
        child
            .finish()
            .exits(0)
            .says("got reward")
            .never_says("drawer");
    }
}

#[test]
fn an_exec_without_a_terminal_does_not_get_the_containers() {
    let container = busybox().flags(["-t"]).start();
    container.exec("echo stray >/dev/tty").fails();
    container
        .exec_with(&["-t"], &["sh", "-c", "echo own >/dev/tty"])
        .run()
        .says("own");
    container
        .docker(&["logs"])
        .run()
        .never_says("stray")
        .never_says("own");
}

#[test]
fn a_shell_interrupts_stops_and_continues_its_jobs() {
    let (_container, run) = on_gvisor(Run::toolbox())
        .flags(["-it"])
        .prepare(&["bash", "--norc"]);
    let mut shell = run.tty().spawn();
    // It must run nothing further, as gVisor can lose a stop that races an execve.
    let job = |product: &str| format!("perl -le 'print q(job ), {product}; sleep 3600'");
    shell.send(format!("{}\r", job("6 * 7")));
    shell.wait_for("job 42");
    shell.send("\x1a");
    shell.wait_for("Stopped");
    shell.send(format!("kill -CONT %1; kill %1; {}\r", job("7 * 7")));
    shell.wait_for("job 49");
    shell.send("\x03");
    shell.send("echo status $?; exit 5\r");
    shell.finish().exits(5).says("status 130");
}

#[test]
fn an_editor_gets_the_keys_that_would_be_signals() {
    let (_container, run) = on_gvisor(Run::toolbox())
        .flags(["-it"])
        .prepare(&["python3", "-c", RAW]);
    let mut editor = run.tty().spawn();
    editor.wait_for("raw");
    editor.send("\x03\x1a\x1c\0");
    editor
        .finish()
        .exits(0)
        .says("031a1c00")
        .never_says("interrupted");
}

#[test]
fn the_last_of_much_output_arrives() {
    let output = busybox().flags(["-t"]).sh("seq 100000");
    assert_eq!(
        output
            .ok()
            .lines()
            .filter(|line| line.trim().parse::<u32>().is_ok())
            .count(),
        100_000
    );
}
