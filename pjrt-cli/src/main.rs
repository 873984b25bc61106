//! The `pjrt` command.

fn main() -> std::process::ExitCode {
    pjrt_cli::main(std::env::args_os()).into()
}
