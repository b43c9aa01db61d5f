//! The start and the end of each of Surety's programs.

use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;

use clap::Parser;
use tokio::runtime::Builder;
use tracing::Level;

use crate::failure::{Exit, Failure, Result};
use crate::log;
use crate::output::{Output, lost_output};

/// As much as a main thread has. In a debug build, a call comes close to overflowing the default.
const STACK_BYTES: usize = 8 << 20;
/// A thread that reads stdin may never end, so shutdown waits no longer than this.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

static NAME: OnceLock<&str> = OnceLock::new();

/// The running program, for a message that names one of its commands.
pub fn name() -> &'static str {
    NAME.get().unwrap_or(&"surety")
}

/// A program's subcommands.
pub trait Program: clap::Subcommand {
    fn execute(self, output: Output) -> impl Future<Output = Result<Exit>>;

    /// Whether it logs its work by default, as a server does.
    fn logs_activity(&self) -> bool {
        false
    }

    /// A command that makes one quick check starts faster without a thread pool.
    fn needs_threads(&self) -> bool {
        true
    }
}

// A doc comment here would replace each program's help.
#[derive(clap::Args)]
pub struct Invocation<P: Program> {
    #[command(subcommand)]
    command: P,
    /// Print one JSON document on stdout
    #[arg(long, global = true)]
    json: bool,
}

/// Exits on wrong usage, which `--json` also gets as a document.
pub fn parse<Cli: Parser>() -> Cli {
    Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
            Output::Json.failure_document(&Failure::usage(error.to_string().trim()));
        }
        error.exit()
    })
}

impl<P: Program> Invocation<P> {
    pub fn run(self, name: &'static str) -> ExitCode {
        NAME.get_or_init(|| name);
        log::start(if self.command.logs_activity() { Level::INFO } else { Level::ERROR });
        let output = if self.json { Output::Json } else { Output::Text };
        let mut threads = match self.command.needs_threads() {
            true => Builder::new_multi_thread(),
            false => Builder::new_current_thread(),
        };
        let threads = threads.thread_stack_size(STACK_BYTES).enable_all().build();
        let result = threads.map_err(Failure::unavailable).and_then(|threads| {
            let result = threads.block_on(self.command.execute(output));
            // A thread that has used the TSS crashes if it ends while `exit` tears OpenSSL down.
            threads.shutdown_timeout(SHUTDOWN_TIMEOUT);
            result
        });
        log::report_repeats(Duration::ZERO);
        let result = result.and_then(|exit| match lost_output() {
            Some(error) => Err(Failure::unavailable(error)
                .within("the command ran, but its output could not be written")),
            None => Ok(exit),
        });
        let exit = result.unwrap_or_else(|failure| {
            output.failure(&failure);
            failure.exit
        });
        ExitCode::from(exit.code())
    }
}
