//! From a sentence to its embedding.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pjrt_rust::{Client, ExecuteOptions, Export, Model, Weights};

use crate::Result;
use crate::tokenizer::Tokenizer;

/// The model has this many positions.
const MOST_TOKENS: usize = 512;

pub struct Embedder {
    client: Arc<dyn Client>,
    model: Model,
    tokenizer: Tokenizer,
    timeout: Duration,
}

impl Embedder {
    /// Blocks, so it comes before the async runtime.
    pub fn load(client: Arc<dyn Client>, folder: &Path, timeout: Duration) -> Result<Self> {
        let export = Export::open(folder.join("model.jax"))?;
        let model = Model::new(&client, export, Weights::open(folder.join("model.safetensors"))?)?;
        let path = folder.join("vocab.txt");
        let vocabulary = std::fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Self { client, model, tokenizer: Tokenizer::new(&vocabulary)?, timeout })
    }

    pub async fn embed(&self, sentence: &str) -> pjrt_rust::Result<Vec<f32>> {
        let tokens = self.tokenizer.encode(sentence, MOST_TOKENS);
        let ids = self.client.upload(&tokens, [1, tokens.len()])?;
        let mask = self.client.upload(&vec![true; tokens.len()], [1, tokens.len()])?;
        let options = ExecuteOptions::default().with_deadline(Instant::now() + self.timeout);
        let results = self.model.run_async_with(&[&ids, &mask], &options).await?;
        results.get("embedding")?.to_vec().await
    }

    /// A line of JSON, with the embedding or with what went wrong.
    pub async fn answer(&self, sentence: &str) -> String {
        match self.embed(sentence).await {
            Ok(embedding) => format!("{{\"embedding\":{}}}\n", serde_json::to_string(&embedding).unwrap_or_default()),
            Err(error) => error_line(error.message()),
        }
    }
}

pub fn error_line(message: &str) -> String {
    format!("{}\n", serde_json::json!({"error": message}))
}
