//! Serves sentence embeddings from a JAX export, under tokio.
//!
//! ```sh
//! python examples/serve/export.py minilm
//! cargo run --release --example serve -- minilm
//! echo "A sentence to embed" | nc -N 127.0.0.1 7878
//! ```

mod embedder;
mod load;
mod tokenizer;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use pjrt_examples::Backend;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::embedder::{Embedder, error_line};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Far more than the model reads, and little enough to tokenise on a thread of the runtime.
const MOST_LINE_BYTES: u64 = 32 << 10;

/// Answers each line of text with its embedding from all-MiniLM-L6-v2, as a line of JSON.
#[derive(Parser)]
struct Options {
    /// The folder that export.py wrote
    model: PathBuf,
    /// Where to listen
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7878")]
    listen: String,
    /// Cancel a request that takes longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u32,
    /// Print the answer for each line of this file, and do not listen
    #[arg(long, value_name = "FILE", conflicts_with = "load")]
    embed: Option<PathBuf>,
    /// Send the lines of this file from many tasks at once, and print what was measured
    #[arg(long, value_name = "FILE")]
    load: Option<PathBuf>,
    /// The number of tasks under --load
    #[arg(long, value_name = "N", default_value_t = 100, requires = "load")]
    clients: usize,
    /// The number of requests under --load, after each line has been sent once
    #[arg(long, value_name = "N", default_value_t = 1000, requires = "load")]
    requests: usize,
    /// Where to run
    #[arg(long, value_enum, default_value = "cpu")]
    backend: Backend,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let timeout = Duration::from_secs(options.timeout.into());
    let embedder = Arc::new(Embedder::load(options.backend.client()?, &options.model, timeout)?);
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_io().build()?;
    if let Some(path) = &options.embed {
        for sentence in read_lines(path)? {
            std::io::stdout().write_all(runtime.block_on(embedder.answer(&sentence)).as_bytes())?;
        }
        return Ok(());
    }
    if let Some(path) = &options.load {
        let report = runtime.block_on(load::measure(embedder, read_lines(path)?, options.clients, options.requests))?;
        return Ok(writeln!(std::io::stdout(), "{report:#}")?);
    }
    runtime.block_on(listen(embedder, &options.listen))
}

fn read_lines(path: &Path) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(text.lines().map(str::to_owned).collect())
}

async fn listen(embedder: Arc<Embedder>, address: &str) -> Result<()> {
    let listener = TcpListener::bind(address).await.map_err(|error| format!("cannot listen on {address}: {error}"))?;
    eprintln!("listening on {}", listener.local_addr()?);
    loop {
        match listener.accept().await {
            Ok((connection, _)) => drop(tokio::spawn(converse(embedder.clone(), connection))),
            Err(error) => eprintln!("cannot accept a connection: {error}"),
        }
    }
}

/// Ends when the client closes the connection.
async fn converse(embedder: Arc<Embedder>, mut connection: TcpStream) -> std::io::Result<()> {
    connection.set_nodelay(true)?;
    let (reader, mut writer) = connection.split();
    let mut reader = BufReader::new(reader);
    loop {
        let mut line = Vec::new();
        let length = (&mut reader).take(MOST_LINE_BYTES + 1).read_until(b'\n', &mut line).await?;
        if length == 0 {
            return Ok(());
        }
        if length as u64 > MOST_LINE_BYTES {
            return writer.write_all(error_line("the line is over the limit of 32 KiB").as_bytes()).await;
        }
        let answer = match str::from_utf8(&line) {
            Ok(sentence) => embedder.answer(sentence).await,
            Err(_) => error_line("the line is not UTF-8"),
        };
        writer.write_all(answer.as_bytes()).await?;
    }
}
