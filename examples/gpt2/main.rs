//! Streams text from GPT-2, with its weights loaded by name and its key-value cache donated at each step.
//!
//! ```sh
//! cargo run --release --example gpt2 -- "The meaning of life is"
//! ```

mod files;
mod model;
mod tokenizer;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use pjrt_examples::Backend;
use pjrt_rust::{Buffer, Client, ElementType, Shape, Weights};

use crate::model::Config;
use crate::tokenizer::Tokenizer;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Continues a prompt with GPT-2's most likely tokens.
#[derive(Parser)]
struct Options {
    /// The text to continue
    #[arg(default_value = "The best way to learn a new language is")]
    prompt: String,
    /// The most tokens to generate
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    tokens: u16,
    /// A folder with config.json, vocab.json, merges.txt and model.safetensors [default: download openai-community/gpt2]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Where to run
    #[arg(long, value_enum, default_value = "cpu")]
    backend: Backend,
    /// Print the token ids as JSON instead of the text
    #[arg(long)]
    json: bool,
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
    let client = options.backend.client()?;
    let folder = options.model.clone().map_or_else(files::download, Ok)?;
    let config: Config = files::read_json(&folder.join("config.json"))?;
    let tokenizer = Tokenizer::load(&folder)?;
    let mut prompt = tokenizer.encode(&options.prompt)?;
    if prompt.is_empty() {
        prompt.push(config.eos_token_id);
    }
    let length = prompt.len() + usize::from(options.tokens);
    if length > config.n_positions {
        return Err(format!(
            "the prompt and its continuation need {length} tokens, but the model has room for {}",
            config.n_positions
        )
        .into());
    }
    let weights = load_weights(&*client, &folder.join("model.safetensors"), &config)?;

    let start = Instant::now();
    let prefill = client.compile_module(model::program(&config, prompt.len(), length)?)?;
    let decode = client.compile_module(model::program(&config, 1, length)?)?;
    let compile_time = start.elapsed();

    // Each run turns this state into the next: the tokens to read, their position, and the cache.
    let mut state = vec![client.upload(&prompt, [prompt.len()])?, client.upload(&[0i32], [])?];
    for _ in 0..2 * config.n_layer {
        state.push(client.zeros(&config.cache_shape(length)?, &client.default_memory())?);
    }
    let show = |text: &[u8]| if options.json { Ok(()) } else { stream(text) };
    show(options.prompt.as_bytes())?;
    let (start, mut generated, mut times) = (Instant::now(), Vec::new(), Vec::new());
    while prompt.len() + generated.len() < length && generated.last() != Some(&config.eos_token_id) {
        let arguments: Vec<&dyn Buffer> = state.iter().chain(&weights).map(|buffer| &**buffer).collect();
        state = if generated.is_empty() { &prefill } else { &decode }.run(&arguments)?;
        let token = state[0].to_vec::<i32>().wait()?[0];
        generated.push(token);
        times.push(start.elapsed());
        show(tokenizer.decode(token))?;
    }

    let ids = serde_json::json!({"prompt": prompt, "generated": generated});
    stream(if options.json { format!("{ids}\n") } else { "\n".to_owned() }.as_bytes())?;
    eprintln!("\ncompiled in {compile_time:.0?}; read {} tokens of prompt in {:.0?}", prompt.len(), times[0]);
    if let [first, .., last] = times[..] {
        eprintln!("{:.1} tokens per second", (times.len() - 1) as f64 / (last - first).as_secs_f64());
    }
    Ok(())
}

/// In the order in which the programs take them.
fn load_weights(client: &dyn Client, path: &Path, config: &Config) -> Result<Vec<Box<dyn Buffer>>> {
    // SAFETY: this program only ever replaces such a file by renaming, and relies on others not to change it in place.
    let file = unsafe { Weights::map(path) }?;
    let file = file.renamed(|name| Some(name.trim_start_matches("transformer.").to_owned()))?;
    let mut weights = Vec::new();
    for (name, dims) in config.weights() {
        weights.push(file.upload(&name, &Shape::new(ElementType::F32, dims)?, client, &client.default_memory())?);
    }
    Ok(weights)
}

/// Takes bytes, because a token may be only part of a character.
fn stream(text: &[u8]) -> std::io::Result<()> {
    std::io::stdout().write_all(text)?;
    std::io::stdout().flush()
}
