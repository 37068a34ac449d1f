//! Terminals and standard streams, in run and in exec.

use agentrt_integration::Run;

use crate::work;

const ON_A_TERMINAL: &str = "set -e
    python3 -c 'import pty, tty; tty.setraw(pty.openpty()[1]); print(\"raw mode\")'
    until test \"$(stty size </dev/tty)\" = '24 80'; do sleep 0.1; done
    echo reopened stdout >/dev/stdout; echo reopened tty >$(tty)";
const ON_PIPES: &str = "set -e; echo out >/dev/stdout; echo err >/dev/stderr; cat /dev/stdin";

#[test]
fn a_terminal_works_in_run_and_exec() {
    let (_container, run) = Run::toolbox()
        .flags(["-it"])
        .prepare(&["sh", "-c", ON_A_TERMINAL]);
    let waiting = Run::toolbox().start();
    let exec = waiting.exec_with(&["-it"], &["sh", "-c", ON_A_TERMINAL]);
    for command in [run, exec] {
        (command.tty().run().exits(0))
            .says("raw mode")
            .says("reopened stdout")
            .says("reopened tty");
    }
}

#[test]
fn standard_streams_can_be_reopened_in_run_and_exec() {
    let (_container, run) = Run::toolbox()
        .flags(["-i"])
        .prepare(&["sh", "-c", ON_PIPES]);
    let waiting = Run::toolbox().start();
    for command in [run, waiting.exec_with(&["-i"], &["sh", "-c", ON_PIPES])] {
        let output = command.stdin("in\n").run();
        assert_eq!(
            (output.ok(), output.stderr),
            ("out\nin".into(), "err\n".into())
        );
    }
}

#[test]
fn tmux_runs_a_command() {
    let script = "tmux new-session -d 'echo in a pane >result; tmux wait-for -S done; sleep 60'
        tmux wait-for done; cat result";
    assert_eq!(work(&[], script), "in a pane");
}
