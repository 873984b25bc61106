//! GPT-2, written with the builder.

use std::collections::HashMap;

use pjrt_core::ElementType::{F32, S32};
use pjrt_core::{Result, Shape};
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir::Module;

/// What matters in `config.json`.
#[derive(serde::Deserialize)]
pub struct Config {
    pub n_layer: usize,
    pub n_positions: usize,
    pub eos_token_id: i32,
    n_head: std::num::NonZeroUsize,
    n_embd: usize,
    vocab_size: usize,
    layer_norm_epsilon: f64,
}

impl Config {
    /// The name and dimensions of each weight, in the order in which the program takes them.
    pub fn weights(&self) -> Vec<(String, Vec<usize>)> {
        let width = self.n_embd;
        let mut weights = vec![
            ("wte.weight".to_owned(), vec![self.vocab_size, width]),
            ("wpe.weight".to_owned(), vec![self.n_positions, width]),
        ];
        let mut add_with_bias = |name: String, dims: &[usize]| {
            weights.push((format!("{name}.weight"), dims.to_vec()));
            weights.push((format!("{name}.bias"), vec![dims[dims.len() - 1]]));
        };
        for layer in 0..self.n_layer {
            add_with_bias(format!("h.{layer}.ln_1"), &[width]);
            add_with_bias(format!("h.{layer}.attn.c_attn"), &[width, 3 * width]);
            add_with_bias(format!("h.{layer}.attn.c_proj"), &[width, width]);
            add_with_bias(format!("h.{layer}.ln_2"), &[width]);
            add_with_bias(format!("h.{layer}.mlp.c_fc"), &[width, 4 * width]);
            add_with_bias(format!("h.{layer}.mlp.c_proj"), &[4 * width, width]);
        }
        add_with_bias("ln_f".to_owned(), &[width]);
        weights
    }

    /// The keys, or the values, of one layer.
    pub fn cache_shape(&self, capacity: usize) -> Result<Shape> {
        Shape::new(F32, [self.n_head.get(), capacity, self.n_embd / self.n_head])
    }
}

/// (`count` tokens, position, cache, weights) -> (the most likely next token, its position, cache)
pub fn program(config: &Config, count: usize, capacity: usize) -> Result<Module> {
    let builder = Builder::new("gpt2");
    let (tokens, position) = (builder.parameter(S32, [count]), builder.parameter(S32, []));
    let cache_shape = config.cache_shape(capacity)?;
    let mut cache: Vec<Tensor> = (0..2 * config.n_layer).map(|_| builder.parameter(F32, cache_shape.dims())).collect();
    let weights = config.weights().into_iter().map(|(name, dims)| (name, builder.parameter(F32, dims))).collect();
    let positions = builder.iota(S32, [count], 0) + position;
    let visible = builder.iota(S32, [capacity], 0).le(positions.expand_dims(1));
    let model = Model { config, weights, count, position, visible };

    let embedding = model.weights["wte.weight"];
    let mut x = embedding.take(tokens, 0) + model.weights["wpe.weight"].take(positions, 0);
    for (layer, cache) in cache.chunks_mut(2).enumerate() {
        x = model.block(x, &format!("h.{layer}"), cache);
    }
    let last = model.layer_norm(x.slice_in_dim(0, count - 1..count), "ln_f");
    let next = last.dot(embedding, &[(1, 1)], &[]).argmax(1);
    builder.finish(&[vec![next, position + count], cache].concat())
}

struct Model<'b> {
    config: &'b Config,
    weights: HashMap<String, Tensor<'b>>,
    count: usize,
    position: Tensor<'b>,
    /// Which places in the cache each token may attend to.
    visible: Tensor<'b>,
}

impl<'b> Model<'b> {
    fn block(&self, x: Tensor<'b>, name: &str, cache: &mut [Tensor<'b>]) -> Tensor<'b> {
        let qkv = self.dense(self.layer_norm(x, &format!("{name}.ln_1")), &format!("{name}.attn.c_attn"));
        let x = x + self.dense(self.attention(qkv, cache), &format!("{name}.attn.c_proj"));
        let hidden = self.dense(self.layer_norm(x, &format!("{name}.ln_2")), &format!("{name}.mlp.c_fc"));
        x + self.dense(gelu(hidden), &format!("{name}.mlp.c_proj"))
    }

    /// Writes the new keys and values into the cache, in place, and attends to it.
    fn attention(&self, qkv: Tensor<'b>, cache: &mut [Tensor<'b>]) -> Tensor<'b> {
        let (builder, width, heads) = (qkv.builder(), self.config.n_embd, self.config.n_head.get());
        let [queries, keys, values] = [0, 1, 2].map(|part| {
            let part = qkv.slice_in_dim(1, part * width..(part + 1) * width);
            part.reshape([self.count, heads, width / heads]).transpose([1, 0, 2])
        });
        let zero = builder.scalar(0);
        for (stored, new) in cache.iter_mut().zip([keys, values]) {
            let updated = stored.dynamic_update_slice(new, &[zero, self.position, zero]);
            builder.donate(*stored, updated);
            *stored = updated;
        }
        let scores = queries.dot(cache[0], &[(2, 2)], &[(0, 0)]) / ((width / heads) as f64).sqrt();
        let shares = self.visible.select(scores, f64::NEG_INFINITY).softmax(2);
        shares.matmul(cache[1]).transpose([1, 0, 2]).reshape([self.count, width])
    }

    fn dense(&self, x: Tensor<'b>, name: &str) -> Tensor<'b> {
        x.matmul(self.weights[&format!("{name}.weight")]) + self.weights[&format!("{name}.bias")]
    }

    fn layer_norm(&self, x: Tensor<'b>, name: &str) -> Tensor<'b> {
        let centred = x - x.mean([1]).expand_dims(1);
        let variance = (centred * centred).mean([1]).expand_dims(1);
        let normalized = centred * (variance + self.config.layer_norm_epsilon).rsqrt();
        normalized * self.weights[&format!("{name}.weight")] + self.weights[&format!("{name}.bias")]
    }
}

fn gelu(x: Tensor) -> Tensor {
    0.5 * x * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh())
}

#[test]
fn reading_tokens_together_or_one_by_one_fills_the_same_cache() -> crate::Result<()> {
    use pjrt_core::Buffer;

    let config: Config = serde_json::from_value(serde_json::json!({
        "n_layer": 2, "n_positions": 8, "eos_token_id": 0, "n_head": 2, "n_embd": 8, "vocab_size": 11,
        "layer_norm_epsilon": 1e-5,
    }))?;
    let client = pjrt_examples::Backend::Cpu.client()?;
    let mut weights = Vec::new();
    for (seed, (_, dims)) in config.weights().into_iter().enumerate() {
        let values: Vec<f32> = (0..dims.iter().product()).map(|i: usize| ((i * i + seed) as f32).sin() / 2.0).collect();
        weights.push(client.upload(&values, dims)?);
    }
    let last_values = |count: usize| -> Result<Vec<f32>> {
        let executable = client.compile_module(program(&config, count, 4)?)?;
        let mut state = vec![client.upload(&[0i32], [1])?, client.upload(&[0i32], [])?];
        for _ in 0..4 {
            state.push(client.zeros(&config.cache_shape(4)?, &client.default_memory())?);
        }
        for tokens in [3i32, 9, 1].chunks(count) {
            state[0] = client.upload(tokens, [count])?;
            state = executable.run(&state.iter().chain(&weights).map(|b| &**b).collect::<Vec<&dyn Buffer>>())?;
        }
        state[5].to_vec().wait()
    };
    let (together, singly) = (last_values(3)?, last_values(1)?);
    assert_eq!(together.iter().filter(|value| **value != 0.0).count(), 3 * 8);
    assert!(together.iter().zip(&singly).all(|(a, b)| (a - b).abs() < 1e-4), "{together:?} {singly:?}");
    Ok(())
}
