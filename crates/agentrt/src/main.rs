//! The program is in the library, where a fuzz target can reach it.

fn main() -> std::process::ExitCode {
    agentrt::main()
}
